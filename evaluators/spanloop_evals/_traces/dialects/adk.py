"""Google's Agent Development Kit, in its `gcp.vertex.agent.*` schema."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import parse
from spanloop_evals._traces.dialects import genai
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import RawSpan, SpanFacts


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    genai.facts(raw, facts)
    if facts.kind == "tool" and (facts.tool_name or "").startswith("(merged"):  # repeats a batch of parallel calls
        facts.kind, facts.tool_name = "step", None


def content(raw: RawSpan, span: Span) -> None:
    def value(key: str) -> Any:
        return parse(raw.attributes.get(f"gcp.vertex.agent.{key}"))

    if span.kind == "tool":
        result = value("tool_response")
        span.input, span.output = value("tool_call_args"), None if result == {"result": "<not specified>"} else result
    else:
        span.input, span.output = value("llm_request") or None, value("llm_response") or None
    genai.content(raw, span)
