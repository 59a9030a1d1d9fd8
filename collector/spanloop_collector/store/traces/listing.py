"""Lists of traces, newest first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import TraceFilter, matching, time_range
from spanloop_collector.store.traces.scores import StoredScore, scores_of_traces
from spanloop_collector.store.traces.spans import get_traces

Position = tuple[int, str]  # when a trace is listed, and its id

_COLUMNS = (
    "trace_id, at_ns, start_ns, name, service, version, session_id, user_id, tags, variants, origin, rootless, status,"
    " duration_ms, span_count, error_spans, llm_calls, input_tokens, output_tokens, cached_input_tokens, cost_usd"
)


@dataclass(frozen=True, slots=True)
class ListedTrace:
    """A trace's figures, with its input, output, error and current scores."""

    trace_id: str
    at_ns: int  # the time that it is listed by
    start_ns: int
    name: str
    service: str | None
    version: str | None
    session_id: str | None
    user_id: str | None
    tags: list[str]
    variants: dict[str, str]
    origin: str | None
    rootless: bool
    status: str
    duration_ms: float
    span_count: int
    error_spans: int
    llm_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cost_usd: float | None
    input: Any
    output: Any
    question: Any
    answer: Any
    error: str | None
    scores: list[StoredScore]

    @property
    def position(self) -> Position:
        return self.at_ns, self.trace_id


def list_traces(
    store: Store, project: str, where: TraceFilter, limit: int, after: Position | None = None
) -> list[ListedTrace]:
    """Return the newest matching traces."""
    rows = _newest(store, project, where, limit, after, f"{_COLUMNS}, preview_span_ids")
    span_ids = {row["trace_id"]: row.pop("preview_span_ids") for row in rows}
    previews = get_traces(store, project, list(span_ids), only=span_ids)
    scores = scores_of_traces(store, project, list(span_ids))
    found = []
    for row in rows:
        if not (trace := previews.get(row["trace_id"])):  # absent only while it is being deleted
            continue
        row |= {key: row[key] or None for key in ("service", "version", "session_id", "user_id", "origin")}
        row |= {"variants": {test: arm for test, arm, *_ in row["variants"]}, "rootless": bool(row["rootless"])}
        error = next((span.error for span in trace.spans if span.span_id == span_ids[trace.trace_id][0]), None)
        its_scores = scores.get(trace.trace_id, [])
        row |= {"input": trace.input, "output": trace.output, "question": trace.question, "answer": trace.answer}
        found.append(ListedTrace(**row, error=error, scores=its_scores))
    return found


def find_trace_ids(store: Store, project: str, where: TraceFilter, limit: int) -> list[str]:
    """Return the ids of the newest matching traces. No payload is read, unless the filter searches text."""
    return [row["trace_id"] for row in _newest(store, project, where, limit, None, "trace_id")]


def _newest(
    store: Store, project: str, where: TraceFilter, limit: int, after: Position | None, columns: str
) -> list[Row]:
    low, high = time_range(where)
    before_ns, before_id = after or (high, "")
    found: list[Row] = []
    for window, few in _windows(store, project, low, min(high, before_ns + 1), limit):
        sql, parameters = matching(store, project, where, window, few)
        found += store.query(
            f"SELECT {columns} FROM ({sql})"
            " WHERE (at_ns, toString(trace_id)) < ({before_ns:UInt64}, {before_id:String})"
            " ORDER BY at_ns DESC, trace_id DESC LIMIT {limit:UInt32}",
            **parameters,
            before_ns=before_ns,
            before_id=before_id,
            limit=limit - len(found),
        )
        if len(found) == limit:
            break
    return found


def _windows(store: Store, project: str, low: int, high: int, limit: int) -> Iterator[tuple[tuple[int, int], bool]]:
    """Yield two short stretches of the newest arrivals, and then all the rest. Most pages fill from the first."""
    for arrivals in (3 * limit, 3 * limit + 3000):
        edge: list[Any] = store.query(
            "SELECT listed_ns FROM arrivals WHERE project = {project:String} AND listed_ns >= {low:UInt64}"
            " AND listed_ns < {high:UInt64} ORDER BY project DESC, listed_ns DESC LIMIT 1 OFFSET {arrivals:UInt32}",
            project=project,
            low=low,
            high=high,
            arrivals=arrivals,
        )
        yield (edge[0]["listed_ns"] if edge else low, high), True
        if not edge:
            return
        high = edge[0]["listed_ns"]
    yield (low, high), False
