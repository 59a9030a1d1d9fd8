"""The forms that group notes and change issues. Their addresses call an issue a cause."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Form, Response

from spanloop_collector.services.errors import ServiceError
from spanloop_collector.services.issues.analysis import Analysis
from spanloop_collector.services.issues.model import DEFAULT_SEVERITY, Description, Name, Severity
from spanloop_collector.services.issues.ranking import Ranking
from spanloop_collector.services.issues.suggestions import suggest_causes
from spanloop_collector.services.issues.to_dataset import DEFAULT_CASES, add_issue
from spanloop_collector.web.context import Administering, Writing
from spanloop_collector.web.templating import segment
from spanloop_evals._render import counted

router = APIRouter()

Text = Annotated[str, Form()]
NameField = Annotated[Name, Form()]
DescriptionField = Annotated[Description, Form()]
SeverityField = Annotated[Severity, Form()]
NoteIds = Annotated[list[str] | None, Form(alias="note")]


@router.post("/causes")
def group_notes(
    context: Writing,
    name: NameField,
    ids: NoteIds = None,
    description: DescriptionField = "",
    severity: SeverityField = DEFAULT_SEVERITY,
) -> Response:
    if not ids:
        return context.redirect("/issues", "Tick the notes that belong together first.")
    cause = Analysis(context.store, context.project).group(ids, name, description, severity)
    return context.redirect("/issues", f"Grouped {counted(len(ids), 'note')} under “{cause.name}”.")


@router.post("/causes/suggestions")
def suggest(context: Administering, judge: Text = "") -> Response:
    try:
        done = suggest_causes(Analysis(context.store, context.project), context.online.judges, judge)
    except ServiceError as error:
        why = str(error)
        return context.redirect("/issues", why[0].upper() + why[1:])
    rest = f" Ask again for the other {done.ungrouped - done.asked:,}." if done.asked < done.ungrouped else ""
    return context.redirect("/issues", f"The model grouped {done.suggested:,} of {counted(done.asked, 'note')}.{rest}")


@router.post("/causes/suggestions/dismiss")
def dismiss(context: Writing, ids: NoteIds = None) -> Response:
    Analysis(context.store, context.project).dismiss_suggestions(ids or [])
    return context.redirect("/issues", f"Dismissed the suggestion for {counted(len(ids or []), 'note')}.")


@router.post("/causes/{cause_id}")
def edit(
    context: Writing, cause_id: str, name: NameField, severity: SeverityField, description: DescriptionField = ""
) -> Response:
    analysis = Analysis(context.store, context.project)
    now, given = analysis.cause(cause_id), {"name": name, "description": description, "severity": severity}
    # The form sends every field. Those that it leaves alone must not undo another person's change.
    changed: dict[str, Any] = {field: value for field, value in given.items() if value != getattr(now, field)}
    analysis.edit(cause_id, **changed)
    return context.redirect(f"/issues/{cause_id}", "Saved.")


@router.post("/causes/{cause_id}/merge")
def merge(context: Writing, cause_id: str, into: Text) -> Response:
    cause = Analysis(context.store, context.project).merge(cause_id, into)
    return context.redirect(f"/issues/{cause.cause_id}", f"Merged into “{cause.name}”.")


@router.post("/causes/{cause_id}/remove")
def remove(context: Writing, cause_id: str) -> Response:
    Analysis(context.store, context.project).remove(cause_id)
    return context.redirect("/issues", "The cause is removed, and its notes are ungrouped.")


@router.post("/causes/{cause_id}/ungroup")
def ungroup(context: Writing, cause_id: str, note: Text) -> Response:
    Analysis(context.store, context.project).ungroup(cause_id, note)
    return context.redirect(f"/issues/{cause_id}", "The note is ungrouped.")


@router.post("/causes/{cause_id}/dataset")
def add_to_dataset(context: Writing, cause_id: str, dataset: Text) -> Response:
    store, project, ranking = context.store, context.project, Ranking(context.store, context.project)
    cause = ranking.analysis.cause(cause_id)
    counts = add_issue(store, ranking, project, dataset.strip(), cause, DEFAULT_CASES, context.base_url)
    skipped = f" {counts.skipped:,} had been added before." if counts.skipped else ""
    return context.redirect(f"/datasets/{segment(dataset.strip())}", f"Added {counted(counts.added, 'case')}.{skipped}")
