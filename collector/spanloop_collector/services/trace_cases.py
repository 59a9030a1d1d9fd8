"""Stored traces as cases, with their failures and the turns that led up to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from spanloop_collector.services.stored_traces import StoredTraces
from spanloop_collector.store import TooLarge
from spanloop_collector.store.engine.batches import in_portions
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.feedback import StoredFeedback, feedback_of
from spanloop_collector.store.traces.scores import StoredScore, scores_of_traces
from spanloop_collector.store.traces.spans import trace_sizes
from spanloop_evals._cases import Case, Failure, case_from_trace
from spanloop_evals._traces import Span, Trace, earlier_turns

_PORTION_BYTES = 8 * 2**20


class TraceCase(NamedTuple):
    """The case of a trace, and whose data its earlier turns hold."""

    case: Case
    trace_ids: Sequence[str] = ()
    user_ids: Sequence[str | None] = ()


def case_of_trace(
    trace: Trace,
    scores: Iterable[StoredScore],
    earlier: Sequence[Trace],
    base_url: str,
    votes: Iterable[StoredFeedback] = (),
) -> Case:
    """Return the one case of a trace, which carries each failure among the scores, or else a thumbs-down.

    If only spans failed, the case's source is the first of them.
    """
    spans = {span.span_id: span for span in trace.spans}
    failed = [(score, spans.get(score.span_id or "")) for score in scores if score.outcome == "fail"]
    failures = [failure_of(score, span) for score, span in failed]
    if not failures:
        down = (vote for vote in votes if not vote.passed)
        failures = [Failure(evaluator="feedback", reason=vote.comment, category="thumbs_down") for vote in down][:1]
    first = failed[0][1] if failed and all(span for _, span in failed) else None
    return case_from_trace(trace, failures, first, earlier, url=f"{base_url}/traces/{trace.trace_id}")


def cases_of_traces(store: Store, project: str, trace_ids: Sequence[str], base_url: str) -> Iterator[TraceCase]:
    """Yield the case of each stored trace with its current failures."""
    source, sizes = StoredTraces(store, project), trace_sizes(store, project, trace_ids)

    def cases(ids: list[str]) -> Iterator[TraceCase]:
        traces, scores = source.traces(ids), scores_of_traces(store, project, ids)
        votes = feedback_of(store, project, ids)
        try:
            turns = earlier_turns(source, traces.values())
        except TooLarge:  # as the turns of many long sessions are together
            if len(ids) == 1:
                raise
            yield from chain(cases(ids[: len(ids) // 2]), cases(ids[len(ids) // 2 :]))
            return
        for id, earlier in turns.items():
            case = case_of_trace(traces[id], scores.get(id, []), earlier, base_url, votes.get(id, ()))
            yield TraceCase(case, [turn.trace_id for turn in earlier], [turn.user_id for turn in earlier])

    for portion in in_portions(sorted(sizes), sizes.__getitem__, _PORTION_BYTES):
        yield from cases(portion)


def failure_of(score: StoredScore, span: Span | None) -> Failure:
    return Failure(
        evaluator=score.evaluator,
        version=score.version or None,
        reason=score.reason or None,
        category=score.category or None,
        rule=score.rule,
        level="session" if score.level == "session" else None,
        span_kind=span.kind if span else None,
        span_name=(span.tool_name or span.name) if span else None,
    )
