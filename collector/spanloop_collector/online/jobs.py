"""Due targets, with the traces that they need."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from spanloop_collector.services.stored_traces import StoredTraces, TraceCache
from spanloop_collector.store import Damaged, TooCostly, TooLarge
from spanloop_collector.store.engine.batches import in_portions
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import DueTarget
from spanloop_evals._config import Rule
from spanloop_evals._evaluation import EvaluationTarget, needs_earlier_turns
from spanloop_evals._traces import SPAN_BYTES, Trace, earlier_turns, session_turns

_PORTION_BYTES = 16 * 2**20


@dataclass(eq=False, slots=True)
class Job:
    due: DueTarget
    target: EvaluationTarget
    revision: int
    failures: int = 0  # attempts that ended in a fault which may pass
    is_repeat: bool = False  # its span records a call that another span is scored for
    over_budget: bool = False
    suspect: bool = False  # it was in a process that was lost, so it runs alone
    unreadable: str | None = None  # why its trace could not be read, which leaves `target` empty

    @property
    def key(self) -> tuple[str, str]:
        return self.due.subject, self.due.span_id

    @property
    def has_answer(self) -> bool:
        subject = self.target.subject(())
        return not self.unreadable and not subject.crash and not subject.returned_none


def jobs_in_portions(
    store: Store, cache: TraceCache, targets: list[DueTarget], rule: Rule, parameters: Collection[str]
) -> Iterator[list[Job]]:
    """Yield the jobs of as many whole traces or sessions as fit in memory together."""

    def read(subjects: list[list[DueTarget]]) -> Iterator[list[Job]]:
        try:
            jobs = _jobs_for(store, cache, [target for subject in subjects for target in subject], rule, parameters)
        except (TooLarge, TooCostly, Damaged) as error:
            jobs, reason = None, f"it cannot be evaluated: {error}"
        if jobs is not None:
            yield jobs
        elif len(subjects) > 1:
            yield from read(subjects[: len(subjects) // 2])
            yield from read(subjects[len(subjects) // 2 :])
        else:
            empty = EvaluationTarget(rule.level, Trace(trace_id=subjects[0][0].trace_id))
            yield [Job(target, empty, target.revision, unreadable=reason) for target in subjects[0]]

    by_subject = (list(group) for _, group in itertools.groupby(targets, lambda target: target.subject))
    for portion in in_portions(by_subject, lambda of: of[0].bytes + of[0].revision * SPAN_BYTES, _PORTION_BYTES):
        yield from read(portion)


def _jobs_for(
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
    traces = source.stamped({target.trace_id: (target.revision, target.last_ns) for target in targets})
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
