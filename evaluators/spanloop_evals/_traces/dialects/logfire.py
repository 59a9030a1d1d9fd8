"""Logfire, which names spans by template and writes a function's arguments as attributes."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import as_dict, dig, label, parse
from spanloop_evals._traces.dialects import genai
from spanloop_evals._traces.dialects.usage import set_usage_object
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import RawSpan, SpanFacts

_OUTCOME = {"response_data", "gen_ai.output.messages", "gen_ai.response.id"}


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    get = raw.attributes.get
    genai.facts(raw, facts)
    if "{" in raw.name or get("logfire.msg_template") == raw.name:
        facts.name = label(get("logfire.msg")) or raw.name
    span_type = get("logfire.span_type")
    if span_type == "pending_span":  # announces a span that is sent again when it ends
        facts.kind, facts.tool_name, facts.agent_name = "other", None, None
    elif facts.kind == "other" and span_type == "span" and "logfire.json_schema" in raw.attributes:
        facts.kind = "step"
    elif facts.kind == "llm" and facts.cached_input_tokens is None:
        if usage := as_dict(get("gen_ai.usage.raw")) or as_dict(as_dict(get("response_data")).get("usage")):
            set_usage_object(facts, usage, cache_apart=True)
        elif span_type == "span" and facts.input_tokens is None and not facts.failed:
            # A streamed call's outcome follows in a log beside it.
            facts.stub = "request_data" in raw.attributes and not raw.attributes.keys() & _OUTCOME


def content(raw: RawSpan, span: Span) -> None:
    attributes = raw.attributes
    if span.kind == "llm":
        span.input, span.output = parse(attributes.get("request_data")), parse(attributes.get("response_data"))
    genai.content(raw, span)
    if span.kind == "step" and "gen_ai.operation.name" not in attributes:
        schemas = as_dict(as_dict(attributes.get("logfire.json_schema")).get("properties"))
        values: dict[str, Any] = {
            key: parse(attributes[key]) if dig(schema, "type") in ("object", "array", "null") else attributes[key]
            for key, schema in schemas.items()
            if key in attributes
        }
        span.output = values.pop("return", None)
        span.input = values or None
