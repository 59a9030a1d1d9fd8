"""Datasets: their versions and cases, and the ways to change them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from spanloop_collector.http.context import CanRead, CanWrite
from spanloop_collector.http.paging import BY_NAME, BY_TIME, DEFAULT_LIMIT, Limit, Page, cursor_after, page, position
from spanloop_collector.services.datasets import editing
from spanloop_collector.services.datasets.editing import MAX_TRACES_AT_ONCE
from spanloop_collector.services.datasets.reading import CaseFilter, diff_versions, first_page, get_case, iter_cases
from spanloop_collector.services.datasets.versions import get_version, list_datasets, list_versions
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_evals._calibration import TraceId

router = APIRouter(tags=["datasets"])

MAX_CASES_AT_ONCE = 200_000

_CASE_POSITION = TypeAdapter(tuple[str, str])


class CaseQuery(CaseFilter):
    version: str | None = Field(None, description="The latest by default")
    allow_purged: bool = Field(False, description="Read what is left of a version from which cases were erased")
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = None


class CasePage(Page[dict[str, Any]]):
    version: str
    purged: int


class VersionItem(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str = Field(validation_alias="dataset")
    version: str
    kind: str = Field(description="failure, regression (all passed in production), golden (any other mix) or empty")
    cases: int
    failing: int
    passing: int
    purged: int = Field(description="Cases that a deletion has since erased from this version")
    created_ns: int


class Counts(BaseModel):
    dataset: VersionItem = Field(validation_alias="version")
    added: int
    updated: int
    skipped: int
    kept: list[str] = Field(description="Among the skipped: cases that stay as a person changed or removed them")


class Diff(BaseModel):
    old: str
    new: str
    added: list[str]
    removed: list[str]
    changed: dict[str, list[str]] = Field(description="The fields that differ, by case id")
    unchanged: int


class NewCases(BaseModel, extra="forbid"):
    cases: list[Any] = Field(max_length=MAX_CASES_AT_ONCE)
    overwrite: bool = Field(False, description="Also undo people's edits and removals")


class ChosenTraces(BaseModel, extra="forbid"):
    """The traces to add. Give `trace_ids` or `where`."""

    trace_ids: list[TraceId] = Field(default_factory=list, max_length=MAX_TRACES_AT_ONCE)
    where: TraceFilter | None = Field(None, description="Production traces, unless it names another origin")
    limit: int = Field(1000, ge=1, le=MAX_TRACES_AT_ONCE, description="How many of the newest matches")


@router.get("/datasets", response_model=Page[VersionItem])
def datasets(access: CanRead, limit: Annotated[Limit, Query()] = DEFAULT_LIMIT, cursor: str | None = None) -> Any:
    """List the latest version of each dataset, by name."""
    found = list_datasets(access.store, access.project, limit + 1, position(cursor, BY_NAME) or "")
    return page(found, limit, lambda version: version.dataset)


@router.get("/datasets/{name}", response_model=VersionItem)
def dataset(access: CanRead, name: str, version: str | None = None) -> Any:
    """Return one version, the latest by default."""
    return get_version(access.store, access.project, name, version, allow_purged=True)


@router.get("/datasets/{name}/versions", response_model=Page[VersionItem])
def versions(
    access: CanRead, name: str, limit: Annotated[Limit, Query()] = DEFAULT_LIMIT, cursor: str | None = None
) -> Any:
    """List every step of the history, newest first. A version is listed again if the dataset came back to it."""
    found = list_versions(access.store, access.project, name, limit + 1, position(cursor, BY_TIME))
    return page(found, limit, lambda version: (version.changes, version.version))


@router.get("/datasets/{name}/diff", response_model=Diff)
def diff(access: CanRead, name: str, old: str, new: str | None = None) -> Any:
    """Return what changed from version `old` to `new`, which is the latest by default."""
    before, after = (get_version(access.store, access.project, name, version) for version in (old, new))
    changes = diff_versions(access.store, access.project, before, after)
    return {"old": before.version, "new": after.version, **asdict(changes)}


@router.get("/datasets/{name}/cases", response_model=CasePage)
def cases(access: CanRead, name: str, query: Annotated[CaseQuery, Query()]) -> Any:
    """List a version's cases in order of id. The cursor stays on the version of the first page.

    A page of long cases ends after about 16 MiB, and so may hold fewer than the limit.
    """
    pinned, after = position(query.cursor, _CASE_POSITION) or (query.version, "")
    version = get_version(access.store, access.project, name, pinned, query.allow_purged)
    found = iter_cases(access.store, access.project, version, query, after, query.limit + 1)
    shown, has_more = first_page(found, query.limit)
    cursor = cursor_after((version.version, shown[-1].id)) if has_more else None
    listed = {"items": [case.to_json() for case in shown], "next_cursor": cursor}
    return {**listed, "version": version.version, "purged": version.purged}


@router.post("/datasets/{name}/cases", response_model=Counts)
def add_cases(access: CanWrite, name: str, body: NewCases) -> Any:
    """Add or update cases, all or none. The dataset is made if it is new."""
    cases = editing.parse_cases(_taken(body.cases))
    return _recorded(access, editing.put_cases(access.store, access.project, name, cases, body.overwrite))


def _recorded(access: CanWrite, counts: editing.CaseCounts) -> editing.CaseCounts:
    if counts.added or counts.updated:
        access.record("dataset", counts.version.dataset, counts.summary)
    return counts


def _taken(items: list[Any]) -> Iterator[Any]:
    """Yield each item and empty it afterwards, so that a large import is not held as JSON and as cases at once."""
    for item in items:
        yield item
        if isinstance(item, dict):
            item.clear()


@router.post("/datasets/{name}/traces", response_model=Counts)
def add_chosen_traces(access: CanWrite, name: str, body: ChosenTraces) -> Any:
    """Add traces as cases. A case that a person removed comes back only if its trace is named."""
    if (body.where is None) == (not body.trace_ids):
        raise HTTPException(422, "give either trace_ids or where")
    if body.where:
        counts = editing.add_matches(access.store, access.project, name, body.where, body.limit, access.base_url)
    else:
        counts = editing.add_traces(access.store, access.project, name, body.trace_ids, access.base_url)
    return _recorded(access, counts)


@router.get("/datasets/{name}/cases/{case_id:path}")
def case(access: CanRead, name: str, case_id: str, version: str | None = None) -> dict[str, Any]:
    """Return one case of a version, the latest by default."""
    found = get_version(access.store, access.project, name, version, allow_purged=True)
    return get_case(access.store, access.project, found, case_id).to_json()


@router.patch("/datasets/{name}/cases/{case_id:path}", response_model=VersionItem)
def edit(access: CanWrite, name: str, case_id: str, fields: Annotated[dict[str, Any], Body()]) -> Any:
    """Replace the given fields of a case, such as `expected`. From then on no rule changes it."""
    version = editing.edit_case(access.store, access.project, name, case_id, fields)
    access.record("dataset", name, f"Edited the case {case_id}.")
    return version


@router.delete("/datasets/{name}/cases/{case_id:path}", response_model=VersionItem)
def remove(access: CanWrite, name: str, case_id: str) -> Any:
    """Take a case out of the next version. No rule adds it again; earlier versions keep it."""
    version = editing.remove_case(access.store, access.project, name, case_id)
    access.record("dataset", name, f"Removed the case {case_id}.")
    return version
