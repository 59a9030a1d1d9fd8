"""A span as its producer sent it, and the few facts about it that the store indexes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["agent", "step", "tool", "llm", "retriever", "other"]


@dataclass(slots=True)
class RawSpan:
    """An OTLP span in JSON values, with ids as lower-case hex. No dialect has been applied."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int
    status_code: int = 0  # 0 unset, 1 ok, 2 error
    status_message: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)  # name, time_ns, attributes
    links: list[dict[str, Any]] = field(default_factory=list)  # trace_id, span_id, attributes
    resource: dict[str, Any] = field(default_factory=dict)
    scope: dict[str, Any] = field(default_factory=dict)  # name, version, attributes
    otel_kind: int = 0
    dropped: int = 0  # attributes, events and links that the producer left out


@dataclass(slots=True)
class SpanFacts:
    """What can be told from one span alone, cheaply enough to do for every span at ingest."""

    span_id: str = ""
    parent_id: str | None = None
    start_ns: int = 0
    end_ns: int = 0
    name: str = ""  # for display
    service: str | None = None
    version: str | None = None
    environment: str | None = None
    producer: str = ""  # the library that made the span, and in which role
    kind: Kind = "other"
    tool_name: str | None = None
    agent_name: str | None = None
    failed: bool = False
    may_report_error: bool = False  # a tool's result has the words of an error, so the detectors should read it
    model: str | None = None
    provider: str | None = None
    response_id: str | None = None  # spans that share one describe the same model call
    authority: int = 0  # 0 to 255; among spans of one call, the highest gives the usage
    stub: bool = False  # a model span whose outcome another span reports; not a call of its own
    input_tokens: int | None = None  # includes the cached and the cache-written
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    total_tokens: int | None = None  # as reported, which may include tokens that are counted nowhere else
    cost_usd: float | None = None
    session_id: str | None = None
    user_id: str | None = None
    tags: tuple[str, ...] = ()
    variants: tuple[tuple[str, str, str, str], ...] = ()  # A/B test, arm, unit, and {arm: share} as JSON or ""
    origin: str | None = None  # "judge" or "experiment"; None for production traffic
    metadata: dict[str, Any] | None = None
    has_own_metadata: bool = False  # our SDK set some of it, as against a framework
    is_mcp: bool = False
    is_history: bool = False  # it was imported, or came days after it ended; the collector sets this
    trace_spans: int | None = None  # on a root: how many spans the trace has, where the SDK knows that no more follow
    trial: tuple[str, str] | None = None  # on the root of a turn of an experiment: the run's id and the case's
