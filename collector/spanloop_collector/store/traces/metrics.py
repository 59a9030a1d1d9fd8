"""Totals, and latency, tokens, cost and errors over time and by group."""

from __future__ import annotations

from typing import Literal

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import FEEDBACK, TraceFilter, matching
from spanloop_evals.stats import wilson_interval

GroupBy = Literal["service", "version", "name", "status", "session_id", "user_id", "tag", "model"]

MAX_ROWS = 10_000

_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cost_usd")
_SUMS = ", ".join(f"sumOrNull(traces.{key}) AS {key}" for key in _USAGE)


class TooManyRows(ValueError):
    pass


def totals(store: Store, project: str, where: TraceFilter) -> Row:
    sql, parameters = matching(store, project, where)
    return store.query(
        f"SELECT count() AS traces, sum(span_count) AS spans, {_SUMS} FROM ({sql}) traces", **parameters
    )[0]


def series(
    store: Store, project: str, where: TraceFilter, bucket_seconds: int | None = None, group_by: GroupBy | None = None
) -> list[Row]:
    """A row for each bucket and group that has traces. Buckets are counted from the Unix epoch."""
    sql, parameters = matching(store, project, where)
    bucket = "intDiv(at_ns, {bucket_ns:UInt64}) * {bucket_ns:UInt64}" if bucket_seconds else "NULL"
    rows = store.query(
        f"""
        SELECT {bucket} AS start_ns, label AS group, count() AS traces, countIf(status = 'error') AS errors,
            quantilesExactInclusive(0.5, 0.95, 0.99)(duration_ms) AS latency, {_SUMS},
            countIf(traces.input_tokens IS NOT NULL AND NOT priced) AS unpriced_traces
        FROM ({_labelled(sql, group_by)}) traces
        GROUP BY start_ns, group ORDER BY start_ns, traces DESC, group LIMIT {MAX_ROWS + 1}""",
        **parameters,
        bucket_ns=(bucket_seconds or 0) * 10**9,
    )
    if len(rows) > MAX_ROWS:
        raise TooManyRows(f"that is more than {MAX_ROWS:,} rows: narrow the filter or widen the buckets")
    for row in rows:
        row["p50_ms"], row["p95_ms"], row["p99_ms"] = row.pop("latency")
        row["error_rate"] = row["errors"] / row["traces"]
        row["error_rate_interval"] = wilson_interval(row["errors"], row["traces"])
    return rows


def feedback_series(store: Store, project: str, where: TraceFilter, bucket_seconds: int) -> list[Row]:
    """Thumbs up and down, by when their traces started."""
    sql, parameters = matching(store, project, where)
    return store.query(
        f"""
        SELECT intDiv(traces.at_ns, {{bucket_ns:UInt64}}) * {{bucket_ns:UInt64}} AS start_ns,
            countIf(votes.up) AS up, countIf(NOT votes.up) AS down
        FROM ({sql} AND trace_id IN (SELECT trace_id FROM ({FEEDBACK}))) traces
        JOIN ({FEEDBACK}) votes ON traces.trace_id = votes.trace_id
        GROUP BY start_ns ORDER BY start_ns""",
        **parameters,
        bucket_ns=bucket_seconds * 10**9,
    )


def _labelled(traces: str, group_by: GroupBy | None) -> str:
    shared = "at_ns, status, duration_ms"
    if group_by == "model":
        # A trace counts under each model that it called, with the usage of those calls alone.
        usage = ", ".join(f"arrayReduce('sumOrNull', own.{key}) AS {key}" for key in _USAGE)
        return f"""
            WITH arrayFilter(c -> c.model = model, counted) AS own
            SELECT {shared}, nullIf(model, '') AS label, {usage}, NOT has(own.cost_usd, NULL) AS priced
            FROM ({traces}) ARRAY JOIN arrayDistinct(counted.model) AS model"""
    label = "NULL" if group_by is None else f"nullIf({'arrayJoin(tags)' if group_by == 'tag' else group_by}, '')"
    priced = "NOT has(counted.cost_usd, NULL) AS priced"
    return f"SELECT {shared}, {label} AS label, {', '.join(_USAGE)}, {priced} FROM ({traces})"
