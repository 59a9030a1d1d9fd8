"""Due targets, with the traces that they need."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from spanloop_collector.services.stored_traces import SPANS_AT_ONCE, StoredTraces, TraceCache
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import DueTarget
from spanloop_evals._config import Rule
from spanloop_evals._evaluation import EvaluationTarget, needs_earlier_turns
from spanloop_evals._traces import earlier_turns, session_turns


@dataclass(eq=False, slots=True)
class Job:
    due: DueTarget
    target: EvaluationTarget
    revision: int
    failures: int = 0  # attempts that ended in a fault which may pass
    is_repeat: bool = False  # its span records a call that another span is scored for
    over_budget: bool = False
    suspect: bool = False  # it was in a process that was lost, so it runs alone

    @property
    def key(self) -> tuple[str, str]:
        return self.due.subject, self.due.span_id

    @property
    def has_answer(self) -> bool:
        subject = self.target.subject(())
        return not subject.crash and not subject.returned_none


def in_portions(targets: list[DueTarget]) -> Iterator[list[DueTarget]]:
    """Yield the targets of as many whole traces or sessions as fit in memory together."""
    portion: list[DueTarget] = []
    spans = 0
    for _, group in itertools.groupby(targets, lambda target: target.subject):
        of_subject = list(group)
        if portion and spans + of_subject[0].revision > SPANS_AT_ONCE:
            yield portion
            portion, spans = [], 0
        portion += of_subject
        spans += of_subject[0].revision
    if portion:
        yield portion


def jobs_for(
    store: Store, cache: TraceCache, targets: list[DueTarget], rule: Rule, parameters: Collection[str]
) -> list[Job]:
    """Return a job for each target, except those whose traces have been deleted meanwhile."""
    project, level = rule.project, rule.level
    source = StoredTraces(store, project, cache)
    if level == "session":
        sessions = session_turns(source, [target.subject for target in targets])
        return [
            Job(target, EvaluationTarget(level, turns[-1], turns[:-1]), target.revision)
            for target in targets
            if (turns := sessions.get(target.subject))
        ]
    traces = cache.get(project, {target.trace_id: (target.revision, target.last_ns) for target in targets})
    earlier = earlier_turns(source, traces.values()) if needs_earlier_turns(level, parameters) else {}
    spans = {(id, span.span_id): span for id, trace in traces.items() for span in trace.spans}
    repeated = {id: rule.where.repeated_spans(trace) for id, trace in traces.items() if level == "span"}
    jobs = []
    for target in targets:
        trace, span = traces.get(id := target.trace_id), spans.get((id, target.span_id))
        if trace and (span or not target.span_id):
            judged = EvaluationTarget(level, trace, earlier.get(id, ()), span)
            is_repeat = target.span_id in repeated.get(id, ())
            jobs.append(Job(target, judged, max(target.revision, len(trace.spans)), is_repeat=is_repeat))
    return jobs
