"""Spans and feedback. Format 1 also had `arrivals`, which is declared here so that its backups can be restored."""

from __future__ import annotations

from spanloop_collector.store.engine.schema.table import Table, View, month_of

# A resent span is a second row; reads take the one received last. Attributes are two JSON arrays, so that a
# search reads the values alone. The columns from `kind` on are the dialect readers' facts.
SPANS = Table(
    "spans",
    """
    received_ns UInt64 CODEC(ZSTD(1)),
    project LowCardinality(String),
    trace_id FixedString(32) CODEC(ZSTD(1)),
    span_id FixedString(16) CODEC(ZSTD(1)),
    parent_id String CODEC(ZSTD(1)),
    name String CODEC(ZSTD(1)),
    start_ns UInt64 CODEC(Delta, ZSTD(1)),
    end_ns UInt64 CODEC(Delta, ZSTD(1)),
    status_code Int32,
    status_message String CODEC(ZSTD(1)),
    otel_kind Int32,
    dropped UInt64,
    attribute_keys String CODEC(ZSTD(1)),
    attribute_values String CODEC(ZSTD(1)),
    events String CODEC(ZSTD(1)),
    links String CODEC(ZSTD(1)),
    resource String CODEC(ZSTD(1)),
    scope String CODEC(ZSTD(1)),
    service String,
    version String,
    kind String,
    title String,
    tool_name String,
    agent_name String,
    failed Bool,
    model String,
    response_id String CODEC(ZSTD(1)),
    authority UInt8,
    stub Bool,
    input_tokens Nullable(UInt64) CODEC(ZSTD(1)),
    output_tokens Nullable(UInt64) CODEC(ZSTD(1)),
    cached_input_tokens Nullable(UInt64) CODEC(ZSTD(1)),
    cost_usd Nullable(Float64) CODEC(ZSTD(1)),
    session_id String CODEC(ZSTD(1)),
    user_id String CODEC(ZSTD(1)),
    tags Array(String),
    variants Array(Array(String)),
    origin String
    """,
    order_by="project, trace_id, span_id",
    # By week, since retention rewrites the oldest partition on each pass.
    partition_by="toMonday(toDateTime(intDiv(received_ns, 1000000000), 'UTC'))",
    # Small granules keep a lookup cheap. Compact parts are one file, so an insert syncs few.
    settings="index_granularity = 256, min_bytes_for_wide_part = 134217728",
    shard_by="cityHash64(trace_id)",
)

TOP = (
    "Tuple(start_ns UInt64, end_ns UInt64, id UInt64, parent UInt64, received_ns UInt64,"
    " name String, agent_name String, service String, version String, failed Bool)"
)
CALL = (
    "Tuple(id UInt64, received_ns UInt64, start_ns UInt64, end_ns UInt64, llm Bool, stub Bool, call UInt64,"
    " authority UInt8, input_tokens Nullable(UInt64), output_tokens Nullable(UInt64),"
    " cached_input_tokens Nullable(UInt64), cost_usd Nullable(Float64), model String)"
)
MOMENT = "Tuple(start_ns UInt64, end_ns UInt64, id UInt64)"
CLAIM = "Tuple(rank UInt8, start_ns UInt64, id UInt64, value String)"

# One row for each trace in each insert. It holds sets and extremes, never sums, so that a trace's rows
# combine to the same answer however its spans were split, ordered or repeated. Span ids are numbers here.
ARRIVALS = Table(
    "arrivals",
    f"""
    project LowCardinality(String),
    listed_ns UInt64 CODEC(Delta, ZSTD(1)),
    trace_id FixedString(32) CODEC(ZSTD(1)),
    received_ns UInt64 CODEC(ZSTD(1)),
    start_ns UInt64 CODEC(Delta, ZSTD(1)),
    end_ns UInt64 CODEC(Delta, ZSTD(1)),
    has_root Bool,
    span_ids Array(UInt64),
    parent_ids Array(UInt64),
    failed_ids Array(UInt64),
    tops Array({TOP}),
    calls Array({CALL}),
    agents Array({MOMENT}),
    first_step Array({MOMENT}),
    session {CLAIM},
    user {CLAIM},
    tags Array(String),
    variants Array(Array(String)),
    origin String,
    INDEX by_receipt received_ns TYPE minmax GRANULARITY 1,
    INDEX by_session session.value TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_trace trace_id TYPE bloom_filter(0.0001) GRANULARITY 1
    """,
    order_by="project, listed_ns, trace_id",
    partition_by=month_of("received_ns"),
    settings="index_granularity = 1024, min_bytes_for_wide_part = 33554432",
    shard_by="cityHash64(trace_id)",
)

# listed_ns is the start, or the receipt where a start is before the year 2000 or over an hour ahead.
# tops are the spans whose parent is not in this insert, and the first span in case the parents form a loop.
FILL_ARRIVALS = View(
    "spans",
    "arrivals",
    """
    SELECT project, listed_ns, trace_id, last_received AS received_ns, first_start AS start_ns, last_end AS end_ns,
        has(parent_ids, 0) AS has_root, span_ids, parent_ids, failed_ids,
        arrayFilter(
            (top, place) -> place = 0 OR top.3 = first_id, candidates,
            arrayMap(place -> place <= known, arraySlice(
                arrayEnumerateDense(arrayConcat(span_ids, parent_ids)), length(span_ids) + 1))
        ) AS tops,
        calls, agents, first_step, session, user, all_tags AS tags, all_variants AS variants, any_origin AS origin
    FROM (
        WITH reinterpretAsUInt64(reverse(unhex(span_id))) AS id,
            reinterpretAsUInt64(reverse(unhex(parent_id))) AS parent
        SELECT project, trace_id,
            min(if(start_ns BETWEEN 946684800000000000 AND received_ns + 3600000000000, start_ns, received_ns))
                AS listed_ns,
            max(received_ns) AS last_received, min(start_ns) AS first_start, max(end_ns) AS last_end,
            groupArray(id) AS span_ids, groupArray(parent) AS parent_ids, groupArrayIf(id, failed) AS failed_ids,
            length(arrayDistinct(span_ids)) AS known, min((start_ns, bitNot(end_ns), id)).3 AS first_id,
            groupArray((start_ns, end_ns, id, parent, received_ns, title, agent_name, service, version, failed))
                AS candidates,
            groupArrayIf(
                (id, received_ns, start_ns, end_ns, kind = 'llm', stub,
                    if(response_id = '', id, cityHash64(response_id)),
                    authority, input_tokens, output_tokens, cached_input_tokens, cost_usd, model),
                kind = 'llm' OR input_tokens IS NOT NULL OR output_tokens IS NOT NULL
            ) AS calls,
            groupArrayIf((start_ns, end_ns, id), kind = 'agent') AS agents,
            groupArrayIf((start_ns, end_ns, id), kind = 'step') AS steps,
            arraySlice(arraySort(s -> (s.1, bitNot(s.2), s.3), steps), 1, 1) AS first_step,
            min((if(session_id = '', 2, parent != 0), start_ns, id, session_id)) AS session,
            min((if(user_id = '', 2, parent != 0), start_ns, id, user_id)) AS user,
            groupUniqArrayArray(tags) AS all_tags, arrayDistinct(groupArrayArray(variants)) AS all_variants,
            max(origin) AS any_origin
        FROM {source}
        GROUP BY project, trace_id, received_ns
    )
    """,
)

FEEDBACK = Table(
    "feedback",
    """
    project LowCardinality(String),
    trace_id FixedString(32),
    feedback_id String,
    given_ns UInt64,
    received_ns UInt64,
    passed Bool,
    comment String,
    user_id String,
    INDEX by_receipt received_ns TYPE minmax GRANULARITY 1
    """,
    order_by="project, trace_id, feedback_id",
    partition_by=month_of("received_ns"),
    shard_by="cityHash64(trace_id)",
)

TABLES: list[Table | View] = [SPANS, ARRIVALS, FILL_ARRIVALS, FEEDBACK]
