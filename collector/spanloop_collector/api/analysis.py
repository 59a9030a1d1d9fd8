"""Error analysis: people's notes, and the root causes that they are grouped into."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field, StringConstraints, TypeAdapter

from spanloop_collector.api.datasets import MAX_TRACES_AT_ONCE, Counts, refusals
from spanloop_collector.http.context import Access, CanAdminister, CanRead, CanWrite
from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.services.cause_rubric import draft_rubric, short_name
from spanloop_collector.services.cause_suggestions import suggest_groups
from spanloop_collector.services.trace_cases import cases_of_traces
from spanloop_collector.store.datasets.editing import Tally, add_picked
from spanloop_collector.store.engine.connection import Row
from spanloop_collector.store.review.causes import USUAL_SEVERITY, Analysis, Cause, Note, random_reviews
from spanloop_evals._cases import Failure, Source
from spanloop_evals._evaluation import EvaluatorError
from spanloop_evals._statistics import Estimate, pass_rate
from spanloop_evals._statistics import Tally as Units

router = APIRouter(tags=["error analysis"])

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]
Description = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)]
Severity = Annotated[int, Field(ge=1, le=4, description="1 minor, 2 moderate, 3 major, 4 critical")]

_RANK = TypeAdapter(Annotated[int, Field(ge=0)])


class CauseItem(BaseModel):
    cause_id: str
    name: str
    description: str
    severity: Severity
    traces: int
    notes: int
    priority: int = Field(description="Severity times traces")
    random_traces: int = Field(description="Its traces among those that were reviewed at random")
    production_share: Estimate | None = Field(description="From the random reviews alone; null if there are none")


class Grouping(BaseModel, extra="forbid"):
    name: Name = Field(description="A cause that has this name, in any letter case, gets the notes; else a new one")
    description: Description = Field("", description="Of a new cause")
    severity: Severity = USUAL_SEVERITY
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


class Suggested(BaseModel):
    ungrouped: int
    asked: int = Field(description="How many of the ungrouped notes the model was shown")
    suggested: int


def analysis_of(access: Access) -> Analysis:
    return Analysis(access.store, access.project)


def cause_of(analysis: Analysis, cause_id: str, merged_too: bool = True) -> Cause:
    cause = analysis.find(cause_id)
    if cause is None:
        raise HTTPException(404, f"there is no cause {cause_id[:64]!r}")
    if cause.cause_id != cause_id and not merged_too:
        raise HTTPException(409, f"this cause has been merged into “{cause.name}”")
    return cause


def notes_of(analysis: Analysis, note_ids: Sequence[str]) -> list[Note]:
    known = {note.note_id: note for note in analysis.notes}
    if missing := [id for id in note_ids if id not in known]:
        raise HTTPException(404, f"there is no note {missing[0][:64]!r}: its label may have been changed or deleted")
    return [known[id] for id in note_ids]


def cause_item(cause: Cause, reviews: Sequence[Row]) -> CauseItem:
    """`reviews` are the random ones. What was picked for failing says nothing of how often production does."""
    ids = set(cause.trace_ids)
    alike = Counter((review["chance"], review["trace_id"] in ids) for review in reviews)
    # As in calibration, a random label with no stated chance weighs as much as the others do on average.
    stated = [(count, count / chance) for (chance, _), count in alike.items() if chance]
    usual = sum(count for count, _ in stated) / sum(weight for _, weight in stated) if stated else 1
    units = [Units(chance or usual, 1, has_it, count) for (chance, has_it), count in alike.items()]
    return CauseItem(
        **{name: getattr(cause, name) for name in ("cause_id", "name", "description", "severity", "priority")},
        traces=len(ids),
        notes=len(cause.notes),
        random_traces=sum(unit.passed * unit.units for unit in units),
        production_share=pass_rate(units) if units else None,
    )


@router.get("/causes", response_model=Page[CauseItem])
def list_causes(access: CanRead, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None) -> Any:
    """Root causes, ranked by severity times the number of their traces."""
    start, reviews = position(cursor, _RANK) or 0, random_reviews(access.store, access.project)
    causes = analysis_of(access).causes[start : start + limit + 1]
    return page([cause_item(cause, reviews) for cause in causes], limit, lambda _: start + limit)


@router.post("/causes")
def group_notes(access: CanWrite, body: Grouping) -> CauseItem:
    """Put notes under a cause, which is made if its name is new. This is also how a suggestion is accepted."""
    analysis = analysis_of(access)
    notes, known = notes_of(analysis, body.note_ids), analysis.named(body.name)
    cause_id = known.cause_id if known else analysis.create(body.name, body.description, body.severity)
    analysis.group(notes, cause_id)
    return get_cause(access, cause_id)


@router.get("/causes/{cause_id}")
def get_cause(access: CanRead, cause_id: str) -> CauseItem:
    """One cause. The id of a merged one gives the cause that took it in."""
    return cause_item(cause_of(analysis_of(access), cause_id), random_reviews(access.store, access.project))


@router.patch("/causes/{cause_id}")
def edit_cause(access: CanWrite, cause_id: str, body: CauseEdit) -> CauseItem:
    """Change the fields that are given."""
    analysis = analysis_of(access)
    cause = cause_of(analysis, cause_id, merged_too=False)
    if body.name and (other := analysis.named(body.name)) and other is not cause:
        raise HTTPException(409, f"another cause is called “{other.name}”; merge the two, or choose another name")
    analysis.change(cause_id, **body.model_dump())
    return get_cause(access, cause_id)


@router.post("/causes/{cause_id}/merge")
def merge_cause(access: CanWrite, cause_id: str, body: Merge) -> CauseItem:
    """Give this cause's notes to another, which keeps its name and takes the higher severity."""
    analysis = analysis_of(access)
    if cause_of(analysis, cause_id, merged_too=False) is cause_of(analysis, body.into):
        raise HTTPException(422, "a cause cannot be merged into itself")
    analysis.change(cause_id, merged_into=body.into)
    return get_cause(access, body.into)


@router.delete("/causes/{cause_id}")
def remove_cause(access: CanWrite, cause_id: str) -> dict[str, bool]:
    """Remove a cause. Its notes are ungrouped again."""
    analysis = analysis_of(access)
    analysis.change(cause_of(analysis, cause_id, merged_too=False).cause_id, removed=True)
    return {"removed": True}


@router.delete("/causes/{cause_id}/notes/{note_id}")
def ungroup_note(access: CanWrite, cause_id: str, note_id: str) -> dict[str, bool]:
    """Take a note out of a cause."""
    analysis = analysis_of(access)
    notes = [note for note in cause_of(analysis, cause_id).notes if note.note_id == note_id]
    if not notes:
        raise HTTPException(404, "that note is not in this cause")
    analysis.group(notes, None)
    return {"removed": True}


@router.post("/causes/{cause_id}/dataset", response_model=Counts)
def add_to_dataset(access: CanWrite, cause_id: str, body: ToDataset) -> Tally:
    """Add the cause's stored traces to a dataset. Each case has a failure with the cause's name and the note."""
    cause = cause_of(analysis_of(access), cause_id)
    picked = cases_of_traces(access.store, access.project, cause.trace_ids[:MAX_TRACES_AT_ONCE], access.base_url)
    if not picked:
        raise HTTPException(422, "none of this cause's traces is stored")
    for note in cause.notes:
        if one := picked.get(note.trace_id):
            source = one.case.source or Source()
            failure = Failure(evaluator=short_name(cause), reason=note.text, category=cause.name)
            source = source.model_copy(update={"failures": [*source.failures, failure]})
            picked[note.trace_id] = one._replace(case=one.case.model_copy(update={"source": source}))
    with refusals():
        return add_picked(access.store, access.project, body.dataset, picked.values())


@router.get("/causes/{cause_id}/rubric")
def get_rubric(access: CanRead, cause_id: str) -> dict[str, str]:
    """`toml`: a draft of a judge and a rule that look for this cause."""
    return {"toml": rubric_for(access, cause_of(analysis_of(access), cause_id))}


def rubric_for(access: Access, cause: Cause) -> str:
    # The config belongs to whoever runs the collector, and is not for every key of every project to read.
    judges = access.online.judges.values() if access.caller.may("admin") else []
    return draft_rubric(cause, access.project, next(iter(judges), None))


@router.get("/notes", response_model=Page[Note])
def list_notes(
    access: CanRead, cause_id: str | None = None, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None
) -> Any:
    """The notes of labels that are not passes, newest first, each with its cause or a model's suggestion."""
    analysis, after = analysis_of(access), position(cursor, BY_TIME)
    notes = cause_of(analysis, cause_id).notes if cause_id else analysis.notes
    rest = [note for note in notes if after is None or (-note.at_ns, note.note_id) > (-after[0], after[1])]
    return page([asdict(note) for note in rest[: limit + 1]], limit, lambda note: (note["at_ns"], note["note_id"]))


@router.post("/notes/suggestions")
def suggest(access: CanAdminister, body: Ask) -> Suggested:
    """Ask a judge's model to group the ungrouped notes. Its groups count for nothing until they are accepted."""
    judges = access.online.judges
    rubric = judges.get(body.judge or next(iter(judges), ""))
    if rubric is None:
        raise HTTPException(422, f"the collector's spanloop.toml has no [judges.{(body.judge or 'NAME')[:64]}] to ask")
    analysis = analysis_of(access)
    # Those with no suggestion yet come first, so that asking again goes on through a long list.
    notes = sorted((note for note in analysis.notes if not note.cause_id), key=lambda note: bool(note.suggestion))
    if not notes:
        raise HTTPException(422, "there are no ungrouped notes")
    try:
        found = asyncio.run(suggest_groups(rubric, notes, analysis.causes))
    except EvaluatorError as error:
        raise HTTPException(502, f"no groups were suggested: {error}") from None
    analysis.suggest(found)
    return Suggested(ungrouped=len(notes), asked=len(found), suggested=sum(bool(one) for _, one in found))
