"""The state of the store's disk: parts that were found damaged, and the room that is left."""

from __future__ import annotations

from spanloop_collector.store.engine.connection import Store

RESERVE_BYTES = 64 * 2**20


def damaged_parts(store: Store) -> list[str]:
    """Return the parts that the engine has set aside because it cannot read them, each as TABLE/PART."""
    rows = store.query(
        "SELECT table, name FROM system.detached_parts"
        " WHERE database = currentDatabase() AND startsWith(reason, 'broken') ORDER BY table, name"
    )
    return [f"{row['table']}/{row['name']}" for row in rows]


def bytes_to_keep_free(store: Store) -> int:
    """Return the room that a deletion needs, as it rewrites a part before it frees it, and a little for scores."""
    sql = "SELECT max(bytes_on_disk) AS size FROM system.parts WHERE database = currentDatabase() AND active"
    return RESERVE_BYTES + round(1.2 * int(store.query(sql)[0]["size"]))
