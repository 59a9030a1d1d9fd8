"""Datasets and experiment runs. They outlive their traces, so no column is called `trace_id`."""

from __future__ import annotations

from spanloop_collector.store.engine.schema.table import Table

# Each process is a writer, and numbers its own inserts: `position` is how many rows it had written to the dataset by
# the end of this one. `trace_ids` and `user_ids` say whose data the body holds. A purge blanks a row and keeps it.
CHANGES = Table(
    "dataset_changes",
    """
    project LowCardinality(String),
    dataset LowCardinality(String),
    case_id String,
    writer LowCardinality(String),
    position UInt64,
    author LowCardinality(String),
    action LowCardinality(String),
    rank UInt64,
    written_ns UInt64,
    body String CODEC(ZSTD(1)),
    replaces String,
    labels Array(String),
    trace_ids Array(String),
    user_ids Array(String),
    purged Bool
    """,
    order_by="project, dataset, case_id",
    settings="index_granularity = 128, min_bytes_for_wide_part = 1048576",
)

# A version is the changes up to each writer's position in `frontier`, which no later insert can add to.
VERSIONS = Table(
    "dataset_versions",
    """
    project LowCardinality(String),
    dataset LowCardinality(String),
    changes UInt64,
    version String,
    frontier Map(String, UInt64) CODEC(ZSTD(1)),
    digest_sum String,
    created_ns UInt64,
    cases UInt64,
    failing UInt64,
    passing UInt64
    """,
    order_by="project, dataset, changes",
    settings="index_granularity = 256",
)

# A resumed run is sent again; reads take the copy with the most trials.
RUNS = Table(
    "runs",
    """
    project LowCardinality(String),
    run_id String,
    trials UInt64,
    saved_ns UInt64,
    started_ns UInt64,
    dataset String,
    summary String,
    body String CODEC(ZSTD(1)),
    case_ids Array(String),
    trace_ids Array(String),
    user_ids Array(String),
    purged_cases Array(String)
    """,
    order_by="project, run_id",
    settings="index_granularity = 16",
)

TABLES: list[Table] = [CHANGES, VERSIONS, RUNS]
