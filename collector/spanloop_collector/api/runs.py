"""Stored experiment runs, their reports, and the gate's verdict on two."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, Field

from spanloop_collector.http.context import CanRead, CanWrite
from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.services.errors import as_invalid
from spanloop_collector.services.runs import get_run, save_run
from spanloop_collector.store.datasets.runs import RunItem, list_runs
from spanloop_evals._experiments import Comparison, build_report, compare, parse_run

router = APIRouter(tags=["runs"])


class RunQuery(BaseModel):
    dataset: str | None = Field(None, description="NAME or NAME@VERSION")
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = None


@router.post("/runs", response_model=RunItem)
def save(access: CanWrite, body: Annotated[dict[str, Any], Body()]) -> Any:
    """Store a run. Of several copies with one run_id, the one with the most trials counts."""
    with as_invalid():
        run = parse_run(body)
    return save_run(access.store, access.project, run)


@router.get("/runs", response_model=Page[RunItem])
def runs(access: CanRead, query: Annotated[RunQuery, Query()]) -> Any:
    """List the stored runs, newest first."""
    found = list_runs(access.store, access.project, query.limit + 1, position(query.cursor, BY_TIME), query.dataset)
    return page(found, query.limit, lambda item: (item.started_ns, item.run_id))


@router.get("/runs/{run_id}")
def run(access: CanRead, run_id: str) -> dict[str, Any]:
    """Return a run with every trial, as it was sent."""
    found = get_run(access.store, access.project, run_id)
    return found.run.to_json() | ({"purged_cases": found.purged_cases} if found.purged_cases else {})


@router.get("/runs/{run_id}/report")
def run_report(access: CanRead, run_id: str) -> dict[str, Any]:
    """Return the report that `spanloop run --json` printed."""
    return build_report(get_run(access.store, access.project, run_id).run).to_json()


@router.get("/runs/{run_id}/comparison")
def comparison(
    access: CanRead, run_id: str, base: str, margin: Annotated[float, Query(gt=0, lt=1)] = 0.05
) -> Comparison:
    """Return the gate's verdict on this run against the run `base`."""
    old, new = (get_run(access.store, access.project, id).run for id in (base, run_id))
    return compare(old, new, margin=margin)
