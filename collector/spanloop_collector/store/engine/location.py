"""Where the store lives: a directory that this process owns, or a ClickHouse server."""

from __future__ import annotations

import fcntl
import importlib
import os
import shutil
import sys
from pathlib import Path
from typing import IO, Any, Protocol

import clickhouse_connect
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.schema.table import Addition, Removal, Step

SETTINGS: dict[str, Any] = {
    "async_insert": 0,  # requests are batched here, and must be on disk before they are answered
    "mutations_sync": 2,
    # Figures over millions of traces spill to disk, well within a query's limit of memory.
    "max_bytes_before_external_group_by": 192 * 2**20,
    "max_bytes_before_external_sort": 192 * 2**20,
    "max_partitions_per_insert_block": 0,
    "materialize_skip_indexes_on_insert": 0,  # merges build them, so that no sender waits for the text index
    # Results depend on these defaults, which a server's profile may have changed.
    "join_use_nulls": 0,
    "aggregate_functions_null_for_empty": 0,
    "empty_result_for_aggregation_by_empty_set": 0,
    "prefer_column_name_to_alias": 0,
    "transform_null_in": 0,
    "do_not_merge_across_partitions_select_final": 0,
    "use_skip_indexes_if_final_exact_mode": 1,
    "use_query_cache": 0,
    "flatten_nested": 1,
    "data_type_default_nullable": 0,
    "input_format_null_as_default": 1,
    "input_format_defaults_for_omitted_fields": 1,
    "output_format_json_quote_64bit_floats": 0,
    "output_format_json_quote_denormals": 0,
    **dict.fromkeys(("timeout_overflow_mode", "read_overflow_mode", "result_overflow_mode"), "throw"),
    "input_format_json_read_objects_as_strings": 1,
    "input_format_json_read_arrays_as_strings": 1,
    "input_format_parallel_parsing": 0,  # it refuses very long rows, and costs more than it gives on a batch
    "input_format_skip_unknown_fields": 0,
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_named_tuples_as_objects": 1,
    "output_format_json_escape_forward_slashes": 0,
}

# Each of these takes longer to prepare than it saves on queries as small as most of ours.
_EMBEDDED_SETTINGS = {**SETTINGS, "use_statistics": 0, "output_format_parallel_formatting": 0, "compile_expressions": 0}
_ENGINE_CONFIG = Path(__file__).with_name("embedded.xml")


class Location(Protocol):
    is_shared: bool = True  # other processes may use the store too
    query_seconds: int = 60

    def connect(self) -> Client: ...
    def release(self) -> None: ...

    def physical(self, table: str) -> str:
        """Return the name by which DDL and mutations reach the table that holds the rows."""
        return table

    def statements(self, step: Step) -> list[str]:
        """Return the statements that take a step of a migration here."""
        if isinstance(step, Removal):
            return [f"DROP TABLE IF EXISTS {step.of.name} SYNC SETTINGS max_table_size_to_drop = 0"]
        if isinstance(step, Addition):
            return [f"ALTER TABLE {step.table} {', '.join(step.column_changes + step.index_changes)}"]
        return [step.create()]

    def free_bytes(self) -> int | None:
        """Return the room that is left on the disk, where that is known."""
        return None


class InUse(StoreError):
    """Another process holds the lock."""


class Embedded(Location):
    """The embedded engine, chdb. A process can open only one directory, so each test uses its own `database`."""

    is_shared = False

    def __init__(self, directory: Path, database: str) -> None:
        self.directory = directory
        self.database = database
        self._lock = take_lock(directory / f"{database}.lock")
        self._created = False

    def connect(self) -> Client:
        _import_engine()
        path, options = str(self.directory / "clickhouse"), {"config-file": str(_ENGINE_CONFIG)}
        try:
            client = clickhouse_connect.get_client(
                interface="chdb", path=path, chdb_options=options, settings=_EMBEDDED_SETTINGS
            )
            if not self._created:
                client.command(f"CREATE DATABASE IF NOT EXISTS {self.database}")
                self._created = True
        except ClickHouseError as error:
            raise StoreError(f"cannot open the store in {self.directory}: {error}") from error
        client.database = self.database
        return client

    def release(self) -> None:
        self._lock.close()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.directory).free


def _import_engine() -> None:
    """Import chdb away from any config.xml: it starts the engine once as it is imported, with no way to name a file."""
    if "chdb" not in sys.modules and Path("config.xml").exists():
        previous = Path.cwd()
        os.chdir(_ENGINE_CONFIG.parent)
        try:
            importlib.import_module("chdb")
        finally:
            os.chdir(previous)


def take_lock(path: Path) -> IO[bytes]:
    """Lock a file until the result is closed. Raise InUse if another process holds the lock."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise StoreError(f"cannot use {path.parent} as a data directory: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        owner = os.read(descriptor, 20).decode()
        os.close(descriptor)
        raise InUse(
            f"the data directory {path.parent} is in use by another spanloop process (pid {owner}). "
            "Stop it, reach it with --endpoint, or choose another directory with --data"
        ) from None
    os.ftruncate(descriptor, 0)
    os.write(descriptor, str(os.getpid()).encode())
    return os.fdopen(descriptor, "rb")
