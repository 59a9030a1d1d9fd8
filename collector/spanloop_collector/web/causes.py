"""The forms that group notes and change issues. Their addresses call an issue a cause."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import Form, Response

from spanloop_collector.services.datasets.naming import typed_name
from spanloop_collector.services.errors import ServiceError
from spanloop_collector.services.issues.analysis import Analysis
from spanloop_collector.services.issues.model import DEFAULT_SEVERITY, Description, Name, Severity
from spanloop_collector.services.issues.ranking import Ranking
from spanloop_collector.services.issues.suggestions import suggest_causes
from spanloop_collector.services.issues.to_dataset import DEFAULT_CASES, add_issue
from spanloop_collector.web.context import Administering, Writing
from spanloop_collector.web.forms import Text, page_router
from spanloop_collector.web.templating import segment
from spanloop_evals._render import counted

router = page_router()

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
    analysis = Analysis(context.store, context.project)
    # The page offered only notes that were in no issue. Those that someone has grouped since stay where they are.
    grouped = {note.note_id for note in analysis.notes if note.cause_id}
    free = [id for id in ids if id not in grouped]
    left = f" {counted(len(ids) - len(free), 'note')} had been grouped meanwhile." if len(free) < len(ids) else ""
    if not free:
        return context.redirect("/issues", f"Nothing was changed.{left}")
    cause = analysis.group(free, name, description, severity)
    context.record("issue", cause.cause_id, f"Added {counted(len(free), 'note')}.")
    return context.redirect("/issues", f"Grouped {counted(len(free), 'note')} under “{cause.name}”.{left}")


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
    context: Writing,
    cause_id: str,
    name: NameField,
    severity: SeverityField,
    description: DescriptionField = "",
    was_name: Text = "",
    was_description: Text = "",
    was_severity: Text = "",
) -> Response:
    analysis = Analysis(context.store, context.project)
    now, given = analysis.cause(cause_id), {"name": name, "description": description, "severity": severity}
    # The form sends every field, and what each showed. Those left alone must not undo another person's change.
    shown = (was_name, was_description.strip(), was_severity) if was_name else (now.name, now.description, now.severity)
    pairs = zip(given.items(), shown, strict=True)
    changed: dict[str, Any] = {field: value for (field, value), was in pairs if str(value) != str(was)}
    if changed:
        analysis.edit(cause_id, **changed)
        context.record("issue", cause_id, f"Changed its {' and '.join(changed)}.")
    return context.redirect(f"/issues/{cause_id}", "Saved.")


@router.post("/causes/{cause_id}/merge")
def merge(context: Writing, cause_id: str, into: Text) -> Response:
    cause = Analysis(context.store, context.project).merge(cause_id, into)
    context.record("issue", cause.cause_id, f"Merged {cause_id} into it.")
    return context.redirect(f"/issues/{cause.cause_id}", f"Merged into “{cause.name}”.")


@router.post("/causes/{cause_id}/remove")
def remove(context: Writing, cause_id: str) -> Response:
    Analysis(context.store, context.project).remove(cause_id)
    return context.redirect("/issues", "The cause is removed, and its notes are ungrouped.")


@router.post("/causes/{cause_id}/ungroup")
def ungroup(context: Writing, cause_id: str, note: Text) -> Response:
    Analysis(context.store, context.project).ungroup(cause_id, note)
    context.record("issue", cause_id, "Took a note out.")
    return context.redirect(f"/issues/{cause_id}", "The note is ungrouped.")


@router.post("/causes/{cause_id}/dataset")
def add_to_dataset(context: Writing, cause_id: str, dataset: Text) -> Response:
    store, project, ranking = context.store, context.project, Ranking(context.store, context.project)
    cause = ranking.analysis.cause(cause_id)
    name = typed_name(dataset)
    counts = add_issue(store, ranking, project, name, cause, DEFAULT_CASES, context.base_url)
    context.record("dataset", name, counts.summary)
    return context.redirect(f"/datasets/{segment(name)}", counts.summary)
