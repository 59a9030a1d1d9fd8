"""Snapshots of an embedded store, made of hard links to its parts, which never change.

The process that owns the store takes one when it finds a request file in the data directory. So a backup needs no
route and no key: whoever may write there can read the whole store already.
"""

from __future__ import annotations

import json
import logging
import shutil
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.location import Embedded
from spanloop_collector.store.engine.schema.formats import FORMAT, TABLES

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
ANSWER_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Snapshot:
    format: int
    parts: dict[str, list[str]]  # each table's part directories, relative to the data directory


class OwnedStore(Store):
    """An embedded store, in the process that owns it."""

    def __init__(self, location: Embedded) -> None:
        super().__init__(location)
        self._directory, self._database = location.directory, location.database
        self._changed = threading.Condition()
        self._inserting = 0
        self._paused = False
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="spanloop-snapshots", daemon=True)

    def answer_requests(self) -> None:
        self._watcher.start()

    def insert_encoded(self, table: str, body: bytes | Iterator[bytes], columns: Sequence[str] | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._paused)
            self._inserting += 1
        try:
            super().insert_encoded(table, body, columns)
        finally:
            with self._changed:
                self._inserting -= 1
                self._changed.notify_all()

    def close(self) -> None:
        self._closing.set()
        if self._watcher.is_alive():
            self._watcher.join()
        super().close()

    @contextmanager
    def _inserts_paused(self) -> Iterator[None]:
        try:
            with self._changed:
                self._paused = True
                self._changed.wait_for(lambda: not self._inserting)
            yield
        finally:
            with self._changed:
                self._paused = False
                self._changed.notify_all()

    def _freeze(self) -> Snapshot:
        """Freeze all tables with inserts paused, so that no row in the snapshot refers to a missing one."""
        freeze = f"FREEZE WITH NAME '{self._database}' SETTINGS alter_partition_verbose_result = 1"
        with self._inserts_paused():
            frozen = {table.name: self.query(f"ALTER TABLE {table.name} {freeze}") for table in TABLES}
        root = (self._directory / "clickhouse").resolve()
        parts = {
            table: [str("clickhouse" / Path(row["part_backup_path"]).relative_to(root)) for row in rows]
            for table, rows in frozen.items()
        }
        return Snapshot(FORMAT, parts)

    def _watch(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            for request in self._directory.glob(f"{self._database}.snapshot-*.asked"):
                try:
                    self._answer(request)
                except OSError as error:
                    log.error("Cannot answer `spanloop backup`: %s", error)

    def _answer(self, request: Path) -> None:
        draft = request.rename(request.with_suffix(".taken"))
        _remove_frozen_parts(self._directory, self._database)
        try:
            draft.write_text(json.dumps(asdict(self._freeze())))
        except StoreError as error:
            draft.write_text(json.dumps({"error": str(error)}))
        draft.rename(request.with_suffix(".answered"))


@contextmanager
def snapshot(directory: Path, database: str) -> Iterator[Snapshot]:
    """Yield a snapshot taken by the store's owner, in any process, and remove it afterwards. One caller at a time."""
    request = directory / f"{database}.snapshot-{uuid.uuid4().hex}.asked"
    answer = request.with_suffix(".answered")
    deadline = time.monotonic() + ANSWER_SECONDS
    _remove_requests(directory, database)
    try:
        request.touch()
        while not answer.exists():
            if time.monotonic() > deadline:
                raise StoreError(f"the process that owns {directory} took no snapshot in {ANSWER_SECONDS} seconds")
            time.sleep(POLL_SECONDS / 10)
        reply = json.loads(answer.read_text())
        if "error" in reply:
            raise StoreError(f"cannot take a snapshot of {directory}: {reply['error']}")
        yield Snapshot(**reply)
    finally:
        _remove_requests(directory, database)
        _remove_frozen_parts(directory, database)


def _remove_requests(directory: Path, database: str) -> None:
    for path in directory.glob(f"{database}.snapshot-*"):
        path.unlink(missing_ok=True)


def _remove_frozen_parts(directory: Path, database: str) -> None:
    shutil.rmtree(directory / "clickhouse" / "shadow" / database, ignore_errors=True)
