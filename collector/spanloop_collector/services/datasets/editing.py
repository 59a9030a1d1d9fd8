"""The changes that people make to a dataset: adding traces, and importing, editing and removing cases."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from spanloop_collector.services.datasets.reading import get_case
from spanloop_collector.services.datasets.resolving import (
    ADDED,
    EDITED,
    case_of,
    change_for,
    effective_changes,
    latest_by_author,
)
from spanloop_collector.services.datasets.versions import latest_version
from spanloop_collector.services.errors import Conflict, Invalid, NotFound, as_invalid
from spanloop_collector.services.trace_cases import TraceCase, cases_of_traces
from spanloop_collector.store.datasets.changes import EDIT_LABEL, Change, NewChange, NewChanges, appending, changes_to
from spanloop_collector.store.datasets.versions import Version
from spanloop_collector.store.engine.batches import in_portions
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.review.labels import unknown_traces
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_collector.store.traces.listing import find_trace_ids
from spanloop_evals._cases import Case, case_line, diff_cases, distinct_cases, line_digest, parse_case
from spanloop_evals._render import counted

DATASET_NAME = r"^\w[\w.-]{0,99}$"
MAX_TRACES_AT_ONCE = 10_000

_PORTION_BYTES, _PORTION_CASES = 16 * 2**20, 2000


@dataclass(frozen=True, slots=True)
class CaseCounts:
    """What adding cases did, and the version that it left."""

    version: Version
    added: int = 0
    updated: int = 0
    skipped: int = 0  # already there, or among `kept`
    kept: list[str] = field(default_factory=list)  # cases that stay as a person left them, changed or removed

    @property
    def summary(self) -> str:
        updated = f" Updated {self.updated:,}." if self.updated else ""
        held = f" It already had {self.skipped - len(self.kept):,}." if self.skipped > len(self.kept) else ""
        kept = f" {len(self.kept):,} stay as a person changed or removed them." if self.kept else ""
        return f"Added {counted(self.added, 'case')}.{updated}{held}{kept}"


def create_dataset(store: Store, project: str, dataset: str) -> Version:
    """Return the dataset's latest version, after making an empty dataset if there is none."""
    with changing(store, project, dataset):
        return latest_version(store, project, dataset, create=True)


def add_traces(store: Store, project: str, dataset: str, trace_ids: Sequence[str], base_url: str) -> CaseCounts:
    """Add the named traces as cases, even those that a person removed. An unknown trace stops them all."""
    if missing := unknown_traces(store, project, trace_ids):
        raise NotFound(f"there is no trace {missing[0]}")
    return add_trace_cases(store, project, dataset, cases_of_traces(store, project, trace_ids, base_url), restore=True)


def add_matches(store: Store, project: str, dataset: str, where: TraceFilter, limit: int, base_url: str) -> CaseCounts:
    """Add the newest traces that match as cases. They are production's, unless the filter names another origin."""
    where = where.model_copy(update={"origin": where.origin or "production"})
    trace_ids = find_trace_ids(store, project, where, limit)
    return add_trace_cases(store, project, dataset, cases_of_traces(store, project, trace_ids, base_url))


def add_trace_cases(
    store: Store, project: str, dataset: str, trace_cases: Iterable[TraceCase], restore: bool = False
) -> CaseCounts:
    """Add the cases that the dataset lacks. One that a person removed comes back only with `restore`."""
    made = (change_for(one.case, ADDED, 0, one.trace_ids, one.user_ids) for one in trace_cases)
    given, kept = set(), []
    with changing(store, project, dataset) as new:
        for change, changes in _with_earlier(store, project, dataset, made):
            is_repeat = change.case_id in given
            given.add(change.case_id)
            if is_repeat or effective_changes(changes):
                continue
            if EDITED not in latest_by_author(changes):
                new.append(change)
            elif restore:
                new.append(_edit(change, changes))
            else:
                kept.append(change.case_id)
    return CaseCounts(latest_version(store, project, dataset, create=True), len(new), 0, len(given) - len(new), kept)


def parse_cases(items: Iterable[Any]) -> Iterator[Case]:
    """Yield cases with distinct ids from their JSON. A refusal names the first bad one by its place."""

    def placed() -> Iterator[tuple[str, Case]]:
        for number, data in enumerate(items):
            with as_invalid(f"cases.{number}: "):
                case = parse_case(data)
            yield f"cases.{number}", case

    with as_invalid():
        yield from distinct_cases(placed())


def put_cases(store: Store, project: str, dataset: str, cases: Iterable[Case], overwrite: bool = False) -> CaseCounts:
    """Add cases with distinct ids, or update those that the dataset has: all of them or none.

    Unless `overwrite`, a copy of a case from before a person changed or removed it does not undo their work.
    """
    given, added, kept = 0, 0, []
    with changing(store, project, dataset) as new:
        for change, changes in _with_earlier(store, project, dataset, (change_for(case, EDITED) for case in cases)):
            given, current = given + 1, case_of(changes)
            if current and case_line(current) == change.body:
                continue
            was_edited = EDITED in latest_by_author(changes)
            if not overwrite and was_edited and (current is None or _is_old(change.body, changes)):
                kept.append(change.case_id)
            else:
                new.append(_edit(change, changes, parse_case(json.loads(change.body)) if current else None))
                added += current is None
    stored = len(new)
    del new  # the version is worked out from the store, and there may be many changes
    return CaseCounts(latest_version(store, project, dataset, create=True), added, stored - added, given - stored, kept)


def _with_earlier(
    store: Store, project: str, dataset: str, changes: Iterable[NewChange]
) -> Iterator[tuple[NewChange, list[Change]]]:
    """Yield each new change with the stored ones to its case, reading a bounded portion at a time."""
    for portion in in_portions(changes, lambda change: len(change.body), _PORTION_BYTES, _PORTION_CASES):
        known = changes_to(store, project, dataset, (change.case_id for change in portion))
        yield from ((change, known.get(change.case_id, [])) for change in portion)


def _is_old(line: str, changes: Sequence[Change]) -> bool:
    """Tell whether the case has had this content before."""
    digest = f"{line_digest(line):x}"
    return any(change.body == line or change.replaces == digest for change in changes)


def edit_case(
    store: Store, project: str, dataset: str, id: str, fields: Mapping[str, Any], seen_hash: str | None = None
) -> Version:
    """Replace the given fields, such as `expected`. From then on no rule changes the case.

    `seen_hash` is the content hash of the case as the person saw it. The edit is refused if that has changed.
    """
    if fields.get("id", id) != id:
        raise Invalid("a case's id cannot change")
    with changing(store, project, dataset) as new:
        changes = changes_to(store, project, dataset, [id]).get(id, [])
        if (current := case_of(changes)) is None:
            raise NotFound(f"the dataset {dataset!r} has no case {id!r}" + ("; it has been removed" if changes else ""))
        if seen_hash not in (None, current.content_hash):
            raise Conflict("this case changed while you were editing it; save again to replace what it expects now")
        with as_invalid():
            edited = parse_case({**current.to_json(), **fields})
        new.append(_edit(change_for(edited, EDITED), changes, edited))
    return latest_version(store, project, dataset)


def remove_case(store: Store, project: str, dataset: str, id: str) -> Version:
    """Remove one case as `remove_cases` does, and refuse an id that the latest version lacks."""
    get_case(store, project, latest_version(store, project, dataset), id)
    return remove_cases(store, project, dataset, [id])


def remove_cases(store: Store, project: str, dataset: str, ids: Iterable[str]) -> Version:
    """Take cases out of the next version, and keep rules from adding them again. Unknown ids are ignored."""
    with changing(store, project, dataset) as new:
        for id, changes in changes_to(store, project, dataset, ids).items():
            if effective_changes(changes) or EDITED not in latest_by_author(changes):
                new.append(_edit(NewChange(id, EDITED, "withdraw"), changes))
    return latest_version(store, project, dataset)


def _edit(change: NewChange, earlier: Sequence[Change], case: Case | None = None) -> NewChange:
    """Return the change as a person's, which follows the earlier ones. `case` is the content of an update.

    An update names the fields that differ, so that another person's edit of the others holds too.
    """
    # It must outrank the edit that it follows, even if that came from a collector whose clock is ahead.
    rank = max([time.time_ns(), *(one.rank + 1 for one in earlier if one.author == EDITED)])
    change = replace(change, author=EDITED, rank=rank)
    if replaced := case_of(earlier):
        change = replace(change, replaces=f"{line_digest(case_line(replaced)):x}")
        if case:
            fields = diff_cases([replaced], [case]).changed.get(case.id, [])
            change = replace(change, labels=[*change.labels, EDIT_LABEL + ",".join(fields)])
    return change


def changing(store: Store, project: str, dataset: str) -> AbstractContextManager[NewChanges]:
    """Check the dataset's name, and start `appending` to it."""
    if not re.fullmatch(DATASET_NAME, dataset):
        raise Invalid(f"a dataset's name is up to 100 letters, digits, '_', '.' and '-', unlike {dataset!r:.120}")
    return appending(store, project, dataset)
