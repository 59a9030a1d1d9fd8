"""Root causes from error analysis, and the notes that are grouped under them."""

from __future__ import annotations

from spanloop_collector.store.engine.schema.table import Table

TABLES = [
    # A row sets only the fields that are not null, so that two people's changes to different fields both hold.
    Table(
        "cause_changes",
        """
        project LowCardinality(String),
        cause_id String,
        at_ns UInt64,
        name Nullable(String),
        description Nullable(String),
        severity Nullable(UInt8),
        merged_into Nullable(String),
        removed Bool
        """,
        order_by="project, cause_id, at_ns",
    ),
    # A note is in the cause that its latest row names; in none if that is empty.
    Table(
        "cause_notes",
        "project LowCardinality(String), note_id String, trace_id FixedString(32), at_ns UInt64, cause_id String",
        order_by="project, note_id",
    ),
    # A model's proposals, apart from people's decisions so that none can overwrite one. An empty name dismisses.
    Table(
        "cause_suggestions",
        """
        project LowCardinality(String),
        note_id String,
        trace_id FixedString(32),
        at_ns UInt64,
        name String,
        description String,
        severity UInt8,
        model String
        """,
        order_by="project, note_id",
    ),
]
