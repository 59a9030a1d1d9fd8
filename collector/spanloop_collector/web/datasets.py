"""Datasets: their cases and versions, what changed between two, and editing what a case expects."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

from fastapi import Form, Query, Response

from spanloop_collector.http.context import TRACE_ID
from spanloop_collector.http.downloads import spooled
from spanloop_collector.services.datasets.editing import add_traces, edit_case, remove_case
from spanloop_collector.services.datasets.naming import archived, typed_name
from spanloop_collector.services.datasets.reading import (
    CaseFilter,
    diff_versions,
    first_page,
    get_case,
    iter_cases,
    within_table_limit,
)
from spanloop_collector.services.datasets.versions import get_version, list_datasets, list_versions, with_parents
from spanloop_collector.services.errors import Conflict, Invalid, NotFound, as_invalid
from spanloop_collector.store.admin.deletions import deleted_at
from spanloop_collector.store.admin.edits import list_edits
from spanloop_collector.store.datasets.versions import Version
from spanloop_collector.web.content import json_text
from spanloop_collector.web.context import PageContext, Reading, Writing
from spanloop_collector.web.filtering import PageNumber, paged
from spanloop_collector.web.forms import Text, page_router
from spanloop_collector.web.templating import link, segment, set_cookie
from spanloop_collector.web.traces import DATASET_COOKIE
from spanloop_evals._cases import file_parts
from spanloop_evals._statistics import in_holdout

router = page_router()

CASES_PER_PAGE = 50
CHANGES_PER_PAGE = 20
MAX_VERSIONS = 200


class _Listing(CaseFilter):
    version: str | None = None
    after: str = ""


class _Download(_Listing):
    format: Literal["jsonl", "json", "csv", "xlsx"] = "jsonl"


@router.get("/datasets")
def datasets(context: Reading) -> Response:
    found = list_datasets(context.store, context.project)
    return context.render("datasets.html", datasets=found, archived=archived(context.store, context.project, found))


@router.get("/datasets/{name}")
def cases(context: Reading, name: str, query: Annotated[_Listing, Query()]) -> Response:
    version = get_version(context.store, context.project, name, query.version, allow_purged=True)
    found = iter_cases(context.store, context.project, version, query, query.after, CASES_PER_PAGE + 1)
    shown, has_more = first_page(found, CASES_PER_PAGE)
    latest = get_version(context.store, context.project, name) if query.version else version
    return context.render(
        "dataset.html",
        version=version,
        latest=latest,
        archived=archived(context.store, context.project, [latest]).get(name),
        query=query,
        cases=shown,
        more=has_more,
        in_holdout=in_holdout,
    )


@router.get("/datasets/{name}/versions")
def versions(context: Reading, name: str) -> Response:
    found = list_versions(context.store, context.project, name, MAX_VERSIONS)
    cut, edits = len(found) == MAX_VERSIONS, list_edits(context.store, context.project, "dataset", name)
    return context.render(
        "dataset_versions.html", version=found[0], versions=found, steps=with_parents(found), cut=cut, edits=edits
    )


@router.get("/datasets/{name}/diff")
def diff(context: Reading, name: str, old: str, new: str | None = None, page: PageNumber = 1) -> Response:
    before, after = (get_version(context.store, context.project, name, each, allow_purged=True) for each in (old, new))
    found = diff_versions(context.store, context.project, before, after)
    paging = paged([*found.changed, *found.added, *found.removed], page, CHANGES_PER_PAGE)

    def held(version: Version, id: str, absent: list[str]) -> dict[str, Any] | None:
        return None if id in absent else get_case(context.store, context.project, version, id).to_json()

    changes = [(id, held(before, id, found.added), held(after, id, found.removed)) for id in paging["rows"]]
    return context.render("dataset_diff.html", old=before, version=after, diff=found, changes=changes, **paging)


@router.get("/datasets/{name}/download")
def download(context: Reading, name: str, query: Annotated[_Download, Query()]) -> Response:
    found, format = get_version(context.store, context.project, name, query.version), query.format
    cases = iter_cases(context.store, context.project, found, query)
    disposition = f"attachment; filename*=UTF-8''{segment(f'{name}-{found.version}.{format}')}"
    with as_invalid():
        parts = file_parts(within_table_limit(cases) if format in ("csv", "xlsx") else cases, format)
        return spooled(parts, "application/octet-stream", {"content-disposition": disposition})


@router.get("/datasets/{name}/case")
def case_page(context: Reading, name: str, id: str, version: str | None = None) -> Response:
    return _case_page(context, name, id, version)


@router.post("/datasets/{name}/case")
def save_expected(context: Writing, name: str, id: str, seen: Text, answer: Text = "", others: Text = "") -> Response:
    try:
        current = get_case(context.store, context.project, get_version(context.store, context.project, name), id)
    except NotFound:
        raise NotFound("someone has removed this case, so nothing was saved; you can add it again by hand") from None
    try:
        expected = _expected_from_form(answer.replace("\r\n", "\n"), others, bare=isinstance(current.expected, str))
        saved = edit_case(context.store, context.project, name, id, {"expected": expected}, seen_hash=seen)
    except (Conflict, Invalid) as error:
        return _case_page(context, name, id, None, (answer, others), str(error))
    context.record("dataset", name, f"Edited the case {id}.")
    return context.redirect(link(f"/datasets/{segment(name)}/case", id=id), f"Saved as version {saved.version}.")


@router.post("/datasets/{name}/remove")
def remove(context: Writing, name: str, id: str) -> Response:
    remove_case(context.store, context.project, name, id)
    context.record("dataset", name, f"Removed the case {id}.")
    return context.redirect(f"/datasets/{segment(name)}", f"Removed {id}. Earlier versions still hold it.")


@router.post("/datasets")
def add_trace(context: Writing, trace_id: Annotated[str, Form(pattern=TRACE_ID)], dataset: Text) -> Response:
    name = typed_name(dataset)
    counts = add_traces(context.store, context.project, name, [trace_id], context.base_url)
    if counts.added:
        context.record("dataset", name, counts.summary)
    notice = f"Added to the dataset {name}." if counts.added else f"The dataset {name} already holds this trace."
    response = context.redirect(link(f"/traces/{trace_id}", added=name), notice)
    set_cookie(context.request, response, DATASET_COOKIE, segment(name), seconds=365 * 86_400)
    return response


def _case_page(
    context: PageContext,
    name: str,
    id: str,
    pinned: str | None,
    typed: tuple[str, str] | None = None,
    problem: str = "",
) -> Response:
    version = get_version(context.store, context.project, name, pinned, allow_purged=True)
    case = get_case(context.store, context.project, version, id)
    answer, others = typed or _form_fields(case.expected)
    values = {"version": version, "pinned": pinned, "case": case, "held_out": in_holdout(id), "problem": problem}
    values["is_deleted"] = bool(case.source and deleted_at(context.store, context.project, case.source.trace_id or ""))
    return context.render("case.html", 422 if problem else 200, answer=answer, others=others, **values)


def _form_fields(expected: Any) -> tuple[str, str]:
    """Split an expected result into an answer in words, which anyone can edit, and the rest as JSON."""
    if expected is None or isinstance(expected, str):
        return expected or "", ""
    if isinstance(expected, dict) and isinstance(answer := expected.get("answer"), str) and answer.strip():
        others = {key: value for key, value in expected.items() if key != "answer"}
        return answer, json_text(others) if others else ""
    return "", json_text(expected)


def _expected_from_form(answer: str, others: str, bare: bool) -> Any:
    """Return the expected result that the form's two fields make.

    With `bare`, one that was plain text stays so, since the evaluators that read it count on that.
    """
    try:
        rest = json.loads(others) if others.strip() else None
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the other expectations are not valid JSON: {error}") from None
    if not answer.strip():
        return rest
    if rest is None:
        return answer if bare else {"answer": answer}
    if not isinstance(rest, dict) or "answer" in rest:
        raise Invalid('beside an expected answer, the other expectations must be a JSON object with no "answer"')
    return {"answer": answer, **rest}
