"""Lists of traces."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from spanloop_collector.store.engine.batches import in_portions
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import TraceFilter, current_traces, listed_between, matching, time_range
from spanloop_collector.store.traces.previews import PREVIEW_COLUMNS, previews
from spanloop_collector.store.traces.scores import StoredScore, scores_of_traces
from spanloop_collector.store.traces.spans import QUERY_BYTES
from spanloop_collector.store.traces.times import END_OF_TIME_NS
from spanloop_evals._traces import SPAN_BYTES

Position = tuple[int, str]  # the value that a list is sorted by, and the trace's id
Sort = Literal["newest", "duration", "cost", "tokens"]

# Whole numbers, so that a cursor holds them exactly. The largest comes first.
SORT_VALUES: dict[Sort, str] = {
    "duration": "toUInt64(least(duration_ms * 1e6, 9e18))",
    "cost": "toUInt64(least(ifNull(cost_usd, 0) * 1e9, 9e18))",
    "tokens": "toUInt64(ifNull(input_tokens, 0) + ifNull(output_tokens, 0))",
}

_COLUMNS = (
    "start_ns, service, version, environment, session_id, user_id, tags, metadata, variants, origin, rootless, status,"
    " duration_ms, span_count, error_spans, llm_calls, input_tokens, output_tokens, cached_input_tokens, cost_usd,"
    " priced"
)
_STRETCH_TRACES = 1000
_OPTIONAL = ("service", "version", "environment", "session_id", "user_id", "origin")


@dataclass(frozen=True, slots=True)
class ListedTrace:
    """A trace's figures, with its input, output, error and current scores."""

    trace_id: str
    sort_value: int
    start_ns: int
    name: str
    service: str | None
    version: str | None
    environment: str | None
    session_id: str | None
    user_id: str | None
    tags: list[str]
    metadata: dict[str, str]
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
    priced: bool  # the cost covers every model call
    input: Any
    output: Any
    question: Any
    answer: Any
    error: str | None
    cut: bool
    scores: list[StoredScore]

    @property
    def position(self) -> Position:
        return self.sort_value, self.trace_id


def list_traces(
    store: Store, project: str, where: TraceFilter, limit: int, after: Position | None = None, sort: Sort = "newest"
) -> list[ListedTrace]:
    """Return the first matching traces in the given order."""
    rows = _first(store, project, where, limit, after, sort, f"{PREVIEW_COLUMNS}, {_COLUMNS}")
    told, scores = previews(store, project, rows), scores_of_traces(store, project, [row["trace_id"] for row in rows])
    found = []
    for row in rows:
        if not (preview := told.get(row["trace_id"])):  # absent only while it is being deleted
            continue
        del row["preview_span_ids"], row["bytes"], row["row_version"]
        row |= {key: row[key] or None for key in _OPTIONAL}
        row |= {key: getattr(preview, key) for key in preview.__slots__}
        row["variants"] = {test: arm for test, arm, *_ in reversed(row["variants"])}
        found.append(ListedTrace(**row, scores=scores.get(row["trace_id"], [])))
    return found


def find_trace_ids(store: Store, project: str, where: TraceFilter, limit: int) -> list[str]:
    """Return the ids of the newest matching traces. No payload is read, unless the filter searches text."""
    return [row["trace_id"] for row in _first(store, project, where, limit, None, "newest", "trace_id")]


class Stretch(NamedTuple):
    """Some traces that follow one another in a list, newest first."""

    trace_ids: list[str]
    window: tuple[int, int]  # the times at which they are listed
    after: Position | None  # where the next stretch starts, if there is one


def next_stretch(store: Store, project: str, where: TraceFilter, after: Position | None) -> Stretch:
    """Return as many of the next matching traces as can be read whole at once."""
    rows = _first(store, project, where, _STRETCH_TRACES, after, "newest", "trace_id, span_count, bytes")
    portions = in_portions(rows, lambda row: row["bytes"] + row["span_count"] * SPAN_BYTES, QUERY_BYTES // 2)
    if not (taken := next(portions, [])):
        return Stretch([], (0, 0), None)
    last = taken[-1]["sort_value"], taken[-1]["trace_id"]
    is_last = len(taken) == len(rows) < _STRETCH_TRACES
    return Stretch([row["trace_id"] for row in taken], (last[0], taken[0]["sort_value"] + 1), None if is_last else last)


def _first(
    store: Store, project: str, where: TraceFilter, limit: int, after: Position | None, sort: Sort, columns: str
) -> list[Row]:
    before, before_id = after or (END_OF_TIME_NS, "")
    value, order = SORT_VALUES.get(sort, "at_ns"), "sort_value DESC, trace_id DESC"
    past = f"({value}, toString(trace_id)) < ({{before:UInt64}}, {{before_id:String}})"
    if sort == "newest":
        order = f"project DESC, listed_second DESC, {order}"
        past += " AND listed_second <= intDiv({before:UInt64}, 1000000000)"
    found: list[Row] = []
    for window in _windows(store, project, where, before, limit) if where.q and sort == "newest" else [None]:
        sql, parameters = matching(store, project, where, f"{columns}, {value} AS sort_value", window)
        found += store.query(
            f"{sql} AND {past if before < END_OF_TIME_NS else 1} ORDER BY {order} LIMIT {{limit:UInt32}}",
            **parameters,
            before=before,
            before_id=before_id,
            limit=limit - len(found),
        )
        if len(found) == limit or (window and window[0] == time_range(where)[0]):
            break
        if window:
            before, before_id = min((before, before_id), (window[0], ""))
    return found


def _windows(
    store: Store, project: str, where: TraceFilter, before_ns: int, limit: int
) -> Iterator[tuple[int, int] | None]:
    """Yield two short stretches of the newest traces, and then None for all the rest.

    A search for a common word fills its page from the first, and so reads few spans.
    """
    low, high = time_range(where)
    high = min(high, before_ns + 1)
    for traces in (3 * limit, 3 * limit + 1000):
        sql = current_traces(store, listed_between("{low:UInt64}", "{high:UInt64}"), "at_ns")
        edge = store.query(
            f"{sql} ORDER BY project DESC, listed_second DESC, at_ns DESC LIMIT 1 OFFSET {{traces:UInt32}}",
            project=project,
            low=low,
            high=high,
            traces=traces,
        )
        yield (edge[0]["at_ns"] if edge else low), high
        high = edge[0]["at_ns"]
    yield None
