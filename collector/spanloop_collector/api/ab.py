"""A/B tests."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from spanloop_collector.api.datasets import refusals
from spanloop_collector.api.traces import TraceQuery
from spanloop_collector.http.context import Access, CanRead
from spanloop_collector.http.paging import BY_NAME, Page, page, position
from spanloop_collector.store.datasets.changes import NotFound
from spanloop_collector.store.traces.ab import evidence, list_tests
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_evals._ab import AbResult, compare_arms
from spanloop_evals._render import counted

router = APIRouter(tags=["A/B tests"])


class AbQuery(TraceFilter):
    control: str | None = Field(
        None, description="By default the arm called control or baseline, else the first by name"
    )


class AbTest(BaseModel):
    test: str
    arms: list[str]
    units: int
    traces: int
    first_ns: int
    last_ns: int


def compare_test(access: Access, test: str, where: TraceFilter, control: str | None = None) -> AbResult:
    found = evidence(access.store, access.project, test, where)
    if not found.assigned:
        raise NotFound(f"no matching trace is in an A/B test called {test!r}")
    result = compare_arms(test, found.assigned, found.observed, control)
    for rule, errors in sorted(found.unjudged.items()):
        result.warnings.append(f"The rule {rule} met {counted(errors, 'evaluator error')}: left out of its rates.")
    if found.unpriced and any(metric.kind == "cost" for metric in result.metrics):
        result.warnings.append(f"The cost of {counted(found.unpriced, 'trace')} is unknown: left out of the mean.")
    return result


@router.get("/ab", response_model=Page[AbTest])
def tests(access: CanRead, query: Annotated[TraceQuery, Query()]) -> Any:
    """The tests that the matching production traces took part in, by name."""
    found = list_tests(access.store, access.project, query, query.limit + 1, position(query.cursor, BY_NAME) or "")
    return page(found, query.limit, lambda item: item["test"])


@router.get("/ab/{test:path}")
def comparison(access: CanRead, test: str, query: Annotated[AbQuery, Query()]) -> AbResult:
    """Each arm against the control on sampled scores, feedback, errors, latency and cost."""
    with refusals():
        return compare_test(access, test, query, query.control)
