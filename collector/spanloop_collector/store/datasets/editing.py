"""Changing a dataset: a rule's results, traces that a person picked, and cases that a person wrote."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spanloop_collector.store.datasets.changes import (
    EDITED,
    PICKED,
    Change,
    NotFound,
    appending,
    case_of,
    changes_to,
    contents,
    merge_cases,
    parts_of,
    standing,
)
from spanloop_collector.store.datasets.versions import Version, latest_version
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_evals._cases import Case, case_id, case_line, line_digest, parse_case
from spanloop_evals._traces import Trace


@dataclass(frozen=True, slots=True)
class RulePart:
    """All that one rule now has to say about one trace."""

    rule: str
    trace_id: str
    rank: int  # a part supersedes those of lower rank, in whatever order they arrive
    cases: Sequence[Case] = ()  # one, or one for each span that was judged; none withdraws the rule's part
    earlier: Sequence[Trace] = ()  # the turns before this trace that the cases hold
    veto: bool = False  # the rule keeps passing traces, and this one failed: no other rule may add it either


class Picked(NamedTuple):
    """The case of a trace, and whose data its earlier turns hold."""

    case: Case
    trace_ids: Sequence[str] = ()
    user_ids: Sequence[str | None] = ()


@dataclass(frozen=True, slots=True)
class Tally:
    version: Version
    added: int = 0
    updated: int = 0
    skipped: int = 0  # already there, or among `kept`
    kept: list[str] = field(default_factory=list)  # cases that stay as a person left them, changed or removed


def create_dataset(store: Store, project: str, dataset: str) -> Version:
    """Makes an empty one if there is none."""
    with appending(store, project, dataset):
        return latest_version(store, project, dataset, create=True)


def record_parts(store: Store, project: str, dataset: str, parts: Iterable[RulePart]) -> None:
    """Safe to repeat. A case that a person has edited or removed is left alone."""
    newest = {(case_id(p.trace_id), f"rule:{p.rule}"): p for p in sorted(parts, key=lambda part: part.rank)}
    with appending(store, project, dataset) as rows:
        known = changes_to(store, project, dataset, (id for id, _ in newest))
        for (id, author), part in newest.items():
            action = "veto" if part.veto else "put" if part.cases else "withdraw"
            row: Row = {"case_id": id, "author": author, "action": action, "rank": part.rank, "body": ""}
            if action == "put":
                turns = part.earlier
                row |= contents(merge_cases(part.cases), [t.trace_id for t in turns], [t.user_id for t in turns])
            last = standing(known.get(id, ()))
            if EDITED not in last and _is_news(row, last.get(author)):
                rows.append(row)
    if rows:
        latest_version(store, project, dataset, create=True, only=[row["case_id"] for row in rows])


def _is_news(row: Row, last: Change | None) -> bool:
    if last is None:
        return bool(row["action"] != "withdraw")
    differs = (row["action"], row["body"]) != (last.action, last.body)
    return bool(row["rank"] > last.rank or (row["rank"] == last.rank and differs))


def add_picked(store: Store, project: str, dataset: str, picked: Iterable[Picked], restore: bool = False) -> Tally:
    """Adds those that the dataset lacks. A case that a person removed comes back only with `restore`."""
    by_id = {one.case.id: contents(*one) for one in picked}
    kept = []
    with appending(store, project, dataset) as rows:
        known = changes_to(store, project, dataset, by_id)
        for id, held in by_id.items():
            changes = known.get(id, [])
            if parts_of(changes):
                continue
            if EDITED not in standing(changes):
                rows.append({"case_id": id, "author": PICKED, "action": "put", "rank": 0, **held})
            elif restore:
                rows.append(_by_hand(id, changes, held))
            else:
                kept.append(id)
    return Tally(latest_version(store, project, dataset, create=True), len(rows), 0, len(by_id) - len(rows), kept)


def put_cases(store: Store, project: str, dataset: str, cases: Sequence[Case], overwrite: bool = False) -> Tally:
    """Adds cases with distinct ids, or updates those that the dataset has, all or none.

    Unless `overwrite`, a copy of a case from before a person changed or removed it does not undo their work.
    """
    added, kept = 0, []
    with appending(store, project, dataset) as rows:
        known = changes_to(store, project, dataset, (case.id for case in cases))
        for case in cases:
            changes, held = known.get(case.id, []), contents(case)
            current = case_of(changes)
            if current and case_line(current) == held["body"]:
                continue
            if not overwrite and EDITED in standing(changes) and (current is None or _is_old(held["body"], changes)):
                kept.append(case.id)
            else:
                rows.append(_by_hand(case.id, changes, held))
                added += current is None
    version = latest_version(store, project, dataset, create=True)
    return Tally(version, added, len(rows) - added, len(cases) - len(rows), kept)


def _is_old(line: str, changes: Sequence[Change]) -> bool:
    digest = f"{line_digest(line):x}"
    return any(change.body == line or change.replaces == digest for change in changes)


def edit_case(store: Store, project: str, dataset: str, id: str, fields: Mapping[str, Any]) -> Version:
    """Replaces the given fields, such as `expected`. From then on no rule changes the case."""
    if fields.get("id", id) != id:
        raise ValueError("a case's id cannot change")
    with appending(store, project, dataset) as rows:
        changes = changes_to(store, project, dataset, [id]).get(id, [])
        if (current := case_of(changes)) is None:
            raise NotFound(f"the dataset {dataset!r} has no case {id!r}")
        rows.append(_by_hand(id, changes, contents(parse_case({**current.to_json(), **fields}))))
    return latest_version(store, project, dataset)


def remove_cases(store: Store, project: str, dataset: str, ids: Iterable[str]) -> Version:
    """Takes cases out of the next version, and keeps rules from adding them again. Unknown ids are ignored."""
    with appending(store, project, dataset) as rows:
        for id, changes in changes_to(store, project, dataset, ids).items():
            if parts_of(changes) or EDITED not in standing(changes):
                rows.append(_by_hand(id, changes, None))
    return latest_version(store, project, dataset)


def _by_hand(id: str, changes: Sequence[Change], held: Row | None) -> Row:
    # It must outrank the edit that it follows, even if that came from a collector whose clock is ahead.
    rank = max([time.time_ns(), *(change.rank + 1 for change in changes if change.author == EDITED)])
    replaced = case_of(changes)
    return {
        "case_id": id,
        "author": EDITED,
        "action": "put" if held else "withdraw",
        "rank": rank,
        "replaces": f"{line_digest(case_line(replaced)):x}" if replaced else "",
        **(held or {}),
    }
