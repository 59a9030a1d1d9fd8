"""People's labels. Each author's latest label for a target and a rule is the one that counts."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_evals._calibration import Label, LabelKey

Position = tuple[int, str]  # a label's time and trace id

_KEY = "trace_id, rule, span_id, session_id, author"
_EMPTY_IS_NULL = ("span_id", "session_id", "author", "note", "by_key")


class StoredLabel(Label):
    at_ns: int
    by_key: str | None = Field(None, description="The name and id of the API key that it was given with")


class LabelCounts(NamedTuple):
    labels: int  # with those that have only a note
    passed: int
    failed: int


def put_labels(store: Store, project: str, labels: Sequence[Label], by_key: str = "") -> None:
    """Store the labels in one insert. Where two have the same key, the later in the list wins."""
    now = time.time_ns()
    store.insert(
        "labels", [_row(project, label, now + n, False) | {"by_key": by_key} for n, label in enumerate(labels)]
    )


def remove_label(store: Store, project: str, key: LabelKey) -> None:
    store.insert("labels", [_row(project, key, time.time_ns(), removed=True)])


def list_labels(
    store: Store,
    project: str,
    limit: int,
    after: Position | None = None,
    *,
    rule: str | None = None,
    trace_id: str | None = None,
    author: str | None = None,
) -> list[StoredLabel]:
    """Return the current labels, newest first."""
    given = {"rule": rule, "trace_id": trace_id, "author": author}
    where = "".join(f" AND {name} = {{{name}:String}}" for name, value in given.items() if value is not None)
    before_ns, before_id = after or (2**63, "")
    rows = store.query(
        f"{current_labels(where)} AND (at_ns, toString(trace_id)) < ({{before_ns:UInt64}}, {{before_id:String}})"
        " ORDER BY at_ns DESC, trace_id DESC LIMIT {limit:UInt32}",
        project=project,
        before_ns=before_ns,
        before_id=before_id,
        limit=limit,
        **given,
    )
    return [_label(row) for row in rows]


def labels_of(store: Store, project: str, trace_ids: Sequence[str]) -> dict[str, list[StoredLabel]]:
    """Return the current labels of those traces that have any, oldest first."""
    found: dict[str, list[StoredLabel]] = {}
    for ids in batches(trace_ids):
        sql = current_labels(" AND trace_id IN {ids:Array(String)}") + " ORDER BY at_ns"
        for row in store.query(sql, project=project, ids=ids):
            found.setdefault(row["trace_id"], []).append(_label(row))
    return found


def count_labels(store: Store, project: str, rule: str) -> LabelCounts:
    """Count the current labels on one criterion."""
    (row,) = store.query(
        "SELECT count() AS labels, countIf(verdict = 1) AS passed, countIf(verdict = 0) AS failed"
        f" FROM (SELECT passed AS verdict FROM ({current_labels(' AND rule = {rule:String}')}))",
        project=project,
        rule=rule,
    )
    return LabelCounts(**row)


def last_change_ns(store: Store, project: str, rule: str) -> int:
    """Return when a label on one criterion was last given, changed or withdrawn."""
    sql = "SELECT max(at_ns) AS ns FROM labels WHERE project = {project:String} AND rule = {rule:String}"
    return int(store.query(sql, project=project, rule=rule)[0]["ns"])


def unknown_traces(store: Store, project: str, trace_ids: Sequence[str]) -> list[str]:
    """Return those of the traces that are not stored."""
    sql = "SELECT DISTINCT trace_id FROM spans WHERE project = {project:String} AND trace_id IN {ids:Array(String)}"
    known = {row["trace_id"] for ids in batches(trace_ids) for row in store.query(sql, project=project, ids=ids)}
    return sorted(set(trace_ids) - known)


def current_labels(where: str) -> str:
    """Return a query for the labels that count. `where` is empty, or more conditions that start with AND."""
    return (
        f"SELECT * EXCEPT (project, removed) FROM (SELECT * FROM labels WHERE project = {{project:String}}{where}"
        f" ORDER BY at_ns DESC LIMIT 1 BY {_KEY}) WHERE NOT removed"
    )


def _row(project: str, label: LabelKey, at_ns: int, removed: bool) -> Row:
    return {**label.model_dump(exclude_none=True), "project": project, "at_ns": at_ns, "removed": removed}


def _label(row: Row) -> StoredLabel:
    return StoredLabel.model_validate(row | {name: row[name] or None for name in _EMPTY_IS_NULL})
