"""A dataset's log of changes, and the case that a set of changes comes to.

Rules and people each write their own rows, and a case is put together when it is read. So no writer has to know what
another is doing at that moment.
"""

from __future__ import annotations

import json
import re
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
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_evals._cases import Case, case_line

DATASET_NAME = r"^\w[\w.-]{0,99}$"
MAX_ID_LENGTH = 200
IN_DATASET = "project = {project:String} AND dataset = {dataset:String}"

EDITED = "edited"  # the author of a case that a person wrote, imported, edited or removed: it overrides all others
PICKED = "picked"  # the author of a trace that a person added as it was: rules may still add their failures


class NotFound(LookupError):
    """There is no such dataset, version or case."""


@dataclass(frozen=True, slots=True)
class Change:
    case_id: str
    author: str  # EDITED, PICKED or "rule:NAME"
    action: Literal["put", "withdraw", "veto"]
    rank: int  # of an author's changes to a case, the highest counts
    body: str = ""
    replaces: str = ""  # the digest of the case that a person's change took the place of
    writer: str = ""
    position: int = 0
    written_ns: int = 0
    purged: bool = False


def read_changes(store: Store, project: str, dataset: str, where: str, **parameters: Any) -> dict[str, list[Change]]:
    """The changes that meet a condition, by case, in order of id."""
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


def changes_to(store: Store, project: str, dataset: str, case_ids: Iterable[str]) -> dict[str, list[Change]]:
    found: dict[str, list[Change]] = {}
    for ids in batches(case_ids):
        found |= read_changes(store, project, dataset, "case_id IN {ids:Array(String)}", ids=ids)
    return found


def standing(changes: Iterable[Change]) -> dict[str, Change]:
    """Each author's last word on a case."""
    ordered = sorted(changes, key=lambda one: (one.author, one.rank, one.written_ns, one.writer, one.position))
    return {change.author: change for change in ordered}


def parts_of(changes: Iterable[Change]) -> list[Change]:
    """The changes whose bodies make up the case; none where it is not in the dataset."""
    last = standing(changes)
    if EDITED in last:
        last = {EDITED: last[EDITED]}
    elif PICKED not in last and any(change.action == "veto" for change in last.values()):
        return []
    return [change for change in last.values() if change.action == "put"]


def case_of(changes: Iterable[Change]) -> Case | None:
    parts = parts_of(changes)
    if not parts or any(part.purged for part in parts):
        return None
    return merge_cases([Case.model_validate(json.loads(part.body)) for part in parts])


def merge_cases(cases: Sequence[Case]) -> Case:
    """Several cases of one trace as one, with all their failures."""

    def fullness(case: Case) -> tuple[int, int, bool]:
        of_span = case.source is not None and any(failure.span_kind for failure in case.source.failures)
        return len(case.turns), len(case.recorded_tools), not of_span

    fullest = max(cases, key=fullness)
    if len(cases) == 1 or fullest.source is None:
        return fullest
    failures = dict.fromkeys(failure for case in cases if case.source for failure in case.source.failures)
    return fullest.model_copy(update={"source": fullest.source.model_copy(update={"failures": list(failures)})})


def outcome_of(case: Case) -> Literal["pass", "fail"] | None:
    """How the case went in production; None for one that came from no trace."""
    if case.source and (case.source.failures or case.source.error):
        return "fail"
    return "pass" if case.source and case.source.trace_id else None


def label(kind: str, value: str) -> str:
    return f"{kind}:{value.casefold()}"


def contents(case: Case, trace_ids: Iterable[str] = (), user_ids: Iterable[str | None] = ()) -> Row:
    """The columns that hold a case, and find it by its labels and by whose data it holds."""
    if len(case.id) > MAX_ID_LENGTH:
        raise ValueError(f"the id {case.id[:40]!r}... is longer than {MAX_ID_LENGTH} characters")
    labels: dict[str, list[str]] = {
        "tag": case.tags,
        "difficulty": [case.difficulty or ""],
        "category": case.categories,
        "outcome": [outcome_of(case) or ""],
    }
    return {
        "body": case_line(case),
        "labels": [label(kind, value) for kind, values in labels.items() for value in values if value],
        "trace_ids": sorted(filter(None, {*trace_ids, case.source.trace_id if case.source else None})),
        "user_ids": sorted(filter(None, {*user_ids, case.context.user_id})),
    }


@dataclass(slots=True)
class _Writer:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    position: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_WRITERS: WeakKeyDictionary[Store, dict[tuple[str, str], _Writer]] = WeakKeyDictionary()


@contextmanager
def appending(store: Store, project: str, dataset: str) -> Iterator[list[Row]]:
    """A list for rows, at most one for each case and author, which are stored together or not at all."""
    if not re.fullmatch(DATASET_NAME, dataset):
        raise ValueError(f"a dataset's name is up to 100 letters, digits, '_', '.' and '-', unlike {dataset!r:.120}")
    writer = _WRITERS.setdefault(store, {}).setdefault((project, dataset), _Writer())
    with writer.lock:
        rows: list[Row] = []
        yield rows
        writer.position += len(rows)
        stamp = {"writer": writer.id, "position": writer.position, "written_ns": time.time_ns()}
        try:
            store.insert("dataset_changes", [{"project": project, "dataset": dataset, **stamp, **row} for row in rows])
        except BaseException:
            # The insert may yet land, or never: nothing more can be numbered after it.
            writer.id, writer.position = _Writer().id, 0
            raise
