"""Copying an embedded store to a server. Only rows that the server lacks are sent, so a second run adds nothing."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from urllib3.exceptions import HTTPError

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.schema.formats import TABLES
from spanloop_collector.store.engine.schema.table import Table

INSERT_BYTES = 16 * 2**20


@dataclass(slots=True)
class Moved:
    table: str
    rows: int = 0  # in the embedded store
    copied: int = 0  # by this run
    on_server: int = 0  # of `rows`, counted afterwards


def move(source: Store, target: Store) -> Iterator[Moved]:
    """Copy each table, and yield its counts. The source is not changed, and the server may be in use."""
    server = target.location.connect()
    with closing(source.location.connect()) as embedded:
        for table in TABLES:
            moved = Moved(table.name)
            columns = [row["name"] for row in source.query(f"DESCRIBE TABLE {table.name}")]
            partitions = source.query(f"SELECT DISTINCT {_partition(table)} AS value FROM {table.name}")
            try:
                for partition in partitions:
                    _Partition(embedded, server, table, columns, partition["value"]).move(moved)
            except (ClickHouseError, HTTPError, OSError) as error:
                cause = error.__cause__ or error
                cause = getattr(cause, "reason", None) or cause  # urllib3's own text repeats the whole URL
                raise StoreError(f"moving {table.name} stopped; run the command again to go on: {cause}") from error
            if moved.on_server != moved.rows:
                raise StoreError(f"the server has only {moved.on_server} of the {moved.rows} rows of {table.name}")
            yield moved


def _partition(table: Table) -> str:
    return f"toString({table.partition_by or 0})"


class _Partition:
    """Copies one partition. Rows are compared by a hash of their bytes, in the embedded engine's memory."""

    def __init__(self, embedded: Client, server: Client, table: Table, columns: list[str], value: str) -> None:
        self._embedded, self._server, self._table, self._columns = embedded, server, table.name, columns
        self._rows = (
            f"FROM {table.name}{' FINAL' if table.replacing else ''} WHERE {_partition(table)} = {{value:String}}"
        )
        self._parameters: dict[str, Any] = {"value": value}
        listed = ", ".join(f"`{column}`" for column in columns)
        self._bytes = f"formatRow('RowBinary', {listed})"
        identity = table.order_by if table.replacing else listed  # the server may have a later row with that key
        self._hash = f"sipHash128(formatRow('RowBinary', {identity}))"

    def move(self, moved: Moved) -> None:
        rows, held = self._compare()
        if held < rows:
            moved.copied += self._copy_missing()
            rows, held = self._compare()
        moved.rows += rows
        moved.on_server += held

    def _compare(self) -> tuple[int, int]:
        self._embedded.command("CREATE OR REPLACE TEMPORARY TABLE held (hash FixedString(16))")
        with self._server.raw_stream(f"SELECT {self._hash} {self._rows}", self._parameters, fmt="RowBinary") as hashes:
            self._embedded.raw_insert("held", None, cast(BinaryIO, hashes), fmt="RowBinary")
        rows, held = self._embedded.query(
            f"SELECT count(), countIf({self._hash} IN (SELECT hash FROM held)) {self._rows}", self._parameters
        ).result_rows[0]
        return rows, held

    def _copy_missing(self) -> int:
        # Binary, since a float need not come back from text as it was; in hex, so that a line is a row.
        missing = f"SELECT hex({self._bytes}) {self._rows} AND {self._hash} NOT IN (SELECT hash FROM held)"
        stream = self._embedded.raw_stream(f"{missing} SETTINGS max_threads = 1", self._parameters, fmt="TabSeparated")
        copied = 0
        with io.BufferedReader(cast(io.RawIOBase, stream), 2**20) as lines:
            while batch := lines.readlines(2 * INSERT_BYTES):
                body = bytes.fromhex(b"".join(batch).decode())
                self._server.raw_insert(self._table, self._columns, body, fmt="RowBinary")
                copied += len(batch)
        return copied
