"""Numbered migrations. Each statement is safe to run again, so one that was cut short simply reruns."""

from __future__ import annotations

import time

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.schema import admin, analysis, datasets, labels, online, spans
from spanloop_collector.store.engine.schema.table import Table, View

LEDGER = Table("migrations", "format UInt32, applied_ns UInt64", order_by="format")

MIGRATIONS: dict[int, list[Table | View]] = {
    1: [*spans.TABLES, *admin.TABLES, *online.TABLES, *labels.TABLES, *datasets.TABLES, *analysis.TABLES],
    2: [spans.SPAN_EVENTS],
}
FORMAT = max(MIGRATIONS)
TABLES = [step for steps in MIGRATIONS.values() for step in steps if isinstance(step, Table)]
VIEWS = [step for steps in MIGRATIONS.values() for step in steps if isinstance(step, View)]


def stored_format(store: Store) -> int:
    """Return the store's format, or 0 if it is empty. Raise StoreError if a later release wrote it."""
    if not store.query("EXISTS TABLE migrations")[0]["result"]:
        return 0
    found: int = store.query("SELECT max(format) AS found FROM migrations")[0]["found"]
    if found > FORMAT:
        raise StoreError(f"the store has format {found}, and this release reads up to {FORMAT}: upgrade spanloop")
    return found


def migrate(store: Store, up_to: int = FORMAT, *, again: bool = False) -> None:
    """Run the pending migrations. `again` also reruns the earlier ones, to give a cluster's new nodes their tables."""
    found = stored_format(store)
    for number in range(1 if again else found + 1, up_to + 1):
        for step in (LEDGER, *MIGRATIONS[number]):
            for statement in store.location.create(step):
                store.command(statement)
        if number > found:
            store.insert("migrations", [{"format": number, "applied_ns": time.time_ns()}])
