"""What format 2 adds: a row for each trace, content kept once, logged events, outside scores, issues and search."""

from __future__ import annotations

from spanloop_collector.store.engine.schema.spans import ARRIVALS, FILL_ARRIVALS, SPANS
from spanloop_collector.store.engine.schema.table import Addition, Removal, Step, Table, month_of

_USAGE = (
    "input_tokens Nullable(UInt64), output_tokens Nullable(UInt64), cached_input_tokens Nullable(UInt64),"
    " cost_usd Nullable(Float64)"
)

# store.traces.summaries fills this from `spans`, and explains `row_version` and `moved`. Read it with FINAL.
# `first_ns` and `last_ns` are times of receipt. Rules know a trace by `dated_ns`: its first receipt, or its own time
# if it is `history`. `has_errors` also counts a tool's result that reads like one.
# `models` has the usage of each model, and `spans` each span.
TRACES = Table(
    "traces",
    f"""
    project LowCardinality(String),
    listed_second UInt32 CODEC(Delta, ZSTD(1)),
    trace_id FixedString(32) CODEC(ZSTD(1)),
    row_version UInt64 CODEC(ZSTD(1)),
    moved Bool,
    first_ns UInt64 CODEC(ZSTD(1)),
    last_ns UInt64 CODEC(ZSTD(1)),
    dated_ns UInt64 CODEC(ZSTD(1)),
    history Bool,
    at_ns UInt64 CODEC(Delta, ZSTD(1)),
    start_ns UInt64 CODEC(Delta, ZSTD(1)),
    name String,
    agent_name String,
    service String,
    version String,
    environment String,
    session_id String CODEC(ZSTD(1)),
    user_id String CODEC(ZSTD(1)),
    tags Array(String),
    variants Array(Array(String)),
    metadata Map(String, String) CODEC(ZSTD(1)),
    origin String,
    rootless Bool,
    complete Bool,
    resent Bool,
    has_errors Bool,
    status LowCardinality(String),
    duration_ms Float64,
    bytes UInt64,
    span_count UInt64,
    error_spans UInt64,
    llm_calls UInt64,
    {_USAGE},
    priced Bool,
    preview_span_ids Array(String) CODEC(ZSTD(1)),
    models Nested(name String, {_USAGE}, priced Bool),
    spans Nested(
        id String, parent_id String, kind String, name String, tool_name String, agent_name String, model String,
        service String, version String, start_ns UInt64, duration_ms Float64, failed Bool, is_repeat Bool,
        is_counted Bool, {_USAGE}) CODEC(ZSTD(1)),
    INDEX by_receipt last_ns TYPE minmax GRANULARITY 1,
    INDEX by_date dated_ns TYPE minmax GRANULARITY 1,
    INDEX by_session session_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_trace trace_id TYPE bloom_filter(0.0001) GRANULARITY 1
    """,
    order_by="project, listed_second, trace_id",
    partition_by=month_of("first_ns"),
    settings="index_granularity = 1024, min_bytes_for_wide_part = 134217728",
    shard_by="cityHash64(trace_id)",
    replacing="row_version",
)

# How far a job that writes rows of `traces` has come. The latest row of each job counts.
SUMMARY_PROGRESS = Table(
    "summary_progress", "job String, at_ns UInt64, position String", order_by="job", replacing="at_ns"
)

_PIECES = "index_granularity = 64, index_granularity_bytes = 1048576, min_bytes_for_wide_part = 134217728"

# The pieces of long values, each once in a trace. Those of resources have a trace id of zeros, for the whole project.
CONTENTS = Table(
    "contents",
    """
    project LowCardinality(String),
    trace_id FixedString(32) CODEC(ZSTD(1)),
    hash FixedString(32) CODEC(ZSTD(1)),
    received_ns UInt64 CODEC(ZSTD(1)),
    text String CODEC(ZSTD(1))
    """,
    order_by="project, trace_id, hash",
    partition_by=SPANS.partition_by,
    settings=_PIECES,
    shard_by="cityHash64(trace_id)",
    replacing="received_ns",
)

# The same for long cases, each piece once in a dataset.
CASE_CONTENTS = Table(
    "case_contents",
    """
    project LowCardinality(String),
    dataset LowCardinality(String),
    hash FixedString(32) CODEC(ZSTD(1)),
    received_ns UInt64 CODEC(ZSTD(1)),
    text String CODEC(ZSTD(1))
    """,
    order_by="project, dataset, hash",
    settings=_PIECES,
    replacing="received_ns",
)

# A resent event is a second row with the same event_id.
SPAN_EVENTS = Table(
    "span_events",
    """
    project LowCardinality(String),
    trace_id FixedString(32) CODEC(ZSTD(1)),
    span_id FixedString(16) CODEC(ZSTD(1)),
    event_id String,
    time_ns UInt64,
    received_ns UInt64,
    position UInt32,
    name LowCardinality(String),
    attributes String CODEC(ZSTD(1))
    """,
    order_by="project, trace_id, span_id",
    partition_by=SPANS.partition_by,
    settings="index_granularity = 256, min_bytes_for_wide_part = 134217728",
    shard_by="cityHash64(trace_id)",
)

# Scores that no rule made. `subject` is the trace's id, or the session's, and then `trace_id` is empty. Of the rows
# with one key, the last given counts. A boolean is in `number`, and `outcome` is empty where nothing says what passes.
OUTSIDE_SCORES = Table(
    "outside_scores",
    """
    project LowCardinality(String),
    name String CODEC(ZSTD(1)),
    subject String CODEC(ZSTD(1)),
    span_id String CODEC(ZSTD(1)),
    level LowCardinality(String),
    trace_id String CODEC(ZSTD(1)),
    kind LowCardinality(String),
    number Float64,
    category String CODEC(ZSTD(1)),
    outcome LowCardinality(String),
    comment String CODEC(ZSTD(1)),
    source String CODEC(ZSTD(1)),
    history Bool,
    given_ns UInt64,
    received_ns UInt64,
    INDEX by_subject subject TYPE bloom_filter(0.0001) GRANULARITY 1,
    INDEX by_receipt received_ns TYPE minmax GRANULARITY 1
    """,
    order_by="project, name, level, subject, span_id",
    partition_by=month_of("received_ns"),
    settings="index_granularity = 1024, min_bytes_for_wide_part = 33554432",
    shard_by="cityHash64(subject)",
)

# What is wrong with each trace that the detectors have read, or that has a failing score. Read it with FINAL.
# `seen_ns` is the last arrival that the row takes in, of a span, a score or a vote. `chance` is the probability that
# a trace with such a failure would have had it found, and is 0 where that is not known.
FINDINGS = Table(
    "findings",
    """
    project LowCardinality(String),
    trace_id FixedString(32) CODEC(ZSTD(1)),
    seen_ns UInt64 CODEC(ZSTD(1)),
    made_ns UInt64 CODEC(ZSTD(1)),
    received_ns UInt64 CODEC(ZSTD(1)),
    at_ns UInt64 CODEC(ZSTD(1)),
    history Bool,
    user_id String CODEC(ZSTD(1)),
    session_id String CODEC(ZSTD(1)),
    found Nested(
        issue String, source String, name String, service String, place String, pattern String, detector String,
        span_id String, message String, severity UInt8, chance Float64) CODEC(ZSTD(1))
    """,
    order_by="project, trace_id",
    settings="index_granularity = 1024, min_bytes_for_wide_part = 33554432",
    shard_by="cityHash64(trace_id)",
    replacing="made_ns",
)

# What people did, and who they were. For a rule that was made in the pages, `body` is the whole of one version.
EDITS = Table(
    "edits",
    """
    project LowCardinality(String),
    kind LowCardinality(String),
    name String,
    at_ns UInt64,
    author String,
    by_key String,
    body String CODEC(ZSTD(1))
    """,
    order_by="project, kind, name, at_ns",
    settings="index_granularity = 256",
)

# The verdicts of rules that were tried in the pages. They are no scores, and count in no rate.
TRYOUTS = Table(
    "tryouts",
    """
    project LowCardinality(String),
    rule String,
    version String,
    item String,
    unit String,
    trace_id FixedString(32),
    span_id String,
    session_id String,
    earlier_ids Array(String),
    at_ns UInt64,
    outcome LowCardinality(String),
    reason String CODEC(ZSTD(1)),
    cost_usd Nullable(Float64)
    """,
    order_by="project, rule, version, item",
    settings="index_granularity = 256",
)

# `pieces` maps each column that was left empty to the hashes of its pieces, as JSON. `more_facts` is a JSON object,
# and is empty in rows of format 1. `bytes` is the span's length with its pieces.
_SPAN_COLUMNS = (
    "pieces String CODEC(ZSTD(1))",
    "more_facts String CODEC(ZSTD(1))",
    "bytes UInt64 DEFAULT length(attribute_keys) + length(attribute_values) + length(events) + length(resource)",
)

_TEXT = "concat(name, ' ', status_message, ' ', attribute_values, ' ', events)"
WORDS = f"lower({_TEXT})"
# The runs of other characters than ASCII's, with JSON's escapes undone. Chinese has no spaces, so these are indexed by
# pairs of characters. Doing that to all text would cost five times the work and double the size of the store.
_RUN = r"(?:[^[:ascii:]]|\\\\+u(?:[0-9a-ce-fA-CE-F][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})+"  # half a pair is left out
OTHER_SCRIPTS = rf"""if(
    isValidASCII({_TEXT}) AND position({_TEXT}, '\\u') = 0, '',
    lowerUTF8(JSONExtractString(concat(
        '"', replaceRegexpAll(arrayStringConcat(extractAll({_TEXT}, '{_RUN}'), ' '), '\\\\+', '\\\\'), '"'))))"""
TEXT_INDEX_VERSION = "26.4"
TEXT_INDEXES = Addition(
    "spans",
    indexes=(
        f"by_word {WORDS} TYPE text(tokenizer = 'splitByNonAlpha')",
        f"by_script {OTHER_SCRIPTS} TYPE text(tokenizer = ngrams(2))",
    ),
    since_version=TEXT_INDEX_VERSION,
)

# `conditions` holds each key and value of the rule's `where`, and takes the place of the `where_*` columns.
_OLD_CONDITIONS = ", ".join(f"('{key}', where_{key})" for key in ("service", "version", "name", "tag", "kind"))
_RULE_COLUMNS = (
    f"conditions Array(Tuple(String, String)) DEFAULT arrayFilter(each -> each.2 != '', [{_OLD_CONDITIONS}])",
    "is_prompt Bool",
)

STEPS: list[Step] = [
    TRACES,
    SUMMARY_PROGRESS,
    CONTENTS,
    CASE_CONTENTS,
    SPAN_EVENTS,
    OUTSIDE_SCORES,
    FINDINGS,
    EDITS,
    TRYOUTS,
    Addition("labels", ("by_key String",)),
    Addition("deletions", ("erased Array(String)",)),
    Addition("cause_changes", ("status Nullable(String)",)),
    Addition("spans", _SPAN_COLUMNS),
    TEXT_INDEXES,
    Addition("rule_versions", _RULE_COLUMNS),
    Addition("dataset_changes", ("pieces Array(String) CODEC(ZSTD(1))",)),
    Removal(FILL_ARRIVALS),
    Removal(ARRIVALS),
]
