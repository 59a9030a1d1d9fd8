"""Reading a project's issues and notes, and changing them."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Sequence

from spanloop_collector.services.errors import Conflict, Invalid, NotFound
from spanloop_collector.services.issues.model import Cause, apply_changes
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.review import causes
from spanloop_collector.store.review.causes import CauseChange, Note, Status, Suggestion
from spanloop_collector.store.traces.findings import first_occurrences, issues_of_traces


class Analysis:
    """A project's issues and notes as they were when this object was made. Its own changes show in the next one.

    Changes are only appended, and every collector applies them in the same order, so no lock is needed.
    """

    def __init__(self, store: Store, project: str) -> None:
        self._store, self._project = store, project
        changes = causes.cause_changes(store, project)
        groupings, suggestions = causes.latest_groupings(store, project), causes.latest_suggestions(store, project)
        times = [at_ns for at_ns, _ in (*groupings.values(), *suggestions.values())]
        self._seen_ns = max([0, *times, *(change.at_ns for change in changes)])
        self._by_id = apply_changes(first_occurrences(store, project), changes)
        self.notes = causes.list_notes(store, project)
        for note in self.notes:
            grouped_ns, cause_id = groupings.get(note.note_id, (0, ""))
            suggested_ns, suggestion = suggestions.get(note.note_id, (0, None))
            if cause := self._by_id.get(cause_id):
                note.cause_id = cause.cause_id
                cause.notes.append(note)
            elif suggestion and suggestion.name and suggested_ns > grouped_ns:
                note.suggestion = suggestion
        unmerged = [cause for id, cause in self._by_id.items() if cause.cause_id == id]
        self.issues = sorted(unmerged, key=lambda cause: (-cause.priority, -cause.severity, cause.name, cause.cause_id))
        self.causes = [issue for issue in self.issues if issue.is_from_notes]

    def cause(self, cause_id: str) -> Cause:
        """Return a cause. The id of a merged one gives the cause that took it in."""
        if cause_id not in self._by_id:
            raise NotFound(f"there is no cause or issue {cause_id[:64]!r}")
        return self._by_id[cause_id]

    def kept_id(self, id: str) -> str:
        """Return the id of the issue that took this one in, or its own."""
        return self._by_id[id].cause_id if id in self._by_id else id

    def named(self, name: str) -> Cause | None:
        """Return the cause that has this name, in any letter case."""
        return next((cause for cause in (*self.causes, *self.issues) if cause.name.casefold() == name.casefold()), None)

    def group(self, note_ids: Sequence[str], name: str, description: str, severity: int) -> Cause:
        """Put notes under the cause of this name, and return it. The description and severity serve if it is new."""
        notes, cause = self._notes(note_ids), self.named(name)
        if cause is None:
            cause = Cause(uuid.uuid4().hex[:16], name, description, severity)
            self._append(CauseChange(cause.cause_id, self._next_ns(), name, description, severity))
        causes.add_groupings(self._store, self._project, self._next_ns(), notes, cause.cause_id)
        return cause

    def ungroup(self, cause_id: str, note_id: str) -> None:
        notes = [note for note in self.cause(cause_id).notes if note.note_id == note_id]
        if not notes:
            raise NotFound("that note is not in this cause")
        causes.add_groupings(self._store, self._project, self._next_ns(), notes, None)

    def edit(
        self,
        cause_id: str,
        name: str | None = None,
        description: str | None = None,
        severity: int | None = None,
        status: Status | None = None,
    ) -> None:
        """Change the fields that are given. No two causes may have one name."""
        cause = self._unmerged(cause_id)
        if name and (other := self.named(name)) and other is not cause:
            raise Conflict(f"another cause is called “{other.name}”; merge the two, or choose another name")
        self._append(CauseChange(cause_id, self._next_ns(), name, description, severity, status=status))

    def merge(self, cause_id: str, into: str) -> Cause:
        """Give a cause's notes to another, and return that one."""
        if self._unmerged(cause_id) is self.cause(into):
            raise Invalid("a cause cannot be merged into itself")
        self._append(CauseChange(cause_id, self._next_ns(), merged_into=into))
        return self.cause(into)

    def remove(self, cause_id: str) -> None:
        """Remove a cause, which leaves its notes ungrouped."""
        if self._unmerged(cause_id).signature:
            raise Invalid("an issue that was found in traces would only be found again; ignore it instead")
        self._append(CauseChange(cause_id, self._next_ns(), removed=True))

    def suggest(self, suggestions: Iterable[tuple[Note, Suggestion | None]]) -> None:
        """Store a suggestion for each note. None takes away the one that it has."""
        causes.add_suggestions(self._store, self._project, self._next_ns(), suggestions)

    def dismiss_suggestions(self, note_ids: Sequence[str]) -> None:
        self.suggest((note, None) for note in self._notes(note_ids))

    def _unmerged(self, cause_id: str) -> Cause:
        cause = self.cause(cause_id)
        if cause.cause_id != cause_id:
            raise Conflict(f"this cause has been merged into “{cause.name}”")
        return cause

    def _notes(self, note_ids: Sequence[str]) -> list[Note]:
        known = {note.note_id: note for note in self.notes}
        if missing := [id for id in note_ids if id not in known]:
            raise NotFound(f"there is no note {missing[0][:64]!r}: its label may have been changed or deleted")
        return [known[id] for id in note_ids]

    def _append(self, change: CauseChange) -> None:
        causes.add_cause_change(self._store, self._project, change)

    def _next_ns(self) -> int:
        """Return a time after all that this person saw, even if another collector's clock is ahead."""
        self._seen_ns = max(time.time_ns(), self._seen_ns + 1)
        return self._seen_ns


def titles_of_trace(store: Store, project: str, trace_id: str) -> list[tuple[str, str]]:
    """Return the id and the title of each issue that was found in a trace."""
    if not (ids := issues_of_traces(store, project, [trace_id]).get(trace_id)):
        return []
    return [(each.cause_id, each.name) for each in Analysis(store, project).issues if set(each.members) & set(ids)]
