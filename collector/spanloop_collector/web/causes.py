"""Error analysis: notes grouped into root causes, ranked."""

from __future__ import annotations

from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Form, Response

from spanloop_collector.services.causes.analysis import Analysis
from spanloop_collector.services.causes.figures import cause_item, count_unexplained
from spanloop_collector.services.causes.model import DEFAULT_SEVERITY, SEVERITIES, Description, Name, Severity
from spanloop_collector.services.causes.rubric import rubric_for, short_name
from spanloop_collector.services.causes.suggestions import suggest_causes
from spanloop_collector.services.causes.to_dataset import add_cause
from spanloop_collector.services.errors import ServiceError
from spanloop_collector.store.review.causes import Note, random_reviews
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.previews import previews_by_id
from spanloop_collector.web.context import Administering, Reading, Writing
from spanloop_collector.web.filtering import PageNumber, paged
from spanloop_collector.web.templating import segment
from spanloop_evals._render import counted

router = APIRouter()

NOTES_PER_PAGE = 50
TRACES_PER_PAGE = 20

Text = Annotated[str, Form()]
NameField = Annotated[Name, Form()]
DescriptionField = Annotated[Description, Form()]
SeverityField = Annotated[Severity, Form()]
NoteIds = Annotated[list[str] | None, Form(alias="note")]


@router.get("/causes")
def causes(context: Reading, page: PageNumber = 1) -> Response:
    analysis, reviews = Analysis(context.store, context.project), random_reviews(context.store, context.project)
    suggested: dict[str, list[Note]] = defaultdict(list)
    for note in analysis.notes:
        if note.suggestion:
            suggested[note.suggestion.name.casefold()].append(note)
    return context.render(
        "causes.html",
        causes=[cause_item(cause, reviews) for cause in analysis.causes],
        notes=len(analysis.notes),
        **paged([note for note in analysis.notes if not (note.cause_id or note.suggestion)], page, NOTES_PER_PAGE),
        suggested=[
            (analysis.named(name), notes) for name, notes in sorted(suggested.items(), key=lambda s: -len(s[1]))
        ],
        random=len(reviews),
        unexplained=count_unexplained(analysis.notes, reviews),
        judges=list(context.online.judges),
        severities=SEVERITIES,
    )


@router.post("/causes")
def group_notes(
    context: Writing,
    name: NameField,
    ids: NoteIds = None,
    description: DescriptionField = "",
    severity: SeverityField = DEFAULT_SEVERITY,
) -> Response:
    if not ids:
        return context.redirect("/causes", "Tick the notes that belong together first.")
    cause = Analysis(context.store, context.project).group(ids, name, description, severity)
    return context.redirect("/causes", f"Grouped {counted(len(ids), 'note')} under “{cause.name}”.")


@router.post("/causes/suggestions")
def suggest(context: Administering, judge: Text = "") -> Response:
    try:
        done = suggest_causes(Analysis(context.store, context.project), context.online.judges, judge)
    except ServiceError as error:
        why = str(error)
        return context.redirect("/causes", why[0].upper() + why[1:])
    rest = f" Ask again for the other {done.ungrouped - done.asked:,}." if done.asked < done.ungrouped else ""
    return context.redirect("/causes", f"The model grouped {done.suggested:,} of {counted(done.asked, 'note')}.{rest}")


@router.post("/causes/suggestions/dismiss")
def dismiss(context: Writing, ids: NoteIds = None) -> Response:
    Analysis(context.store, context.project).dismiss_suggestions(ids or [])
    return context.redirect("/causes", f"Dismissed the suggestion for {counted(len(ids or []), 'note')}.")


@router.get("/causes/{cause_id}")
def cause_page(context: Reading, cause_id: str, page: PageNumber = 1) -> Response:
    analysis = Analysis(context.store, context.project)
    cause = analysis.cause(cause_id)
    if cause.cause_id != cause_id:
        return context.redirect(f"/causes/{cause.cause_id}", f"That cause was merged into “{cause.name}”.")
    shown = paged(cause.trace_ids, page, TRACES_PER_PAGE)
    return context.render(
        "cause.html",
        cause=cause_item(cause, random_reviews(context.store, context.project)),
        **shown,
        notes=[note for note in cause.notes if note.trace_id in shown["rows"]],
        traces=previews_by_id(context.store, context.project, shown["rows"]),
        others=[other for other in analysis.causes if other is not cause],
        rubric=rubric_for(cause, context.caller, context.online.judges),
        short_name=short_name(cause),
        datasets=browse.dataset_names(context.store, context.project),
        severities=SEVERITIES,
    )


@router.post("/causes/{cause_id}")
def edit(
    context: Writing, cause_id: str, name: NameField, severity: SeverityField, description: DescriptionField = ""
) -> Response:
    analysis = Analysis(context.store, context.project)
    now, given = analysis.cause(cause_id), {"name": name, "description": description, "severity": severity}
    # The form sends every field. Those that it leaves alone must not undo another person's change.
    changed: dict[str, Any] = {field: value for field, value in given.items() if value != getattr(now, field)}
    analysis.edit(cause_id, **changed)
    return context.redirect(f"/causes/{cause_id}", "Saved.")


@router.post("/causes/{cause_id}/merge")
def merge(context: Writing, cause_id: str, into: Text) -> Response:
    cause = Analysis(context.store, context.project).merge(cause_id, into)
    return context.redirect(f"/causes/{cause.cause_id}", f"Merged into “{cause.name}”.")


@router.post("/causes/{cause_id}/remove")
def remove(context: Writing, cause_id: str) -> Response:
    Analysis(context.store, context.project).remove(cause_id)
    return context.redirect("/causes", "The cause is removed, and its notes are ungrouped.")


@router.post("/causes/{cause_id}/ungroup")
def ungroup(context: Writing, cause_id: str, note: Text) -> Response:
    Analysis(context.store, context.project).ungroup(cause_id, note)
    return context.redirect(f"/causes/{cause_id}", "The note is ungrouped.")


@router.post("/causes/{cause_id}/dataset")
def add_to_dataset(context: Writing, cause_id: str, dataset: Text) -> Response:
    cause = Analysis(context.store, context.project).cause(cause_id)
    counts = add_cause(context.store, context.project, dataset.strip(), cause, context.base_url)
    skipped = f" {counts.skipped:,} had been added before." if counts.skipped else ""
    return context.redirect(f"/datasets/{segment(dataset.strip())}", f"Added {counted(counts.added, 'case')}.{skipped}")
