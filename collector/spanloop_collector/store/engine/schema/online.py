"""Rule versions, scores and alerts."""

from __future__ import annotations

from spanloop_collector.store.engine.schema.table import Table, month_of

# A row for each change of a rule. A trace falls under the row in force when it was first received. `rate` is
# `sample` unless the budget has lowered it. An empty `where_*` matches anything.
RULE_VERSIONS = Table(
    "rule_versions",
    """
    project LowCardinality(String),
    rule String,
    since_ns UInt64,
    active Bool,
    level String,
    evaluator String,
    version String,
    guardrail Bool,
    dataset String,
    sample Float64,
    rate Float64,
    on_error Bool,
    on_thumbs_down Bool,
    where_service String,
    where_version String,
    where_name String,
    where_tag String,
    where_kind String,
    quiet_ns UInt64,
    rootless_quiet_ns UInt64,
    daily_budget Nullable(UInt64),
    daily_budget_usd Nullable(Float64)
    """,
    order_by="project, rule, since_ns",
)

# Each shard's progress, in receipt time: in live traffic, or in the backfill that `job` names.
RULE_PROGRESS = Table(
    "rule_progress",
    """
    project LowCardinality(String),
    rule String,
    job String,
    shards UInt32,
    shard UInt32,
    at_ns UInt64,
    watermark_ns UInt64,
    blocked Bool,
    last_error String,
    last_error_ns UInt64
    """,
    order_by="project, rule, job, shards, shard, at_ns",
)

BACKFILLS = Table(
    "backfills",
    """
    project LowCardinality(String),
    rule String,
    backfill_id String,
    at_ns UInt64,
    created_ns UInt64,
    since_ns UInt64,
    until_ns UInt64,
    sample Float64,
    errors_only Bool,
    version String,
    cancelled Bool
    """,
    order_by="project, rule, backfill_id",
)

# `subject` is the trace id, or the session id for a session rule, whose `trace_id` is the session's last trace.
# Of a target's rows, the current one has the highest revision and then the latest time. `earlier_ids` are the
# other traces that the evaluator saw, and may have quoted.
SCORES = Table(
    "scores",
    """
    project LowCardinality(String),
    rule LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    span_id String CODEC(ZSTD(1)),
    revision UInt64,
    scored_ns UInt64,
    received_ns UInt64,
    settled_ns UInt64,
    level LowCardinality(String),
    trace_id FixedString(32) CODEC(ZSTD(1)),
    earlier_ids Array(String) CODEC(ZSTD(1)),
    session_id String CODEC(ZSTD(1)),
    evaluator LowCardinality(String),
    version LowCardinality(String),
    guardrail Bool,
    selected_by LowCardinality(String),
    probability Float64,
    draw Float64,
    backfill_id String,
    over_budget Bool,
    outcome LowCardinality(String),
    value Nullable(Float64),
    reason Nullable(String) CODEC(ZSTD(1)),
    category Nullable(String),
    cost_usd Nullable(Float64),
    details String CODEC(ZSTD(1)),
    INDEX by_trace trace_id TYPE bloom_filter(0.0001) GRANULARITY 1
    """,
    order_by="project, rule, subject, span_id",
    partition_by=month_of("scored_ns"),
    settings="index_granularity = 1024, min_bytes_for_wide_part = 33554432",
    shard_by="cityHash64(trace_id)",
)

# A row for each change of an incident: opened, delivered, resolved.
ALERTS = Table(
    "alerts",
    """
    project LowCardinality(String),
    incident_id String,
    at_ns UInt64,
    kind String,
    rule String,
    service String,
    opened_ns UInt64,
    resolved_ns Nullable(UInt64),
    delivered_ns Nullable(UInt64),
    delivery_error Nullable(String),
    summary String,
    example_ids Array(String)
    """,
    order_by="project, incident_id",
)

TABLES: list[Table] = [RULE_VERSIONS, RULE_PROGRESS, BACKFILLS, SCORES, ALERTS]
