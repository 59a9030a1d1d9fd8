"""Backup and restore of an embedded store, as a zip of its parts (TABLE/PART/FILE) with a manifest."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from spanloop_collector.settings import DEFAULT_DATABASE
from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.location import Embedded, InUse, take_lock
from spanloop_collector.store.engine.schema.formats import FORMAT, TABLES, TABLES_OF_ANY_FORMAT
from spanloop_collector.store.engine.snapshots import Snapshot, snapshot
from spanloop_collector.store.migrations import migrate
from spanloop_collector.store.opening import open_store, require_store, restore_marker

BACKUP_FORMAT = 1
MANIFEST = "spanloop-backup.json"

_PART_NAME = re.compile(r"[\w-]+")


class Manifest(BaseModel):
    format: int
    store_format: int
    taken_ns: int
    parts: dict[str, list[str]]  # by table


def back_up(data: Path, file: Path, database: str = DEFAULT_DATABASE) -> None:
    """Write a snapshot of every project to `file`, which appears only when complete. A collector may be running."""
    require_store(data, database)
    if file.exists():
        raise StoreError(f"{file} exists; name a new file")
    with ExitStack() as stack:
        try:
            stack.enter_context(take_lock(data / f"{database}.backup.lock"))
        except InUse:
            raise StoreError(f"another backup of {data} is running") from None
        with suppress(InUse):  # then its owner takes the snapshot
            stack.enter_context(closing(open_store(data, database=database)))
        try:
            with _atomic_write(file) as output, snapshot(data, database) as frozen:
                _write(output, data, frozen)
        except OSError as error:
            raise StoreError(f"cannot back up to {file}: {error}") from None


@contextmanager
def _atomic_write(file: Path) -> Iterator[IO[bytes]]:
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")  # readable by its owner alone
    try:
        with os.fdopen(descriptor, "wb") as output:
            yield output
            output.flush()
            os.fsync(descriptor)
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)


def _write(output: IO[bytes], data: Path, frozen: Snapshot) -> None:
    names = {table: [Path(part).name for part in parts] for table, parts in frozen.parts.items()}
    manifest = Manifest(format=BACKUP_FORMAT, store_format=frozen.format, taken_ns=time.time_ns(), parts=names)
    with zipfile.ZipFile(output, "w", strict_timestamps=False) as archive:  # parts are compressed already
        archive.writestr(MANIFEST, manifest.model_dump_json())
        for table, parts in frozen.parts.items():
            for part in (data / part for part in parts):
                for path in part.iterdir():
                    archive.write(path, f"{table}/{part.name}/{path.name}")


def restore(file: Path, data: Path, database: str = DEFAULT_DATABASE) -> dict[str, int]:
    """Restore into an empty store, and return each table's row count. An interrupted restore must be run again."""
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _manifest(archive, file)
            with closing(Store(Embedded(data, database))) as store:
                marker = restore_marker(data, database)
                if not marker.exists():
                    _require_empty(store, data)
                marker.touch()
                _load(store, archive, manifest)
                marker.unlink()
                return {table.name: _rows(store, table.name) for table in TABLES}
    except zipfile.BadZipFile as error:
        raise StoreError(f"{file} is damaged, or is not a spanloop backup: {error}") from None
    except OSError as error:
        raise StoreError(f"cannot restore {file}: {error}") from None


def _manifest(archive: zipfile.ZipFile, file: Path) -> Manifest:
    try:
        written = json.loads(archive.read(MANIFEST))
        if written["format"] > BACKUP_FORMAT or written["store_format"] > FORMAT:
            raise StoreError(f"{file} was written by a later release: upgrade spanloop")
        manifest = Manifest.model_validate(written)
    except (KeyError, TypeError, ValueError):
        raise StoreError(f"{file} is not a spanloop backup") from None
    known = {table.name for table in TABLES_OF_ANY_FORMAT}
    for table, parts in manifest.parts.items():
        if table not in known or not all(map(_PART_NAME.fullmatch, parts)):
            raise StoreError(f"{file} holds a table or part that this release does not know, in {table!r}")
    return manifest


def _tables(store: Store) -> list[str]:
    return [row["name"] for row in store.query("SHOW TABLES")]


def _rows(store: Store, table: str) -> int:
    return int(store.query(f"SELECT count() AS found FROM {table}")[0]["found"])


def _require_empty(store: Store, data: Path) -> None:
    present = _tables(store)
    if any(table.name in present and _rows(store, table.name) for table in TABLES):
        raise StoreError(f"{data} already holds data; restore into a new directory with --data")


def _load(store: Store, archive: zipfile.ZipFile, manifest: Manifest) -> None:
    for table in _tables(store):
        store.command(f"DROP TABLE `{table}` SYNC SETTINGS max_table_size_to_drop = 0")
    migrate(store, manifest.store_format)
    for table, parts in manifest.parts.items():
        directory = store.query(
            "SELECT data_paths[1] AS directory FROM system.tables"
            " WHERE database = currentDatabase() AND name = {table:String}",
            table=table,
        )[0]["directory"]
        for part in parts:
            _unpack(archive, f"{table}/{part}", Path(directory) / "detached" / part)
            store.command(f"ALTER TABLE {table} ATTACH PART '{part}'")
    migrate(store)
    os.sync()


def _unpack(archive: zipfile.ZipFile, folder: str, part: Path) -> None:
    """Extract one part from the archive. Reading each file checks its CRC."""
    members = list(zipfile.Path(archive, f"{folder}/").iterdir())
    if not members:
        raise zipfile.BadZipFile(f"it lacks {folder}")
    part.mkdir(parents=True)
    for member in members:
        with member.open("rb") as packed, (part / member.name).open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
