"""Datasets: their cases and versions, what changed between two, and editing what a case expects."""

from __future__ import annotations

import json
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Response

from spanloop_collector.http.context import TRACE_ID
from spanloop_collector.services.datasets.editing import add_traces, edit_case, remove_case
from spanloop_collector.services.datasets.reading import CaseFilter, diff_versions, get_case, iter_cases
from spanloop_collector.services.datasets.versions import get_version, list_datasets, list_versions, with_parents
from spanloop_collector.services.errors import Conflict, Invalid, as_invalid
from spanloop_collector.store.datasets.versions import Version
from spanloop_collector.web.content import json_text
from spanloop_collector.web.filtering import PageNumber, paged
from spanloop_collector.web.templating import link, segment, set_cookie
from spanloop_collector.web.traces import DATASET_COOKIE
from spanloop_collector.web.visit import Reading, Visit, Writing
from spanloop_evals._cases import dump_cases
from spanloop_evals._statistics import in_holdout

router = APIRouter()

CASES_PER_PAGE = 50
CHANGES_PER_PAGE = 20
MOST_VERSIONS = 200

Text = Annotated[str, Form()]


class _Listing(CaseFilter):
    version: str | None = None
    after: str = ""


@router.get("/datasets")
def datasets(visit: Reading) -> Response:
    return visit.render("datasets.html", datasets=list_datasets(visit.store, visit.project))


@router.get("/datasets/{name}")
def cases(visit: Reading, name: str, query: Annotated[_Listing, Query()]) -> Response:
    version = get_version(visit.store, visit.project, name, query.version, allow_purged=True)
    found = iter_cases(visit.store, visit.project, version, query, query.after, CASES_PER_PAGE + 1)
    shown = list(islice(found, CASES_PER_PAGE + 1))
    return visit.render(
        "dataset.html",
        version=version,
        latest=get_version(visit.store, visit.project, name) if query.version else version,
        query=query,
        cases=shown[:CASES_PER_PAGE],
        more=len(shown) > CASES_PER_PAGE,
        in_holdout=in_holdout,
    )


@router.get("/datasets/{name}/versions")
def versions(visit: Reading, name: str) -> Response:
    found = list_versions(visit.store, visit.project, name, MOST_VERSIONS)
    cut = len(found) == MOST_VERSIONS
    return visit.render("dataset_versions.html", version=found[0], versions=found, steps=with_parents(found), cut=cut)


@router.get("/datasets/{name}/diff")
def diff(visit: Reading, name: str, old: str, new: str | None = None, page: PageNumber = 1) -> Response:
    before, after = (get_version(visit.store, visit.project, name, version) for version in (old, new))
    found = diff_versions(visit.store, visit.project, before, after)
    paging = paged([*found.changed, *found.added, *found.removed], page, CHANGES_PER_PAGE)

    def held(version: Version, id: str, absent: list[str]) -> dict[str, Any] | None:
        return None if id in absent else get_case(visit.store, visit.project, version, id).to_json()

    changes = [(id, held(before, id, found.added), held(after, id, found.removed)) for id in paging["rows"]]
    return visit.render("dataset_diff.html", old=before, version=after, diff=found, changes=changes, **paging)


@router.get("/datasets/{name}/download")
def download(
    visit: Reading, name: str, version: str | None = None, format: Literal["jsonl", "json", "csv"] = "jsonl"
) -> Response:
    found = get_version(visit.store, visit.project, name, version)
    with as_invalid():
        body = dump_cases(list(iter_cases(visit.store, visit.project, found)), format)
    disposition = f"attachment; filename*=UTF-8''{segment(f'{name}-{found.version}.{format}')}"
    return Response(body, headers={"content-disposition": disposition}, media_type="application/octet-stream")


@router.get("/datasets/{name}/case")
def case_page(visit: Reading, name: str, id: str, version: str | None = None) -> Response:
    return _case_page(visit, name, id, version)


@router.post("/datasets/{name}/case")
def save_expected(visit: Writing, name: str, id: str, seen: Text, answer: Text = "", others: Text = "") -> Response:
    current = get_case(visit.store, visit.project, get_version(visit.store, visit.project, name), id)
    try:
        expected = _joined(answer.replace("\r\n", "\n"), others, bare=isinstance(current.expected, str))
        saved = edit_case(visit.store, visit.project, name, id, {"expected": expected}, seen_hash=seen)
    except (Conflict, Invalid) as error:
        return _case_page(visit, name, id, None, (answer, others), str(error))
    return visit.redirect(link(f"/datasets/{segment(name)}/case", id=id), f"Saved as version {saved.version}.")


@router.post("/datasets/{name}/remove")
def remove(visit: Writing, name: str, id: str) -> Response:
    remove_case(visit.store, visit.project, name, id)
    return visit.redirect(f"/datasets/{segment(name)}", f"Removed {id}. Earlier versions still hold it.")


@router.post("/datasets")
def add_trace(visit: Writing, trace_id: Annotated[str, Form(pattern=TRACE_ID)], dataset: Text) -> Response:
    name = dataset.strip()
    tally = add_traces(visit.store, visit.project, name, [trace_id], visit.base_url)
    notice = f"Added to the dataset {name}." if tally.added else f"The dataset {name} already holds this trace."
    response = visit.redirect(link(f"/traces/{trace_id}", added=name), notice)
    set_cookie(visit.request, response, DATASET_COOKIE, segment(name), seconds=365 * 86_400)
    return response


def _case_page(
    visit: Visit, name: str, id: str, pinned: str | None, typed: tuple[str, str] | None = None, problem: str = ""
) -> Response:
    version = get_version(visit.store, visit.project, name, pinned, allow_purged=True)
    case = get_case(visit.store, visit.project, version, id)
    answer, others = typed or _split(case.expected)
    values = {"version": version, "pinned": pinned, "case": case, "held_out": in_holdout(id), "problem": problem}
    return visit.render("case.html", 422 if problem else 200, answer=answer, others=others, **values)


def _split(expected: Any) -> tuple[str, str]:
    """An answer in words, which anyone can edit, and the rest as JSON."""
    if expected is None or isinstance(expected, str):
        return expected or "", ""
    if isinstance(expected, dict) and isinstance(answer := expected.get("answer"), str) and answer.strip():
        others = {key: value for key, value in expected.items() if key != "answer"}
        return answer, json_text(others) if others else ""
    return "", json_text(expected)


def _joined(answer: str, others: str, bare: bool) -> Any:
    """`bare` keeps an expected result that was plain text so, since the evaluators that read it count on that."""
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
