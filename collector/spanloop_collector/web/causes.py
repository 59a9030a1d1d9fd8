"""Error analysis: notes grouped into root causes, ranked."""

from __future__ import annotations

from collections import defaultdict
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response

from spanloop_collector.api import analysis as api
from spanloop_collector.services.cause_rubric import short_name
from spanloop_collector.store.review.causes import SEVERITIES, USUAL_SEVERITY, Note, random_reviews
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.spans import get_traces
from spanloop_collector.web.filtering import PageNumber, paged
from spanloop_collector.web.templating import segment
from spanloop_collector.web.visit import Administering, Reading, Writing
from spanloop_evals._render import counted

router = APIRouter()

NOTES_PER_PAGE = 50
TRACES_PER_PAGE = 20

Text = Annotated[str, Form()]
Name = Annotated[api.Name, Form()]
Description = Annotated[api.Description, Form()]
Severity = Annotated[api.Severity, Form()]
NoteIds = Annotated[list[str] | None, Form(alias="note")]


@router.get("/causes")
def causes(visit: Reading, page: PageNumber = 1) -> Response:
    analysis, reviews = api.analysis_of(visit), random_reviews(visit.store, visit.project)
    suggested: dict[str, list[Note]] = defaultdict(list)
    for note in analysis.notes:
        if note.suggestion:
            suggested[note.suggestion.name.casefold()].append(note)
    explained = {note.trace_id for note in analysis.notes if note.cause_id}
    return visit.render(
        "causes.html",
        causes=[api.cause_item(cause, reviews) for cause in analysis.causes],
        notes=len(analysis.notes),
        **paged([note for note in analysis.notes if not (note.cause_id or note.suggestion)], page, NOTES_PER_PAGE),
        suggested=[
            (analysis.named(name), notes) for name, notes in sorted(suggested.items(), key=lambda s: -len(s[1]))
        ],
        random=len(reviews),
        unexplained=sum(review["failed"] and review["trace_id"] not in explained for review in reviews),
        judges=list(visit.online.judges),
        severities=SEVERITIES,
    )


@router.post("/causes")
def group_notes(
    visit: Writing, name: Name, ids: NoteIds = None, description: Description = "", severity: Severity = USUAL_SEVERITY
) -> Response:
    if not ids:
        return visit.redirect("/causes", "Tick the notes that belong together first.")
    cause = api.group_notes(visit, api.Grouping(name=name, description=description, severity=severity, note_ids=ids))
    return visit.redirect("/causes", f"Grouped {counted(len(ids), 'note')} under “{cause.name}”.")


@router.post("/causes/suggestions")
def suggest(visit: Administering, judge: Text = "") -> Response:
    try:
        done = api.suggest(visit, api.Ask(judge=judge))
    except HTTPException as error:
        return visit.redirect("/causes", f"{error.detail[0].upper()}{error.detail[1:]}")
    rest = f" Ask again for the other {done.ungrouped - done.asked:,}." if done.asked < done.ungrouped else ""
    return visit.redirect("/causes", f"The model grouped {done.suggested:,} of {counted(done.asked, 'note')}.{rest}")


@router.post("/causes/suggestions/dismiss")
def dismiss(visit: Writing, ids: NoteIds = None) -> Response:
    analysis = api.analysis_of(visit)
    analysis.suggest((note, None) for note in api.notes_of(analysis, ids or []))
    return visit.redirect("/causes", f"Dismissed the suggestion for {counted(len(ids or []), 'note')}.")


@router.get("/causes/{cause_id}")
def cause_page(visit: Reading, cause_id: str, page: PageNumber = 1) -> Response:
    analysis = api.analysis_of(visit)
    cause = api.cause_of(analysis, cause_id)
    if cause.cause_id != cause_id:
        return visit.redirect(f"/causes/{cause.cause_id}", f"That cause was merged into “{cause.name}”.")
    shown = paged(cause.trace_ids, page, TRACES_PER_PAGE)
    return visit.render(
        "cause.html",
        cause=api.cause_item(cause, random_reviews(visit.store, visit.project)),
        **shown,
        notes=[note for note in cause.notes if note.trace_id in shown["rows"]],
        traces=get_traces(visit.store, visit.project, shown["rows"]),
        others=[other for other in analysis.causes if other is not cause],
        rubric=api.rubric_for(visit, cause),
        short_name=short_name(cause),
        datasets=browse.dataset_names(visit.store, visit.project),
        severities=SEVERITIES,
    )


@router.post("/causes/{cause_id}")
def edit(visit: Writing, cause_id: str, name: Name, severity: Severity, description: Description = "") -> Response:
    now = api.cause_of(api.analysis_of(visit), cause_id)
    given = {"name": name, "description": description, "severity": severity}
    changed = {field: value for field, value in given.items() if value != getattr(now, field)}
    api.edit_cause(visit, cause_id, api.CauseEdit.model_validate(changed))
    return visit.redirect(f"/causes/{cause_id}", "Saved.")


@router.post("/causes/{cause_id}/merge")
def merge(visit: Writing, cause_id: str, into: Text) -> Response:
    cause = api.merge_cause(visit, cause_id, api.Merge(into=into))
    return visit.redirect(f"/causes/{cause.cause_id}", f"Merged into “{cause.name}”.")


@router.post("/causes/{cause_id}/remove")
def remove(visit: Writing, cause_id: str) -> Response:
    api.remove_cause(visit, cause_id)
    return visit.redirect("/causes", "The cause is removed, and its notes are ungrouped.")


@router.post("/causes/{cause_id}/ungroup")
def ungroup(visit: Writing, cause_id: str, note: Text) -> Response:
    api.ungroup_note(visit, cause_id, note)
    return visit.redirect(f"/causes/{cause_id}", "The note is ungrouped.")


@router.post("/causes/{cause_id}/dataset")
def add_to_dataset(visit: Writing, cause_id: str, dataset: Text) -> Response:
    tally = api.add_to_dataset(visit, cause_id, api.ToDataset(dataset=dataset.strip()))
    skipped = f" {tally.skipped:,} had been added before." if tally.skipped else ""
    return visit.redirect(f"/datasets/{segment(dataset.strip())}", f"Added {counted(tally.added, 'case')}.{skipped}")
