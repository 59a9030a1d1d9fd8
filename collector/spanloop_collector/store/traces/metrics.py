"""Totals, and latency, tokens, cost and errors over time and by group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.filters import FEEDBACK, METADATA, TraceFilter, matching
from spanloop_evals.stats import wilson_interval

_COLUMN_GROUPS = ("service", "version", "environment", "name", "status", "session_id", "user_id")
TRACE_GROUPS = (*_COLUMN_GROUPS, "tag", "model", "tool")

MAX_ROWS = 10_000

_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cost_usd")
_SUMS = ", ".join(f"sumOrNull(traces.{key}) AS {key}" for key in _USAGE)


class TooManyRows(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class UsageSums:
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cost_usd: float | None


@dataclass(frozen=True, slots=True)
class TraceTotals(UsageSums):
    traces: int
    spans: int


@dataclass(frozen=True, slots=True)
class TraceFigures(UsageSums):
    """The figures of the traces in one bucket of time and one group."""

    start_ns: int | None
    group: str | None
    traces: int
    errors: int
    recovered: int  # a step failed, and the trace did not
    p50_ms: float
    p95_ms: float
    p99_ms: float
    unpriced_traces: int

    @property
    def error_rate(self) -> float:
        return self.errors / self.traces

    @property
    def error_rate_interval(self) -> tuple[float, float]:
        return wilson_interval(self.errors, self.traces)


@dataclass(frozen=True, slots=True)
class Votes:
    start_ns: int
    up: int
    down: int


def totals(store: Store, project: str, where: TraceFilter) -> TraceTotals:
    sql, parameters = matching(store, project, where)
    (row,) = store.query(
        f"SELECT count() AS traces, sum(span_count) AS spans, {_SUMS} FROM ({sql}) traces", **parameters
    )
    return TraceTotals(**row)


def series(
    store: Store, project: str, where: TraceFilter, bucket_seconds: int | None = None, group_by: str | None = None
) -> list[TraceFigures]:
    """Return the figures of each bucket and group that has traces. Buckets are counted from the Unix epoch."""
    sql, parameters = _labelled(store, project, where, group_by)
    bucket = "intDiv(at_ns, {bucket_ns:UInt64}) * {bucket_ns:UInt64}" if bucket_seconds else "NULL"
    rows = store.query(
        f"""
        SELECT {bucket} AS start_ns, label AS group, count() AS traces, countIf(status = 'error') AS errors,
            countIf(status = 'recovered') AS recovered,
            quantilesExactInclusive(0.5, 0.95, 0.99)(duration_ms) AS latency, {_SUMS},
            countIf(traces.input_tokens IS NOT NULL AND NOT priced) AS unpriced_traces
        FROM ({sql}) traces
        GROUP BY start_ns, group ORDER BY start_ns, traces DESC, group LIMIT {MAX_ROWS + 1}""",
        **parameters,
        bucket_ns=(bucket_seconds or 0) * 10**9,
    )
    if len(rows) > MAX_ROWS:
        raise TooManyRows(f"that is more than {MAX_ROWS:,} rows: narrow the filter or widen the buckets")
    for row in rows:
        row["p50_ms"], row["p95_ms"], row["p99_ms"] = row.pop("latency")
    return [TraceFigures(**row) for row in rows]


def feedback_series(store: Store, project: str, where: TraceFilter, bucket_seconds: int) -> list[Votes]:
    """Count the thumbs up and down, by when their traces started."""
    sql, parameters = matching(store, project, where)
    rows = store.query(
        f"""
        SELECT intDiv(traces.at_ns, {{bucket_ns:UInt64}}) * {{bucket_ns:UInt64}} AS start_ns,
            countIf(votes.up) AS up, countIf(NOT votes.up) AS down
        FROM ({sql} AND trace_id IN (SELECT trace_id FROM ({FEEDBACK}))) traces
        JOIN ({FEEDBACK}) votes ON traces.trace_id = votes.trace_id
        GROUP BY start_ns ORDER BY start_ns""",
        **parameters,
        bucket_ns=bucket_seconds * 10**9,
    )
    return [Votes(**row) for row in rows]


def trace_label(group_by: str) -> tuple[str, dict[str, Any]]:
    """Return the SQL for a trace's group, and its parameters. A trace is in a group for each of its tags."""
    if group_by.startswith(METADATA):
        return "metadata[{group_key:String}]", {"group_key": group_by.removeprefix(METADATA)}
    return {"tag": "arrayJoin(tags)", **{name: name for name in _COLUMN_GROUPS}}[group_by], {}


def _labelled(store: Store, project: str, where: TraceFilter, group_by: str | None) -> tuple[str, dict[str, Any]]:
    """Return a query with a row for each group that each matching trace is in."""
    shared = "at_ns, status, duration_ms"
    if group_by == "model":
        # A trace counts under each model that it called, with the usage of those calls alone.
        own = {"label": "name", **{key: key for key in (*_USAGE, "priced")}}
        arrays = ", ".join(f"models.{column} AS all_{name}" for name, column in own.items())
        sql, parameters = matching(store, project, where, f"{shared}, {arrays}")
        items = ", ".join(f"all_{name} AS {name}" for name in own if name != "label")
        columns = f"{shared}, nullIf(model, '') AS label, {', '.join(_USAGE)}, priced"
        return f"SELECT {columns} FROM ({sql}) ARRAY JOIN all_label AS model, {items}", parameters
    label, bound = "''", dict[str, Any]()
    if group_by == "tool":
        label = "arrayJoin(arrayDistinct(arrayFilter(tool -> tool != '', spans.tool_name)))"
    elif group_by:
        label, bound = trace_label(group_by)
    columns = f"{shared}, nullIf({label}, '') AS label, {', '.join(_USAGE)}, priced"
    sql, parameters = matching(store, project, where, columns)
    return sql, parameters | bound
