"""Spans across traces, and figures over them."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from spanloop_collector.api.grouping import grouping
from spanloop_collector.api.traces import Usage
from spanloop_collector.http.context import CanRead
from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.store.traces.across import SPAN_GROUPS, SpanFilter, list_spans, span_figures
from spanloop_collector.store.traces.listing import Sort

router = APIRouter(tags=["spans"])


class SpanQuery(SpanFilter):
    sort: Sort = Field("newest", description="The largest comes first")
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = None


class FiguresQuery(SpanFilter):
    group_by: str | None = grouping(SPAN_GROUPS)


class SpanItem(Usage):
    """Its usage includes that of the model calls beneath it. The fields from `service` on are its trace's."""

    trace_id: str
    span_id: str
    parent_id: str | None
    kind: str
    name: str
    tool_name: str | None
    agent_name: str | None
    model: str | None
    start_ns: int
    duration_ms: float
    status: str
    error: str | None
    input: Any
    output: Any
    cut: bool = Field(description="A value above was cut to 32 KiB. The trace has it whole")
    service: str | None
    version: str | None
    environment: str | None
    session_id: str | None
    user_id: str | None
    tags: list[str]
    metadata: dict[str, str]


class SpanGroup(Usage):
    group: str | None
    spans: int
    errors: int
    error_rate: float | None
    error_rate_interval: tuple[float, float]
    total_ms: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    unpriced_spans: int = Field(description="Model calls with tokens that cost_usd leaves out, for want of a price")


@router.get("/spans", response_model=Page[SpanItem])
def spans(access: CanRead, query: Annotated[SpanQuery, Query()]) -> Any:
    """The matching spans, newest first unless another order is asked for. A call that several record is listed once."""
    after = position(query.cursor, BY_TIME)
    found = list_spans(access.store, access.project, query, query.limit + 1, after, query.sort)
    return page(found, query.limit, lambda span: span.position)


@router.get("/stats/spans", response_model=Page[SpanGroup])
def figures(access: CanRead, query: Annotated[FiguresQuery, Query()]) -> Any:
    """Calls, errors, latency, tokens and cost, by tool, model, step or any grouping of traces."""
    return {"items": span_figures(access.store, access.project, query, query.group_by)}
