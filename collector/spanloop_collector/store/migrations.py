"""Bringing a store to a format. Each step is safe to run again, so a migration that was cut short simply goes on."""

from __future__ import annotations

import logging
import time

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.schema.format_2 import TEXT_INDEXES
from spanloop_collector.store.engine.schema.formats import FORMAT, FORMATS, LEDGER
from spanloop_collector.store.engine.schema.table import Addition, Removal, Step, Table
from spanloop_collector.store.traces.rebuilding import summarize_all

log = logging.getLogger(__name__)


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
    if found >= up_to and not again:
        return
    for step in _steps(store, 0 if again else found, up_to):
        for statement in store.location.statements(step):
            store.command(statement)
    if found == 1 and up_to >= 2:
        _to_format_2(store)
    store.insert("migrations", [{"format": n, "applied_ns": time.time_ns()} for n in range(found + 1, up_to + 1)])


def _steps(store: Store, after: int, up_to: int) -> list[Step]:
    """Return the steps between two formats. A table is created as it ends up, since a new replica must match."""
    pending = [step for number in range(after + 1, up_to + 1) for step in FORMATS[number]]
    additions = [step for step in pending if isinstance(step, Addition) and _is_supported(store, step)]
    steps: list[Step] = [LEDGER]
    for step in pending:
        if isinstance(step, Addition):
            steps += [step] if step in additions else []
        elif isinstance(step, Removal) or Removal(step) not in pending:
            for addition in additions:
                if isinstance(step, Table) and addition.table == step.name:
                    step = addition.added_to(step)
            steps.append(step)
    return steps


def _is_supported(store: Store, addition: Addition) -> bool:
    return addition.since_version is None or store.has_version(addition.since_version)


def _to_format_2(store: Store) -> None:
    log.info("Migrating the store from format 1 to 2. If this is stopped, it goes on where it was")
    summarize_all(store, "format 2")
    if _is_supported(store, TEXT_INDEXES):
        log.info("Indexing the stored spans for search")
        names = ", ".join(f"MATERIALIZE INDEX {index.split()[0]}" for index in TEXT_INDEXES.indexes)
        # A server goes on with this by itself, however long it takes.
        wait = " SETTINGS mutations_sync = 0" if store.location.is_shared else ""
        store.command(f"ALTER TABLE {store.location.physical('spans')} {names}{wait}")
    log.info("The store has format 2")
