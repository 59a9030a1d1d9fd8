"""A dataset's log of changes. The package services.datasets explains the design."""

from __future__ import annotations

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakKeyDictionary

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store

IN_DATASET = "project = {project:String} AND dataset = {dataset:String}"

# A change with this label, followed by field names and commas, sets only those fields of the case. Its body is whole
# all the same, so a release that does not know the label reads the same case unless two people edited it at once.
EDIT_LABEL = "edit:"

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


@dataclass(frozen=True, slots=True)
class Change:
    """A stored change, with the writer's stamp."""

    case_id: str
    author: str
    action: Action
    rank: int
    body: str = ""
    replaces: str = ""
    writer: str = ""
    position: int = 0
    written_ns: int = 0
    purged: bool = False
    labels: Sequence[str] = ()

    @property
    def edited_fields(self) -> list[str] | None:
        """Return the only fields that this change sets, or None if it sets or removes the whole case."""
        names = next((label.removeprefix(EDIT_LABEL) for label in self.labels if label.startswith(EDIT_LABEL)), None)
        return None if names is None else [name for name in names.split(",") if name]


ChangesByCase = dict[str, list[Change]]


def read_changes(store: Store, project: str, dataset: str, where: str, **parameters: Any) -> ChangesByCase:
    """Return the changes that meet an SQL condition, in order of case id."""
    rows = store.query(
        f"SELECT {', '.join(Change.__slots__)} FROM dataset_changes PREWHERE {IN_DATASET} AND {where}",
        project=project,
        dataset=dataset,
        **parameters,
    )
    found = defaultdict(list)
    for row in rows:
        found[row["case_id"]].append(Change(**row))
    return dict(sorted(found.items()))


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
            f"ALTER TABLE {store.location.physical('dataset_changes')} UPDATE body = '', replaces = '', trace_ids = [],"
            f" user_ids = [], labels = arrayFilter(label -> startsWith(label, '{EDIT_LABEL}'), labels), purged = true"
            f" WHERE {IN_DATASET} AND case_id IN {{ids:Array(String)}}",
            project=project,
            dataset=dataset,
            ids=ids,
        )


@dataclass(slots=True)
class _Writer:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    position: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_WRITERS: WeakKeyDictionary[Store, dict[tuple[str, str], _Writer]] = WeakKeyDictionary()


@contextmanager
def appending(store: Store, project: str, dataset: str) -> Iterator[list[NewChange]]:
    """Yield a list to fill, and then store its changes in one insert. Give at most one for each case and author."""
    writer = _WRITERS.setdefault(store, {}).setdefault((project, dataset), _Writer())
    with writer.lock:
        new: list[NewChange] = []
        yield new
        writer.position += len(new)
        stamp = {"writer": writer.id, "position": writer.position, "written_ns": time.time_ns()}
        rows = [{"project": project, "dataset": dataset, **stamp, **vars(change)} for change in new]
        try:
            store.insert("dataset_changes", rows)
        except BaseException:
            # The insert may yet land, or never, so nothing can be numbered after it. Go on as a new writer.
            writer.id, writer.position = _Writer().id, 0
            raise
