"""Spans across traces: lists of them, and their figures by tool, model or step. Each call counts once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import TraceFilter, matching
from spanloop_collector.store.traces.listing import SORT_VALUES, Position, Sort, Stretch, next_stretch
from spanloop_collector.store.traces.metrics import MAX_ROWS, TRACE_GROUPS, TooManyRows, UsageSums, trace_label
from spanloop_collector.store.traces.previews import cut_short
from spanloop_collector.store.traces.spans import iter_traces, trace_sizes
from spanloop_collector.store.traces.times import END_OF_TIME_NS
from spanloop_evals._traces import Kind, whole_span
from spanloop_evals.stats import wilson_interval

# Each grouping by a span's own name: the column, and the spans that have one.
_OWN_GROUPS = {
    "tool": ("tool_name", "kind = 'tool'"),
    "model": ("model", "(kind = 'llm' OR is_counted)"),
    "step": ("name", "kind = 'step'"),
    "agent": ("agent_name", "kind = 'agent'"),
    "name": ("name", "1"),
    "kind": ("kind", "1"),
    "status": ("if(failed, 'error', 'ok')", "1"),
}
SPAN_GROUPS = tuple(dict.fromkeys([*_OWN_GROUPS, *TRACE_GROUPS]))

_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cost_usd")
_OWN_COLUMNS = (
    *("id", "parent_id", "kind", "name", "tool_name", "agent_name", "model"),
    *("start_ns", "duration_ms", "failed", "is_repeat", "is_counted", *_USAGE),
)
_OWN_CONDITIONS = {
    "kind": "kind = {kind:String}",
    "name": "has([name, tool_name, agent_name], {name:String})",
    "status": "if(failed, 'error', 'ok') = {status:String}",
    "tool": "tool_name = {tool:String}",
    "model": "model = {model:String}",
    "min_duration_ms": "duration_ms >= {min_duration_ms:Float64}",
    "max_duration_ms": "duration_ms <= {max_duration_ms:Float64}",
    "min_cost_usd": "cost_usd >= {min_cost_usd:Float64}",
    "max_cost_usd": "cost_usd <= {max_cost_usd:Float64}",
}
_LISTED = "* EXCEPT (id, failed, is_repeat, is_counted), id AS span_id, if(failed, 'error', 'ok') AS status"
_OF_TRACE = "trace_id, service, version, environment, session_id, user_id, tags, metadata"


class SpanFilter(TraceFilter):
    """The kind, name, status, duration, cost, tool and model are the span's own. The other fields are its trace's.

    Where the question is about spans of another kind, `tool` and `model` choose the traces that called them.
    """

    kind: Kind | None = Field(None, description="The kind of span")


@dataclass(frozen=True, slots=True)
class SpanFigures(UsageSums):
    """The figures of a group of spans. A span's usage includes that of the model calls beneath it."""

    group: str | None
    spans: int
    errors: int
    total_ms: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    unpriced_spans: int

    @property
    def error_rate(self) -> float | None:
        return self.errors / self.spans if self.spans else None

    @property
    def error_rate_interval(self) -> tuple[float, float]:
        return wilson_interval(self.errors, self.spans)


@dataclass(frozen=True, slots=True)
class ListedSpan(UsageSums):
    trace_id: str
    span_id: str
    parent_id: str | None
    kind: Kind
    name: str
    tool_name: str | None
    agent_name: str | None
    model: str | None
    start_ns: int
    duration_ms: float
    status: str
    service: str | None
    version: str | None
    environment: str | None
    session_id: str | None
    user_id: str | None
    tags: list[str]
    metadata: dict[str, str]
    sort_value: int
    input: Any = None
    output: Any = None
    error: str | None = None
    cut: bool = False

    @property
    def position(self) -> Position:
        return self.sort_value, self.trace_id + self.span_id


def span_figures(store: Store, project: str, where: SpanFilter, group_by: str | None) -> list[SpanFigures]:
    """Return the figures of each group, the one with the most spans first."""
    own_label, having = _OWN_GROUPS.get(group_by or "", (None, "1"))
    label, bound = trace_label(group_by) if group_by and not own_label else ("''", {})
    spans, parameters = _spans(store, project, where, f"{label} AS of_trace", group_by)
    # In a group that mixes kinds, a step and the calls beneath it would both bring their usage.
    is_one_kind = having != "1" or group_by in ("name", "kind") or where.kind or where.name or where.tool
    sums = ", ".join(f"sumOrNullIf(each.{key}, {1 if is_one_kind else 'is_counted'}) AS {key}" for key in _USAGE)
    rows = store.query(
        f"""
        SELECT nullIf({own_label or "of_trace"}, '') AS group, countIf(NOT is_repeat) AS spans,
            countIf(failed AND NOT is_repeat) AS errors, sumIf(duration_ms, NOT is_repeat) AS total_ms,
            quantilesExactInclusiveIf(0.5, 0.95, 0.99)(duration_ms, NOT is_repeat) AS latency, {sums},
            countIf(is_counted AND each.cost_usd IS NULL) AS unpriced_spans
        FROM ({spans} AND {having} AND (is_counted OR NOT is_repeat)) each
        GROUP BY group ORDER BY spans DESC, group LIMIT {MAX_ROWS + 1}""",
        **parameters,
        **bound,
    )
    if len(rows) > MAX_ROWS:
        raise TooManyRows(f"that is more than {MAX_ROWS:,} groups: narrow the filter")
    for row in rows:
        row["p50_ms"], row["p95_ms"], row["p99_ms"] = row.pop("latency")
    return [SpanFigures(**row) for row in rows]


def list_spans(
    store: Store, project: str, where: SpanFilter, limit: int, after: Position | None = None, sort: Sort = "newest"
) -> list[ListedSpan]:
    """Return the first matching spans in the given order, with their inputs and outputs cut short."""
    spans, parameters = _spans(store, project, where, _OF_TRACE, None)
    before, before_id = after or (END_OF_TIME_NS, "")
    rows = store.query(
        f"""
        SELECT {_LISTED}, {SORT_VALUES.get(sort, f"least(start_ns, {END_OF_TIME_NS - 1})")} AS sort_value
        FROM ({spans} AND NOT is_repeat)
        WHERE (sort_value, concat(trace_id, id)) < ({{before:UInt64}}, {{before_id:String}})
        ORDER BY sort_value DESC, trace_id DESC, id DESC LIMIT {{limit:UInt32}}""",
        **parameters,
        before=before,
        before_id=before_id,
        limit=limit,
    )
    only = defaultdict(list)
    for row in rows:
        only[row["trace_id"]].append(row["span_id"])
    contents = {}
    for trace, _ in iter_traces(store, project, trace_sizes(store, project, only, only), only):
        for span in trace.spans:
            values, cuts = zip(*map(cut_short, (span.input, span.output, span.error)), strict=True)
            named = dict(zip(("input", "output", "error"), values, strict=True))
            contents[span.trace_id, span.span_id] = {**named, "cut": any(cuts)}
    return [_listed(row, contents.get((row["trace_id"], row["span_id"]), {})) for row in rows]


def next_whole_spans(
    store: Store, project: str, where: SpanFilter, after: Position | None
) -> tuple[Iterator[ListedSpan], Position | None]:
    """Return the matching spans of the next few traces, with nothing cut short, and where the next traces start."""
    stretch = next_stretch(store, project, where.model_copy(update=dict.fromkeys(_own_filters(where, None))), after)
    spans, parameters = _spans(store, project, where, _OF_TRACE, None, stretch)
    rows = defaultdict(list)
    sql = f"SELECT {_LISTED}, 0 AS sort_value FROM ({spans} AND NOT is_repeat) ORDER BY start_ns, id"
    for row in store.query(sql, **parameters):
        rows[row["trace_id"]].append(row)

    def whole() -> Iterator[ListedSpan]:
        for trace, _ in iter_traces(store, project, trace_sizes(store, project, rows)):
            by_id = {span.span_id: span for span in trace.spans}
            for row in (row for row in rows.pop(trace.trace_id) if row["span_id"] in by_id):
                span = whole_span(by_id[row["span_id"]])
                yield _listed(row, {"input": span.input, "output": span.output, "error": span.error})

    return whole(), stretch.after


def _listed(row: Row, content: dict[str, Any]) -> ListedSpan:
    row |= {key: None for key, value in row.items() if value == "" and key != "name"}
    return ListedSpan(**row, **content)


def _own_filters(where: SpanFilter, group_by: str | None) -> set[str]:
    """Return the fields of a filter that are about the span itself, and not about its trace."""
    own = {key for key in _OWN_CONDITIONS if getattr(where, key) is not None}
    about = where.kind or (
        group_by if group_by in ("tool", "model", "step", "agent") else "tool" if where.tool else None
    )
    return own - ({"tool", "model"} - {"model" if about == "llm" else about}) if about else own


def _spans(
    store: Store, project: str, where: SpanFilter, of_trace: str, group_by: str | None, within: Stretch | None = None
) -> tuple[str, dict[str, Any]]:
    """Return a query for the matching spans, with these columns of their traces. It ends in its conditions."""
    own = _own_filters(where, group_by)
    arrays = ", ".join(f"spans.{column} AS all_{column}" for column in _OWN_COLUMNS)
    traces, parameters = matching(
        store, project, where, f"{of_trace}, {arrays}", within.window if within else None, own
    )
    if within:
        traces, parameters["ids"] = f"{traces} AND trace_id IN {{ids:Array(String)}}", within.trace_ids
    items = ", ".join(f"all_{column} AS {column}" for column in _OWN_COLUMNS)
    kept = ", ".join(column.split()[-1] for column in of_trace.split(", "))
    conditions = " AND ".join(["1", *(sql for key, sql in _OWN_CONDITIONS.items() if key in own)])
    sql = f"SELECT {kept}, {', '.join(_OWN_COLUMNS)} FROM ({traces}) ARRAY JOIN {items} WHERE {conditions}"
    return sql, parameters | {"kind": where.kind}
