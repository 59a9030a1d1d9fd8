"""Stored traces as cases, with their failures and the turns that led up to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spanloop_collector.services.stored_traces import StoredTraces
from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.scores import StoredScore, scores_of_traces
from spanloop_collector.store.traces.spans import IDS_PER_QUERY, get_traces
from spanloop_evals._cases import Case, Failure, case_from_trace
from spanloop_evals._traces import Span, Trace, earlier_turns


class TraceCase(NamedTuple):
    """The case of a trace, and whose data its earlier turns hold."""

    case: Case
    trace_ids: Sequence[str] = ()
    user_ids: Sequence[str | None] = ()


def case_of_trace(trace: Trace, scores: Iterable[StoredScore], earlier: Sequence[Trace], base_url: str) -> Case:
    """Return the one case of a trace, which carries each failure among the scores.

    If only spans failed, the case's source is the first of them.
    """
    spans = {span.span_id: span for span in trace.spans}
    failed = [(score, spans.get(score.span_id or "")) for score in scores if score.outcome == "fail"]
    failures = [_failure(score, span) for score, span in failed]
    first = failed[0][1] if failed and all(span for _, span in failed) else None
    return case_from_trace(trace, failures, first, earlier, url=f"{base_url}/traces/{trace.trace_id}")


def cases_of_traces(store: Store, project: str, trace_ids: Sequence[str], base_url: str) -> dict[str, TraceCase]:
    """Return the case of each stored trace with its current failures, by trace id."""
    found, source = {}, StoredTraces(store, project)
    for ids in batches(trace_ids, IDS_PER_QUERY):
        traces, scores = get_traces(store, project, ids), scores_of_traces(store, project, ids)
        for id, earlier in earlier_turns(source, traces.values()).items():
            case = case_of_trace(traces[id], scores.get(id, []), earlier, base_url)
            found[id] = TraceCase(case, [turn.trace_id for turn in earlier], [turn.user_id for turn in earlier])
    return found


def _failure(score: StoredScore, span: Span | None) -> Failure:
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
