"""Traceloop's OpenLLMetry. Its model spans follow the GenAI conventions, old or new."""

from __future__ import annotations

from spanloop_evals._data import label, parse
from spanloop_evals._traces.dialects import genai, messages
from spanloop_evals._traces.dialects.payloads import call_arguments
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import Kind, RawSpan, SpanFacts

_KINDS: dict[str | None, Kind] = {"workflow": "agent", "agent": "agent", "tool": "tool"}


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    get = raw.attributes.get
    genai.facts(raw, facts)
    if request := get("llm.request.type"):
        facts.kind = "llm" if request in ("chat", "completion") else "other"
    elif facts.kind not in ("llm", "retriever") or "gen_ai.operation.name" not in raw.attributes:
        facts.kind = _KINDS.get(label(get("traceloop.span.kind")), "step")
        name = label(get("traceloop.entity.name"))
        facts.tool_name = (name or facts.tool_name) if facts.kind == "tool" else None
        facts.agent_name = (name or facts.agent_name) if facts.kind == "agent" else None


def content(raw: RawSpan, span: Span) -> None:
    given = parse(raw.attributes.get("traceloop.entity.input"))
    returned = parse(raw.attributes.get("traceloop.entity.output"))
    # Its LangChain instrumentor puts the callback's other arguments beside the value.
    if isinstance(given, dict) and {"inputs", "kwargs"} <= given.keys():
        given = given["inputs"] or given.get("input_str")
    if isinstance(returned, dict) and returned.keys() in ({"outputs", "kwargs"}, {"output", "kwargs"}):
        returned = returned.get("outputs", returned.get("output"))
    span.input = call_arguments(given)
    span.output = messages.unwrap_result(returned) if span.kind == "tool" else returned
    genai.content(raw, span)
