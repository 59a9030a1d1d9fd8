"""The log of changes to root causes, the notes of labels, and each note's grouping and suggestion."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.review.labels import current_labels

Status = Literal["open", "resolved", "ignored"]

_NOTE_ID = "lower(hex(sipHash128((toString(trace_id), rule, span_id, session_id, author))))"


@dataclass(frozen=True, slots=True)
class Suggestion:
    name: str
    description: str
    severity: int
    model: str


@dataclass(slots=True)
class Note:
    """The note of a label that is not a pass. It keeps its id, and so its cause, when it is reworded."""

    note_id: str
    trace_id: str
    rule: str
    author: str  # empty if the label has none
    text: str
    selected_by: str
    at_ns: int
    cause_id: str | None = None
    suggestion: Suggestion | None = None


@dataclass(frozen=True, slots=True)
class CauseChange:
    """One change to a cause. A field that is None stays as it was."""

    cause_id: str
    at_ns: int
    name: str | None = None
    description: str | None = None
    severity: int | None = None
    merged_into: str | None = None
    removed: bool = False
    status: Status | None = None


@dataclass(frozen=True, slots=True)
class RandomReview:
    """A whole trace that was drawn at random and given an overall verdict."""

    trace_id: str
    probability: float | None
    failed: bool


def cause_changes(store: Store, project: str) -> list[CauseChange]:
    """Return every change to a project's causes, in an order of time that is the same for every collector."""
    order = "ORDER BY at_ns, cause_id, name, description, severity, merged_into, status"
    return [CauseChange(**row) for row in _select(store, project, "cause_changes", order)]


def latest_groupings(store: Store, project: str) -> dict[str, tuple[int, str]]:
    """Return, by note id, when the note was last grouped and its cause's id, which is empty if it was ungrouped."""
    rows = _select(store, project, "cause_notes", "ORDER BY at_ns DESC, cause_id LIMIT 1 BY note_id")
    return {row["note_id"]: (row["at_ns"], row["cause_id"]) for row in rows}


def latest_suggestions(store: Store, project: str) -> dict[str, tuple[int, Suggestion]]:
    """Return, by note id, the time of the last suggestion and the suggestion, whose name is empty if there is none."""
    rows = _select(store, project, "cause_suggestions", "ORDER BY at_ns DESC, name LIMIT 1 BY note_id")
    return {row["note_id"]: (row["at_ns"], Suggestion(*(row[name] for name in Suggestion.__slots__))) for row in rows}


def list_notes(store: Store, project: str) -> list[Note]:
    """Return the notes, newest first, without their causes and suggestions."""
    rows = store.query(
        f"SELECT {_NOTE_ID} AS note_id, trace_id, rule, author, note AS text, selected_by, at_ns"
        f" FROM ({current_labels('')}) WHERE note != '' AND NOT ifNull(passed, false) ORDER BY at_ns DESC, note_id",
        project=project,
    )
    return [Note(**row) for row in rows]


def random_reviews(store: Store, project: str) -> list[RandomReview]:
    labels = current_labels(" AND rule = 'overall' AND span_id = '' AND session_id = ''")
    rows = store.query(
        f"SELECT trace_id, max(probability) AS chance, max(NOT passed) AS failed FROM ({labels})"
        " WHERE selected_by = 'random' AND passed IS NOT NULL GROUP BY trace_id",
        project=project,
    )
    return [RandomReview(row["trace_id"], row["chance"], bool(row["failed"])) for row in rows]


def add_cause_change(store: Store, project: str, change: CauseChange) -> None:
    store.insert("cause_changes", [{"project": project, **asdict(change)}])


def add_groupings(store: Store, project: str, at_ns: int, notes: Iterable[Note], cause_id: str | None) -> None:
    store.insert("cause_notes", [_key(project, at_ns, note) | {"cause_id": cause_id or ""} for note in notes])


def add_suggestions(store: Store, project: str, at_ns: int, found: Iterable[tuple[Note, Suggestion | None]]) -> None:
    rows = [_key(project, at_ns, note) | (asdict(suggestion) if suggestion else {}) for note, suggestion in found]
    store.insert("cause_suggestions", rows)


def _select(store: Store, project: str, table: str, order: str) -> list[Row]:
    sql = f"SELECT * EXCEPT project FROM {table} WHERE project = {{project:String}} {order}"
    return store.query(sql, project=project)


def _key(project: str, at_ns: int, note: Note) -> Row:
    return {"project": project, "at_ns": at_ns, "note_id": note.note_id, "trace_id": note.trace_id}
