"""Opening the store that the command line names."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from spanloop_collector.settings import DEFAULT_DATABASE
from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.address import parse_address
from spanloop_collector.store.engine.cluster import Cluster
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.location import Embedded
from spanloop_collector.store.engine.remote import Server, ServerStore
from spanloop_collector.store.engine.schema.formats import FORMAT
from spanloop_collector.store.engine.snapshots import OwnedStore
from spanloop_collector.store.migrations import migrate, stored_format
from spanloop_collector.store.traces.rebuilding import recover
from spanloop_collector.store.traces.summaries import finish


class _EmbeddedStore(OwnedStore):
    def close(self) -> None:
        finish(self)
        super().close()


def open_store(data: Path, clickhouse: str | None = None, database: str = DEFAULT_DATABASE) -> Store:
    """Open the store. An embedded one is migrated to this release's format; a server must have been already."""
    return _open_embedded(data, database) if clickhouse is None else open_server(clickhouse)


def open_server(url: str, *, migrating: bool = False) -> Store:
    address = parse_address(url)
    server = Cluster(address, address.cluster) if address.cluster else Server(address)
    store = ServerStore(server)
    with ExitStack() as undo:
        undo.callback(store.close)
        if migrating:
            server.create_database()
            migrate(store, again=True)
        elif (found := stored_format(store) if server.has_database() else 0) < FORMAT:
            state = f"has format {found}, and this release needs {FORMAT}" if found else "has no spanloop tables"
            raise StoreError(f"ClickHouse at {address} {state}: run `spanloop migrate` with the same --clickhouse")
        undo.pop_all()
    return store


def require_store(data: Path, database: str = DEFAULT_DATABASE) -> None:
    """Raise StoreError unless an embedded store exists here. Opening a mistyped path would create an empty one."""
    if not (data / "clickhouse" / "metadata" / f"{database}.sql").exists():
        raise StoreError(f"there is no spanloop store in {data}")


def restore_marker(data: Path, database: str) -> Path:
    """Return the path of the file that exists while a restore is unfinished."""
    return data / f"{database}.restoring"


def _open_embedded(data: Path, database: str) -> Store:
    store = _EmbeddedStore(Embedded(data, database))
    with ExitStack() as undo:
        undo.callback(store.close)
        if restore_marker(data, database).exists():
            raise StoreError(f"a restore into {data} did not finish: run `spanloop restore` again")
        migrate(store)
        recover(store)
        store.answer_requests()
        undo.pop_all()
    return store
