"""One handle on ClickHouse, embedded or on a server. Rows go in and come out as JSON objects."""

from __future__ import annotations

import queue
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import orjson
from clickhouse_connect.driver.client import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from spanloop_collector.store import Damaged, StoreError, TooCostly
from spanloop_collector.store.engine.location import Location

Row = dict[str, Any]

_PARAMETER = re.compile(r"\{(\w+):")

QUERY_BYTES = 600 * 2**20  # the memory that one query may take
_PAST_MEMORY, _PAST_TIME = "MEMORY_LIMIT_EXCEEDED", "TIMEOUT_EXCEEDED"
_DAMAGED_PART = re.compile(
    r"reading from part \S*?([^/\s]+)/? in table .*\((?:CHECKSUM_DOESNT_MATCH|CANNOT_DECOMPRESS|UNKNOWN_CODEC"
    r"|CORRUPTED_DATA|CANNOT_READ_ALL_DATA|TOO_LARGE_SIZE_COMPRESSED)\)",
    re.DOTALL,
)


class Store:
    """Runs SQL on the store, from any thread. Every call blocks, so keep it off the event loop."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.unreadable_parts: set[str] = set()  # those in which a query has met damage
        # A client runs one statement at a time, so each concurrent caller borrows its own.
        self._idle: queue.LifoQueue[Client] = queue.LifoQueue()
        self._idle.put(location.connect())

    def query(self, sql: str, /, **parameters: Any) -> list[Row]:
        """Return the rows of a query. To bind a value, write `{name:String}` in the SQL and pass `name=`.

        Raise TooCostly if it passes its limit of memory or time.
        """
        if sql.lstrip().startswith(("SELECT", "WITH", "(")):
            limits = f"max_memory_usage = {QUERY_BYTES}, max_execution_time = {self.location.query_seconds}"
            sql = f"{sql}\nSETTINGS {limits}"
        with self._client() as client:
            body = client.raw_query(sql, _used_parameters(sql, parameters), fmt="JSONEachRow")
        return [orjson.loads(line) for line in body.split(b"\n") if line]

    def command(self, sql: str, /, **parameters: Any) -> None:
        with self._client() as client:
            client.raw_query(sql, _used_parameters(sql, parameters))

    def insert(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert rows, and return once they are on disk. An object or array in a String column is stored as JSON."""
        if rows:
            self.insert_encoded(table, b"\n".join(map(orjson.dumps, rows)))

    def insert_encoded(self, table: str, body: bytes | Iterator[bytes], columns: Sequence[str] | None = None) -> None:
        """Insert lines of JSON: objects, or arrays in the order of `columns`."""
        with self._client() as client:
            # A request to a server may be sent again, so it cannot be read from an iterator.
            data: Any = b"".join(body) if self.location.is_shared and not isinstance(body, bytes) else body
            client.raw_insert(table, columns, data, fmt="JSONCompactEachRow" if columns else "JSONEachRow")

    def delete(self, table: str, where: str, /, **parameters: Any) -> None:
        """Delete rows by rewriting the parts that hold them, so that the data is gone from the disk."""
        self.command(f"ALTER TABLE {self.location.physical(table)} DELETE WHERE {where}", **parameters)

    def has_version(self, version: str) -> bool:
        """Tell whether the engine is of this release or a later one."""
        with self._client() as client:
            return client.min_version(version)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
        self.location.release()

    @contextmanager
    def _client(self) -> Iterator[Client]:
        try:
            client = self._idle.get_nowait()
        except queue.Empty:
            client = self.location.connect()
        try:
            yield client
        except (ClickHouseError, OSError) as error:
            # The client gives the engine's code for an error only within its text.
            if _PAST_MEMORY in str(error):
                raise TooCostly(f"the query needs more than {QUERY_BYTES // 2**20} MiB of memory") from error
            if _PAST_TIME in str(error):
                raise TooCostly(f"the query takes more than {self.location.query_seconds} seconds") from error
            if part := _DAMAGED_PART.search(str(error)):
                self.unreadable_parts.add(part[1])
                raise Damaged(f"the part {part[1]} of the store is damaged") from error
            raise StoreError(self._explain(error)) from (None if self.location.is_shared else error)
        finally:
            self._idle.put(client)

    def _explain(self, error: Exception) -> str:
        return str(error)


def _used_parameters(sql: str, parameters: Mapping[str, Any]) -> dict[str, Any] | None:
    # A server is sent every parameter with the request, so leave out those that the statement does not name.
    return {name: parameters[name] for name in _PARAMETER.findall(sql) if name in parameters} or None
