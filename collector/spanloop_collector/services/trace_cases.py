"""Stored traces as cases, with their current failures and the turns that led up to them."""

from __future__ import annotations

from collections.abc import Sequence

from spanloop_collector.online.jobs import TraceCache, earlier_turns
from spanloop_collector.store.datasets.editing import Picked
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.scores import scores_of_traces
from spanloop_collector.store.traces.spans import IDS_PER_QUERY, get_traces
from spanloop_evals._cases import case_from_trace


def cases_of_traces(store: Store, project: str, trace_ids: Sequence[str], base_url: str) -> dict[str, Picked]:
    """By trace id; the unknown are left out."""
    found, cache = {}, TraceCache(store)
    for first in range(0, len(trace_ids), IDS_PER_QUERY):
        traces = get_traces(store, project, trace_ids[first : first + IDS_PER_QUERY])
        scores = scores_of_traces(store, project, list(traces))
        sessions = {id: trace.session_id or "" for id, trace in traces.items()}
        for id, earlier in earlier_turns(store, cache, project, sessions).items():
            trace, failures = traces[id], []
            spans = {span.span_id: span for span in trace.spans}
            for score in scores.get(id, []):
                if score["outcome"] == "fail":
                    span = spans.get(score["span_id"])
                    judged = {"span_kind": span.kind, "span_name": span.tool_name or span.name} if span else {}
                    failures.append(score | judged)
            case = case_from_trace(trace, failures, earlier=earlier, url=f"{base_url}/traces/{id}")
            found[id] = Picked(case, [turn.trace_id for turn in earlier], [turn.user_id for turn in earlier])
    return found
