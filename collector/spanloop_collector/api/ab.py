"""A/B tests."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from spanloop_collector.api.traces import TraceQuery
from spanloop_collector.http.context import CanRead
from spanloop_collector.http.paging import BY_NAME, Page, page, position
from spanloop_collector.services.ab import compare_test
from spanloop_collector.store.traces.ab import AbTest, list_tests
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_evals._ab import AbResult

router = APIRouter(tags=["A/B tests"])


class AbQuery(TraceFilter):
    control: str | None = Field(
        None, description="By default the arm called control or baseline, else the first by name"
    )


@router.get("/ab", response_model=Page[AbTest])
def tests(access: CanRead, query: Annotated[TraceQuery, Query()]) -> Any:
    """List the tests that the matching production traces took part in, by name."""
    found = list_tests(access.store, access.project, query, query.limit + 1, position(query.cursor, BY_NAME) or "")
    return page(found, query.limit, lambda item: item.test)


@router.get("/ab/{test:path}")
def comparison(access: CanRead, test: str, query: Annotated[AbQuery, Query()]) -> AbResult:
    """Compare each arm with the control on sampled scores, feedback, errors, latency and cost."""
    return compare_test(access.store, access.project, test, query, query.control)
