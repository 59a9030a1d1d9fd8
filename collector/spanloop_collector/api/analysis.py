"""Error analysis: people's notes, and the root causes that they are grouped into."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field, TypeAdapter

from spanloop_collector.api.datasets import Counts
from spanloop_collector.http.context import CanAdminister, CanRead, CanWrite
from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.services.issues.analysis import Analysis
from spanloop_collector.services.issues.figures import CauseItem, cause_item
from spanloop_collector.services.issues.model import DEFAULT_SEVERITY, Description, Name, Severity
from spanloop_collector.services.issues.rubric import rubric_for
from spanloop_collector.services.issues.suggestions import Suggested, suggest_causes
from spanloop_collector.services.issues.to_dataset import add_cause
from spanloop_collector.store.review.causes import Note, random_reviews

router = APIRouter(tags=["error analysis"])

RANK = TypeAdapter(Annotated[int, Field(ge=0)])


class Grouping(BaseModel, extra="forbid"):
    name: Name = Field(description="A cause that has this name, in any letter case, gets the notes; else a new one")
    description: Description = Field("", description="Of a new cause")
    severity: Severity = DEFAULT_SEVERITY
    note_ids: list[str] = Field(default_factory=list, max_length=10_000)


class CauseEdit(BaseModel, extra="forbid"):
    name: Name | None = None
    description: Description | None = None
    severity: Severity | None = None


class Merge(BaseModel, extra="forbid"):
    into: str = Field(description="The id of the cause that stays")


class ToDataset(BaseModel, extra="forbid"):
    dataset: str


class Ask(BaseModel, extra="forbid"):
    judge: str | None = Field(None, description="The `[judges.NAME]` whose model is asked; the first by default")


@router.get("/causes", response_model=Page[CauseItem])
def list_causes(access: CanRead, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None) -> Any:
    """List the root causes, ranked by severity times the number of their traces."""
    start, reviews = position(cursor, RANK) or 0, random_reviews(access.store, access.project)
    causes = Analysis(access.store, access.project).causes[start : start + limit + 1]
    return page([cause_item(cause, reviews) for cause in causes], limit, lambda _: start + limit)


@router.post("/causes")
def group_notes(access: CanWrite, body: Grouping) -> CauseItem:
    """Put notes under a cause, which is made if its name is new. This is also how a suggestion is accepted."""
    cause = Analysis(access.store, access.project).group(body.note_ids, body.name, body.description, body.severity)
    return get_cause(access, cause.cause_id)


@router.get("/causes/{cause_id}")
def get_cause(access: CanRead, cause_id: str) -> CauseItem:
    """Return one cause. The id of a merged one gives the cause that took it in."""
    cause = Analysis(access.store, access.project).cause(cause_id)
    return cause_item(cause, random_reviews(access.store, access.project))


@router.patch("/causes/{cause_id}")
def edit_cause(access: CanWrite, cause_id: str, body: CauseEdit) -> CauseItem:
    """Change the fields that are given."""
    Analysis(access.store, access.project).edit(cause_id, body.name, body.description, body.severity)
    return get_cause(access, cause_id)


@router.post("/causes/{cause_id}/merge")
def merge_cause(access: CanWrite, cause_id: str, body: Merge) -> CauseItem:
    """Give this cause's notes to another, which keeps its name and takes the higher severity."""
    Analysis(access.store, access.project).merge(cause_id, body.into)
    return get_cause(access, body.into)


@router.delete("/causes/{cause_id}")
def remove_cause(access: CanWrite, cause_id: str) -> dict[str, bool]:
    """Remove a cause. Its notes are ungrouped again."""
    Analysis(access.store, access.project).remove(cause_id)
    return {"removed": True}


@router.delete("/causes/{cause_id}/notes/{note_id}")
def ungroup_note(access: CanWrite, cause_id: str, note_id: str) -> dict[str, bool]:
    """Take a note out of a cause."""
    Analysis(access.store, access.project).ungroup(cause_id, note_id)
    return {"removed": True}


@router.post("/causes/{cause_id}/dataset", response_model=Counts)
def add_to_dataset(access: CanWrite, cause_id: str, body: ToDataset) -> Any:
    """Add the cause's stored traces to a dataset. Each case has a failure with the cause's name and the note."""
    cause = Analysis(access.store, access.project).cause(cause_id)
    return add_cause(access.store, access.project, body.dataset, cause, access.base_url)


@router.get("/causes/{cause_id}/rubric")
def get_rubric(access: CanRead, cause_id: str) -> dict[str, str]:
    """Return, in `toml`, a draft of a judge and a rule that look for this cause."""
    cause = Analysis(access.store, access.project).cause(cause_id)
    return {"toml": rubric_for(cause, access.caller, access.online.judges)}


@router.get("/notes", response_model=Page[Note])
def list_notes(
    access: CanRead, cause_id: str | None = None, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None
) -> Any:
    """List the notes of labels that are not passes, newest first, each with its cause or a model's suggestion."""
    analysis, after = Analysis(access.store, access.project), position(cursor, BY_TIME)
    notes = analysis.cause(cause_id).notes if cause_id else analysis.notes
    rest = [note for note in notes if after is None or (-note.at_ns, note.note_id) > (-after[0], after[1])]
    return page(rest, limit, lambda note: (note.at_ns, note.note_id))


@router.post("/notes/suggestions")
def suggest(access: CanAdminister, body: Ask) -> Suggested:
    """Ask a judge's model to group the ungrouped notes. Its groups count for nothing until they are accepted."""
    return suggest_causes(Analysis(access.store, access.project), access.online.judges, body.judge)
