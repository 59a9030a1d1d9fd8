"""Traces, and figures over them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field, TypeAdapter

from spanloop_collector.api.grouping import grouping
from spanloop_collector.api.scores import Score
from spanloop_collector.http.context import CanRead, TraceId
from spanloop_collector.http.downloads import spooled
from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.store.traces import metrics
from spanloop_collector.store.traces.feedback import feedback_of, get_feedback
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_collector.store.traces.listing import Sort, list_traces
from spanloop_collector.store.traces.scores import scores_of_traces
from spanloop_collector.store.traces.spans import opened_trace
from spanloop_evals._traces import Document, Span, ToolCall, whole_span

router = APIRouter(tags=["traces"])


_SPAN = TypeAdapter(Span)


class TraceQuery(TraceFilter):
    sort: Sort = Field("newest", description="The largest comes first")
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = None


class SeriesQuery(TraceFilter):
    bucket_seconds: int | None = Field(None, ge=1, le=10**9, description="Without it, one row for each group")
    group_by: str | None = grouping(metrics.TRACE_GROUPS)


class Usage(BaseModel):
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cost_usd: float | None


class Totals(Usage):
    traces: int
    spans: int


class SeriesRow(Usage):
    start_ns: int | None
    group: str | None
    traces: int
    errors: int
    error_rate: float
    error_rate_interval: tuple[float, float]
    p50_ms: float
    p95_ms: float
    p99_ms: float
    unpriced_traces: int = Field(description="Traces with tokens that cost_usd leaves out, for want of a price")


class Feedback(BaseModel):
    passed: bool
    comment: str | None
    user_id: str | None
    given_ns: int


class TraceFields(Usage):
    trace_id: str
    name: str
    service: str | None
    version: str | None
    environment: str | None
    session_id: str | None
    user_id: str | None
    tags: list[str]
    variants: dict[str, str]
    origin: str | None
    rootless: bool
    start_ns: int
    duration_ms: float
    input: Any
    output: Any
    question: Any = Field(description="This turn's question, where the input holds a whole conversation")
    answer: Any = Field(description="This turn's answer, where the output holds a whole conversation")
    error: str | None
    span_count: int
    error_spans: int
    llm_calls: int
    scores: list[Score]
    feedback: list[Feedback]


class TraceItem(TraceFields):
    metadata: dict[str, str] = Field(description="As filters see it: each value as text, and nested keys with dots")
    status: str
    cut: bool = Field(description="A value above was cut to 32 KiB. The trace itself has it whole")


class WholeTrace(TraceFields):
    metadata: dict[str, Any]
    root_span_id: str | None
    tool_calls: list[ToolCall]
    documents: list[Document]
    spans: list[Span]


@router.get("/stats", response_model=Totals)
def stats(access: CanRead, where: Annotated[TraceFilter, Query()]) -> Any:
    """Totals over the matching traces. Each span and each model call counts once."""
    return metrics.totals(access.store, access.project, where)


@router.get("/stats/series", response_model=Page[SeriesRow])
def series(access: CanRead, query: Annotated[SeriesQuery, Query()]) -> Any:
    """Latency, tokens, cost and error rate, over time and by group."""
    return {"items": metrics.series(access.store, access.project, query, query.bucket_seconds, query.group_by)}


@router.get("/traces", response_model=Page[TraceItem])
def traces(access: CanRead, query: Annotated[TraceQuery, Query()]) -> Any:
    """The matching traces, newest first unless another order is asked for."""
    after = position(query.cursor, BY_TIME)
    found = list_traces(access.store, access.project, query, query.limit + 1, after, query.sort)
    listed = page(found, query.limit, lambda trace: trace.position)
    votes = feedback_of(access.store, access.project, [trace.trace_id for trace in found])
    items = [{**_values(trace), "feedback": votes.get(trace.trace_id, [])} for trace in listed["items"]]
    return listed | {"items": items}


@router.get("/traces/{trace_id}", response_model=WholeTrace)
def trace(access: CanRead, trace_id: TraceId) -> Response:
    """One trace with its spans, current scores and feedback."""
    with opened_trace(access.store, access.project, trace_id) as found:
        if found is None:
            raise HTTPException(404, f"there is no trace {trace_id}")
        values = {
            **_values(found),
            "span_count": len(found.spans),
            "scores": scores_of_traces(access.store, access.project, [trace_id], details=True).get(trace_id, []),
            "feedback": get_feedback(access.store, access.project, trace_id),
            "spans": [],
        }
        return spooled(_json(WholeTrace.model_validate(values, from_attributes=True), found.spans), "application/json")


def _values(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _json(trace: WholeTrace, spans: list[Span]) -> Iterator[bytes]:
    """Yield a trace's JSON a span at a time. A long agent's is far larger than the trace in memory."""
    yield trace.model_dump_json(exclude={"spans"}, by_alias=True).encode().removesuffix(b"}") + b',"spans":['
    for place, span in enumerate(spans):
        yield (b"," if place else b"") + _SPAN.dump_json(whole_span(span))
    yield b"]}"
