"""A root cause, and the causes that a log of changes comes to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, StringConstraints

from spanloop_collector.store.review.causes import CauseChange, Note

SEVERITIES = {1: "Minor", 2: "Moderate", 3: "Major", 4: "Critical"}
DEFAULT_SEVERITY = 2

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]
Description = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]
Severity = Annotated[int, Field(ge=1, le=4, description="1 minor, 2 moderate, 3 major, 4 critical")]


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


def apply_changes(changes: Iterable[CauseChange]) -> dict[str, Cause]:
    """Return each id's cause, from the changes in order of time. Merged ids share one, and removed ids are left out."""
    causes: dict[str, Cause] = {}
    seen = set()
    for change in changes:
        id = change.cause_id
        if id not in seen and change.name is not None:
            seen.add(id)
            causes[id] = Cause(id, change.name, "", DEFAULT_SEVERITY)
        cause = causes.get(id)
        if cause is None:
            continue
        if target := causes.get(change.merged_into or ""):
            # Of two people who merge a pair opposite ways, the second finds it one cause already.
            target.severity = max(target.severity, cause.severity)
            causes = {key: target if each is cause else each for key, each in causes.items()}
        elif cause.cause_id != id:
            continue  # meant for a cause that was merged meanwhile, and not for the one that took it in
        elif change.removed:
            causes = {key: each for key, each in causes.items() if each is not cause}
        else:
            for name in ("name", "description", "severity"):
                if (value := getattr(change, name)) is not None:
                    setattr(cause, name, value)
    return causes
