"""Stored experiment runs, their reports, and the gate's verdict on two."""

from __future__ import annotations

import re
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Query
from pydantic import BaseModel, Field

from spanloop_collector.api.datasets import refusals
from spanloop_collector.http.context import Access, CanRead, CanWrite
from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.store.datasets.runs import RUN_ID, list_runs, save_run, stored_run
from spanloop_evals._experiments import Comparison, Run, compare, parse_run, report

router = APIRouter(tags=["runs"])


class RunQuery(BaseModel):
    dataset: str | None = Field(None, description="NAME or NAME@VERSION")
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = None


class RunItem(BaseModel):
    run_id: str
    name: str | None
    started_at: str | None
    dataset: str | None
    task: str | None
    replay: bool
    versions: dict[str, str]
    passed: bool
    cases: int
    trials: int
    pass_rate: float | None
    interval: tuple[float, float]
    purged_cases: list[str] = Field(description="Cases whose text a deletion erased; their outcomes still count")


@router.post("/runs", response_model=RunItem)
def save(access: CanWrite, body: Annotated[dict[str, Any], Body()]) -> Any:
    """Store a run. Of several copies with one run_id, the one with the most trials counts."""
    with refusals():
        run = parse_run(body)
        if not re.fullmatch(RUN_ID, run.run_id):
            raise ValueError("run_id: up to 200 letters, digits, '_', '.', ':', '+' and '-'")
        return save_run(access.store, access.project, run)


@router.get("/runs", response_model=Page[RunItem])
def runs(access: CanRead, query: Annotated[RunQuery, Query()]) -> Any:
    """Stored runs, newest first."""
    found = list_runs(access.store, access.project, query.limit + 1, position(query.cursor, BY_TIME), query.dataset)
    return page(found, query.limit, lambda item: (item["started_ns"], item["run_id"]))


@router.get("/runs/{run_id}")
def run(access: CanRead, run_id: str) -> dict[str, Any]:
    """A run with every trial, as it was sent."""
    found, purged = _stored(access, run_id)
    return found.to_json() | ({"purged_cases": purged} if purged else {})


@router.get("/runs/{run_id}/report")
def run_report(access: CanRead, run_id: str) -> dict[str, Any]:
    """What `spanloop run --json` printed."""
    return report(_stored(access, run_id)[0]).to_json()


@router.get("/runs/{run_id}/comparison")
def comparison(
    access: CanRead, run_id: str, base: str, margin: Annotated[float, Query(gt=0, lt=1)] = 0.05
) -> Comparison:
    """The gate's verdict on this run against the run `base`."""
    return compare(_stored(access, base)[0], _stored(access, run_id)[0], margin=margin)


def _stored(access: Access, run_id: str) -> tuple[Run, list[str]]:
    if (found := stored_run(access.store, access.project, run_id)) is None:
        raise HTTPException(404, f"there is no run {run_id!r}")
    return found
