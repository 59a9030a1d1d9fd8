"""Langfuse's SDKs."""

from __future__ import annotations

from spanloop_evals._data import as_dict, count, first, label, number, parse_structure
from spanloop_evals._traces.dialects import genai
from spanloop_evals._traces.dialects.payloads import call_arguments
from spanloop_evals._traces.dialects.usage import set_usage_object
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import Kind, RawSpan, SpanFacts

_KINDS: dict[str | None, Kind] = {
    "generation": "llm",
    "tool": "tool",
    "agent": "agent",
    "retriever": "retriever",
    "embedding": "other",
    "event": "other",
}


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    get = raw.attributes.get
    facts.kind = _KINDS.get(label(get("langfuse.observation.type")), "step")
    facts.failed |= get("langfuse.observation.level") == "ERROR"
    facts.model = label(get("langfuse.observation.model.name"))
    if usage := as_dict(get("langfuse.observation.usage_details")):
        # In Langfuse's own keys every token is in one bucket only.
        if (output := count(usage.get("output"))) is not None:
            usage = usage | {"output": output + sum(count(n) or 0 for k, n in usage.items() if k.startswith("output_"))}
        set_usage_object(facts, usage, cache_apart=True)
        facts.cost_usd = number(as_dict(get("langfuse.observation.cost_details")).get("total"))


def content(raw: RawSpan, span: Span) -> None:
    attributes = raw.attributes
    span.input = call_arguments(
        parse_structure(first(attributes, "langfuse.observation.input", "langfuse.trace.input"))
    )
    span.output = parse_structure(first(attributes, "langfuse.observation.output", "langfuse.trace.output"))
    genai.content(raw, span)
