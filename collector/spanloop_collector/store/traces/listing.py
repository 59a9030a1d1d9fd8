"""Lists of traces, newest first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import TraceFilter, matching, time_range
from spanloop_collector.store.traces.spans import get_traces

Position = tuple[int, str]  # when a trace is listed, and its id

_COLUMNS = (
    "trace_id, at_ns, start_ns, name, service, version, session_id, user_id, tags, variants, origin, rootless, status,"
    " duration_ms, span_count, error_spans, llm_calls, input_tokens, output_tokens, cached_input_tokens, cost_usd"
)


def list_traces(store: Store, project: str, where: TraceFilter, limit: int, after: Position | None = None) -> list[Row]:
    """Each trace's figures, with its input, output and error."""
    rows = find_traces(store, project, where, limit, after, columns=f"{_COLUMNS}, telling")
    telling = {row["trace_id"]: row.pop("telling") for row in rows}
    told = get_traces(store, project, list(telling), only=telling)
    return [
        {
            **row,
            **{key: row[key] or None for key in ("service", "version", "session_id", "user_id", "origin")},
            "variants": {test: arm for test, arm, *_ in row["variants"]},
            "rootless": bool(row["rootless"]),
            "input": trace.input,
            "output": trace.output,
            "error": next((span.error for span in trace.spans if span.span_id == telling[trace.trace_id][0]), None),
        }
        for row in rows
        if (trace := told.get(row["trace_id"]))  # absent only while it is being deleted
    ]


def find_traces(
    store: Store,
    project: str,
    where: TraceFilter,
    limit: int,
    after: Position | None = None,
    columns: str = "trace_id, at_ns",
) -> list[Row]:
    """The newest matches, with no payload read unless the filter searches text."""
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
    """Two short stretches of the newest arrivals, then all the rest: most pages fill from the first."""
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
