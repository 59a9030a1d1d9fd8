"""spanloop's own SDK: the GenAI conventions, with a function's arguments and result as exact JSON."""

from __future__ import annotations

from spanloop._genai import with_messages
from spanloop_evals._data import parse
from spanloop_evals._traces.dialects import genai
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import RawSpan, SpanFacts


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    genai.facts(raw, facts)
    if facts.kind == "other" or "spanloop.kind" in raw.attributes:
        facts.kind = "step"


def content(raw: RawSpan, span: Span) -> None:
    genai.content(raw, span)


def is_ours(raw: RawSpan) -> bool:
    return raw.scope.get("name") == "spanloop" or "spanloop.tool.read_only" in raw.attributes


def restore_exact(raw: RawSpan, span: Span) -> None:
    """Undo any interpretation: a case is run again from these values."""
    keys = ("spanloop.input", "spanloop.output")
    if span.kind == "tool" and is_ours(raw):
        keys = ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
    if keys[0] in raw.attributes:
        span.input = with_messages(parse(raw.attributes[keys[0]]), raw.attributes.get("gen_ai.input.messages"))
    if keys[1] in raw.attributes:
        span.output = parse(raw.attributes[keys[1]])
