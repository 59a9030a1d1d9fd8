"""One small reader for each way of writing a span's attributes.

A reader has `facts(raw, facts)`, which runs for every span at ingest, and `content(raw, span)`, which runs when a
trace is opened. Both fill in what they are given. To add one, write a module and name its marker below.
"""

from __future__ import annotations

from typing import Any, Protocol

from spanloop_evals._traces.dialects import (
    adk,
    langfuse,
    logfire,
    mlflow,
    openinference,
    sdk,
    traceloop,
    unmarked,
    vercel,
)
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import RawSpan, SpanFacts


class Dialect(Protocol):
    def facts(self, raw: RawSpan, facts: SpanFacts) -> None: ...
    def content(self, raw: RawSpan, span: Span) -> None: ...


_MARKERS: dict[str, Dialect] = {
    "openinference.span.kind": openinference,
    "spanloop.input": sdk,
    "spanloop.output": sdk,
    "spanloop.kind": sdk,
    "langfuse.observation.type": langfuse,
    "mlflow.spanType": mlflow,
    "ai.operationId": vercel,
    "traceloop.span.kind": traceloop,
    "llm.request.type": traceloop,
    "gcp.vertex.agent.llm_request": adk,
    "gcp.vertex.agent.tool_call_args": adk,
    "logfire.msg": logfire,
    "input.value": openinference,
    "output.value": openinference,
}


def dialect_of(attributes: dict[str, Any]) -> Dialect:
    for marker in _MARKERS:
        if marker in attributes:
            return _MARKERS[marker]
    return unmarked
