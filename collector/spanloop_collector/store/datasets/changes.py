"""A dataset's log of changes. The package services.datasets explains the design."""

from __future__ import annotations

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

import orjson

from spanloop_collector.store import Damaged, StoreError
from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.pieces import OF_DATASETS, Pieces, add_pieces
from spanloop_evals._data import LONG_BYTES

IN_DATASET = "project = {project:String} AND dataset = {dataset:String}"

# A change with this label, followed by field names and commas, sets only those fields of the case. Its body is whole
# all the same, so a release that does not know the label reads the same case unless two people edited it at once.
EDIT_LABEL = "edit:"

_HELD_BYTES = 16 * 2**20  # of long cases that wait to be stored

Action = Literal["put", "withdraw", "veto"]


@dataclass(frozen=True)
class NewChange:
    """What one author wants of one case."""

    case_id: str
    author: str
    action: Action
    rank: int = 0  # orders one author's changes to a case
    body: str = ""  # the case as a line of JSON, if the action is "put"
    replaces: str = ""  # the digest of the case that a person's change took the place of
    labels: Sequence[str] = ()  # each is KIND:VALUE
    trace_ids: Sequence[str] = ()  # the traces and the users whose data the body holds
    user_ids: Sequence[str] = ()
    pieces: Sequence[str] = ()  # the hashes that take the place of a long body as it is stored


@dataclass(frozen=True, slots=True)
class Change:
    """A stored change, with the writer's stamp."""

    case_id: str
    author: str
    action: Action
    rank: int
    text: str | Callable[[], str] = ""  # a long body is read only when it is asked for
    replaces: str = ""
    writer: str = ""
    position: int = 0
    written_ns: int = 0
    purged: bool = False
    labels: Sequence[str] = ()

    @property
    def body(self) -> str:
        return self.text if isinstance(self.text, str) else self.text()

    @property
    def edited_fields(self) -> list[str] | None:
        """Return the only fields that this change sets, or None if it sets or removes the whole case."""
        names = next((label.removeprefix(EDIT_LABEL) for label in self.labels if label.startswith(EDIT_LABEL)), None)
        return None if names is None else [name for name in names.split(",") if name]


ChangesByCase = dict[str, list[Change]]


def read_changes(
    store: Store, project: str, dataset: str, where: str, bodies: bool = True, **parameters: Any
) -> ChangesByCase:
    """Return the changes that meet an SQL condition, in order of case id."""
    columns = "case_id, author, action, rank, writer, position, written_ns, purged"
    columns += ", body AS text, pieces, replaces, labels" if bodies else ""
    sql = f"SELECT {columns} FROM dataset_changes PREWHERE {IN_DATASET} AND {where}"
    found = defaultdict(list)
    for row in store.query(sql, project=project, dataset=dataset, **parameters):
        if hashes := row.pop("pieces", None):
            row["text"] = partial(_long_body, store, project, dataset, "".join(hashes))
        found[row["case_id"]].append(Change(**row))
    return dict(sorted(found.items()))


def _long_body(store: Store, project: str, dataset: str, hashes: str) -> str:
    keys = [(dataset, hashes[at : at + 32]) for at in range(0, len(hashes), 32)]
    texts = OF_DATASETS.read(store, project, keys)
    if not texts.keys() >= set(keys):
        raise Damaged(f"a case of the dataset {dataset} has lost part of its text")
    return "".join(texts[key] for key in keys)


def changes_to(store: Store, project: str, dataset: str, case_ids: Iterable[str]) -> ChangesByCase:
    """Return every change to these cases."""
    found: ChangesByCase = {}
    for ids in batches(case_ids):
        found |= read_changes(store, project, dataset, "case_id IN {ids:Array(String)}", ids=ids)
    return found


def changes_to_purged(store: Store, project: str, dataset: str) -> ChangesByCase:
    """Return every change to the cases that a deletion has erased."""
    where = f"case_id IN (SELECT case_id FROM dataset_changes WHERE {IN_DATASET} AND purged)"
    return read_changes(store, project, dataset, where)


def erase_changes(store: Store, project: str, dataset: str, case_ids: Iterable[str]) -> None:
    """Blank every change to these cases. The rows stay, because positions count them."""
    for ids in batches(case_ids):
        store.command(
            f"ALTER TABLE {store.location.physical('dataset_changes')} UPDATE body = '', pieces = [], replaces = '',"
            f" trace_ids = [], user_ids = [], labels = arrayFilter(label -> startsWith(label, '{EDIT_LABEL}'), labels),"
            f" purged = true WHERE {IN_DATASET} AND case_id IN {{ids:Array(String)}}",
            project=project,
            dataset=dataset,
            ids=ids,
        )
    with _writer(store, project, dataset).lock:
        _delete_unused_pieces(store, project, dataset)


def _delete_unused_pieces(store: Store, project: str, dataset: str) -> None:
    used = f"SELECT arrayJoin(pieces) FROM dataset_changes WHERE {IN_DATASET}"
    sql = f"SELECT DISTINCT hash FROM case_contents WHERE {IN_DATASET} AND toString(hash) NOT IN ({used})"
    for hashes in batches(row["hash"] for row in store.query(sql, project=project, dataset=dataset)):
        where = f"{IN_DATASET} AND hash IN {{hashes:Array(String)}}"
        store.delete("case_contents", where, project=project, dataset=dataset, hashes=hashes)


@dataclass(slots=True)
class _Writer:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    position: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_WRITERS: WeakKeyDictionary[Store, dict[tuple[str, str], _Writer]] = WeakKeyDictionary()


def _writer(store: Store, project: str, dataset: str) -> _Writer:
    return _WRITERS.setdefault(store, {}).setdefault((project, dataset), _Writer())


class NewChanges:
    """The changes of one insert. A session's cases repeat its earlier turns, so a long case is stored as pieces."""

    def __init__(self, store: Store, project: str, dataset: str) -> None:
        self._store, self._project, self._dataset = store, project, dataset
        self.changes: list[NewChange] = []
        self._pieces: Pieces = {}
        self._piece_bytes = 0
        self.has_stored_pieces = False

    def __len__(self) -> int:
        return len(self.changes)

    def append(self, change: NewChange) -> None:
        if len(change.body) >= LONG_BYTES:
            self._piece_bytes += len(change.body)
            change = replace(change, body="", pieces=add_pieces(change.body.encode(), self._pieces))
            if self._piece_bytes > _HELD_BYTES:
                self.store_pieces()
        self.changes.append(change)

    def store_pieces(self) -> None:
        self.has_stored_pieces |= bool(self._pieces)
        OF_DATASETS.write(self._store, self._project, {self._dataset: self._pieces})
        self._pieces, self._piece_bytes = {}, 0


@contextmanager
def appending(store: Store, project: str, dataset: str) -> Iterator[NewChanges]:
    """Yield a list to fill, and then store its changes in one insert. Give at most one for each case and author."""
    writer, new = _writer(store, project, dataset), NewChanges(store, project, dataset)
    with writer.lock:
        try:
            yield new
            new.store_pieces()
        except Exception:
            if new.has_stored_pieces:  # no case leads to them, so a deletion would not find them
                with suppress(StoreError):
                    _delete_unused_pieces(store, project, dataset)
            raise
        if not new:
            return
        writer.position += len(new)
        stamp = {"project": project, "dataset": dataset, "writer": writer.id, "position": writer.position}
        stamp["written_ns"] = time.time_ns()
        try:
            store.insert_encoded("dataset_changes", (orjson.dumps(stamp | vars(each)) + b"\n" for each in new.changes))
        except BaseException:
            # The insert may yet land, or never, so nothing can be numbered after it. Go on as a new writer.
            writer.id, writer.position = _Writer().id, 0
            raise


def labelled_cases(store: Store, project: str, dataset: str, author: str, prefix: str) -> dict[str, set[str]]:
    """Return the ids of the cases that an author now holds in a dataset, by each of their labels that begins so."""
    rows = store.query(
        """
        SELECT case_id, argMax(labels, (rank, written_ns, position)) AS latest FROM dataset_changes
        WHERE project = {project:String} AND dataset = {dataset:String} AND author = {author:String}
        GROUP BY case_id""",
        project=project,
        dataset=dataset,
        author=author,
    )
    found: dict[str, set[str]] = {}
    for row in rows:
        for label in row["latest"]:
            if label.startswith(prefix):
                found.setdefault(label.removeprefix(prefix), set()).add(row["case_id"])
    return found
