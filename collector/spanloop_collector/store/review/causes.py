"""Root causes, as a log of changes that every collector replays to the same result, and the notes under them."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.review.labels import current_labels

SEVERITIES = {1: "Minor", 2: "Moderate", 3: "Major", 4: "Critical"}
USUAL_SEVERITY = 2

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


@dataclass(slots=True)
class Cause:
    cause_id: str
    name: str
    description: str
    severity: int
    notes: list[Note] = field(default_factory=list)  # newest first

    @property
    def trace_ids(self) -> list[str]:
        return list(dict.fromkeys(note.trace_id for note in self.notes))

    @property
    def priority(self) -> int:
        return self.severity * len(self.trace_ids)


class Analysis:
    """A project's causes and notes as they stood when it was made. Its changes show in the next one."""

    def __init__(self, store: Store, project: str) -> None:
        self._store, self._project = store, project
        changes = self._rows("cause_changes", "ORDER BY at_ns, cause_id, name, description, severity, merged_into")
        groupings = self._rows("cause_notes", "ORDER BY at_ns DESC, cause_id LIMIT 1 BY note_id")
        suggestions = self._rows("cause_suggestions", "ORDER BY at_ns DESC, name LIMIT 1 BY note_id")
        self._seen_ns = max((row["at_ns"] for row in [*changes, *groupings, *suggestions]), default=0)
        self._by_id = replay(changes)
        self.notes = self._read_notes(groupings, suggestions)
        causes = [cause for id, cause in self._by_id.items() if cause.cause_id == id]
        self.causes = sorted(causes, key=lambda cause: (-cause.priority, -cause.severity, cause.name, cause.cause_id))

    def find(self, cause_id: str) -> Cause | None:
        """The id of a merged cause leads to the one that took it in."""
        return self._by_id.get(cause_id)

    def named(self, name: str) -> Cause | None:
        return next((cause for cause in self.causes if cause.name.casefold() == name.casefold()), None)

    def create(self, name: str, description: str, severity: int) -> str:
        cause_id = uuid.uuid4().hex[:16]
        self.change(cause_id, name=name, description=description, severity=severity)
        return cause_id

    def change(self, cause_id: str, **fields: Any) -> None:
        """Any of `name`, `description`, `severity`, `merged_into` and `removed`."""
        self._append("cause_changes", [{"cause_id": cause_id, **fields}])

    def group(self, notes: Iterable[Note], cause_id: str | None) -> None:
        self._append("cause_notes", [{**_key(note), "cause_id": cause_id or ""} for note in notes])

    def suggest(self, suggestions: Iterable[tuple[Note, Suggestion | None]]) -> None:
        """None dismisses a note's suggestion."""
        self._append("cause_suggestions", [_key(note) | (asdict(one) if one else {}) for note, one in suggestions])

    def _rows(self, table: str, order: str) -> list[Row]:
        sql = f"SELECT * FROM {table} WHERE project = {{project:String}} {order}"
        return self._store.query(sql, project=self._project)

    def _append(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        # Later than all that this person saw, though another collector's clock be ahead.
        self._seen_ns = max(time.time_ns(), self._seen_ns + 1)
        self._store.insert(table, [{**row, "project": self._project, "at_ns": self._seen_ns} for row in rows])

    def _read_notes(self, groupings: list[Row], suggestions: list[Row]) -> list[Note]:
        rows = self._store.query(
            f"SELECT {_NOTE_ID} AS note_id, trace_id, rule, author, note AS text, selected_by, at_ns"
            f" FROM ({current_labels('')}) WHERE note != '' AND NOT ifNull(passed, false) ORDER BY at_ns DESC, note_id",
            project=self._project,
        )
        grouped, suggested = ({row["note_id"]: row for row in table} for table in (groupings, suggestions))
        notes = [Note(**row) for row in rows]
        for note in notes:
            grouping = grouped.get(note.note_id, {"cause_id": "", "at_ns": 0})
            if cause := self.find(grouping["cause_id"]):
                note.cause_id = cause.cause_id
                cause.notes.append(note)
            elif (row := suggested.get(note.note_id)) and row["name"] and row["at_ns"] > grouping["at_ns"]:
                note.suggestion = Suggestion(row["name"], row["description"], row["severity"], row["model"])
        return notes


def replay(changes: Iterable[Row]) -> dict[str, Cause]:
    """Each id's cause, from the changes in order of time. Merged ids share one; removed ids are left out."""
    causes: dict[str, Cause] = {}
    seen = set()
    for change in changes:
        id = change["cause_id"]
        if id not in seen and change["name"] is not None:
            seen.add(id)
            causes[id] = Cause(id, change["name"], "", USUAL_SEVERITY)
        cause = causes.get(id)
        if cause is None:
            continue
        if target := causes.get(change["merged_into"]):
            # Of two people who merge a pair opposite ways, the second finds it one cause already.
            target.severity = max(target.severity, cause.severity)
            causes = {key: target if each is cause else each for key, each in causes.items()}
        elif cause.cause_id != id:
            continue  # meant for a cause that was merged meanwhile, and not for the one that took it in
        elif change["removed"]:
            causes = {key: each for key, each in causes.items() if each is not cause}
        else:
            for name in ("name", "description", "severity"):
                if change[name] is not None:
                    setattr(cause, name, change[name])
    return causes


def random_reviews(store: Store, project: str) -> list[Row]:
    """The whole traces that were drawn at random and given an overall verdict: `trace_id`, `chance` and `failed`."""
    labels = current_labels(" AND rule = 'overall' AND span_id = '' AND session_id = ''")
    return store.query(
        f"SELECT trace_id, max(probability) AS chance, max(NOT passed) AS failed FROM ({labels})"
        " WHERE selected_by = 'random' AND passed IS NOT NULL GROUP BY trace_id",
        project=project,
    )


def _key(note: Note) -> dict[str, str]:
    return {"note_id": note.note_id, "trace_id": note.trace_id}
