"""An issue, and the issues that the findings and a log of changes come to. The released routes call one a cause."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, StringConstraints

from spanloop_collector.store.review.causes import CauseChange, Note, Status
from spanloop_collector.store.traces.findings import FirstOccurrence
from spanloop_evals._issues import ID_DIGITS, Signature, title_of

SEVERITIES = {1: "Minor", 2: "Moderate", 3: "Major", 4: "Critical"}
DEFAULT_SEVERITY = 2

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=160)]
Description = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]
Severity = Annotated[int, Field(ge=1, le=4, description="1 minor, 2 moderate, 3 major, 4 critical")]


@dataclass(slots=True)
class Cause:
    cause_id: str
    name: str
    description: str
    severity: int
    notes: list[Note] = field(default_factory=list)  # newest first
    signature: Signature | None = None  # of its first failure, if it was found
    members: list[str] = field(default_factory=list)  # its own id, and those of the issues that were merged into it
    is_renamed: bool = False
    status: Status = "open"  # as a person last set it
    status_ns: int = 0

    @property
    def is_from_notes(self) -> bool:
        return not _is_found(self.cause_id) or bool(self.notes)

    @property
    def trace_ids(self) -> list[str]:
        return list(dict.fromkeys(note.trace_id for note in self.notes))

    @property
    def priority(self) -> int:
        return self.severity * len(self.trace_ids)


def _is_found(id: str) -> bool:
    return len(id) == ID_DIGITS  # the id of one that a person made is longer


def apply_changes(found: Iterable[FirstOccurrence], changes: Sequence[CauseChange]) -> dict[str, Cause]:
    """Return each id's issue, from the changes in order of time. Merged ids share one, and removed ids are left out."""
    named = {id for change in changes for id in (change.cause_id, change.merged_into) if id and _is_found(id)}
    causes = {id: Cause(id, "An issue whose traces are no longer stored", "", DEFAULT_SEVERITY) for id in named}
    for id, signature, severity in found:
        causes[id] = Cause(id, title_of(signature), "", severity, signature=signature)
    seen = set(causes)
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
            if target.signature is None and cause.signature and _is_found(target.cause_id) and not target.is_renamed:
                target.name = cause.name
            target.signature = target.signature or cause.signature
            causes = {key: target if each is cause else each for key, each in causes.items()}
        elif cause.cause_id != id:
            continue  # meant for a cause that was merged meanwhile, and not for the one that took it in
        elif change.removed:
            causes = {key: each for key, each in causes.items() if each is not cause}
        else:
            for name in ("name", "description", "severity", "status"):
                if (value := getattr(change, name)) is not None:
                    setattr(cause, name, value)
            cause.is_renamed |= change.name is not None
            cause.status_ns = change.at_ns if change.status else cause.status_ns
    for id, cause in causes.items():
        cause.members.append(id)
    return causes
