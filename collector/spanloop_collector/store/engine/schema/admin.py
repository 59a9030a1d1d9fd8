"""API keys, and the record of what was deleted."""

from __future__ import annotations

from spanloop_collector.store.engine.schema.table import Table

TABLES = [
    Table(
        "api_keys",
        "project String, key_id String, hash String, name String, scopes Array(String), at_ns UInt64, revoked Bool",
        order_by="project, key_id",
    ),
    Table("deletions", "project String, at_ns UInt64, finished Bool, record String", order_by="project, at_ns"),
]
