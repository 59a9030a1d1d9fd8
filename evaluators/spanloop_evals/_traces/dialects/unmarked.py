"""Spans that no reader claims: the GenAI conventions, and then general rules for producers with names of their own.

A span with a model and token counts is a model call, and one that names a tool is a call of that tool.
"""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import count, first, label, parse, parse_structure
from spanloop_evals._traces.dialects import genai
from spanloop_evals._traces.dialects.usage import set_usage
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import RawSpan, SpanFacts


def _usage_keys(*names: str) -> tuple[str, ...]:
    return tuple(prefix + name for prefix in ("", "usage.", "llm.usage.", "llm.") for name in names)


_SENT = _usage_keys("input_tokens", "prompt_tokens")
_RECEIVED = _usage_keys("output_tokens", "completion_tokens")
_CACHED = _usage_keys("cache_read_tokens", "cache_read_input_tokens", "cached_tokens", "cached_input_tokens")
_WRITTEN = _usage_keys("cache_creation_tokens", "cache_creation_input_tokens", "cache_write_tokens")
_TOTAL = _usage_keys("total_tokens")
_USAGE = frozenset(_SENT + _RECEIVED)
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "model", "model_name", "llm.model", "llm.model_name")

# These match the end of a key, since each producer has a prefix of its own.
_TOOL_NAME = ("tool.name", "tool_name", "tool.definition.name", "tool.call.name")
_ARGUMENTS = ("tool.call.arguments", "tool.arguments", "tool.args", "tool.input", "tool_input", "tool_args")
_RESULT = ("tool.call.result", "tool.result", "tool.output", "tool_output", "tool_result")
_CALL_ID = ("tool.call.id", "tool_call_id", "tool_use_id")
_QUESTION = ("user_prompt", "user.prompt", "user_message")
_REPLY = ("model_output", "response.text", "response_text")


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    attributes = raw.attributes
    genai.facts(raw, facts)
    if facts.kind in ("llm", "other", "step") and facts.input_tokens is None and not _USAGE.isdisjoint(attributes):
        _flat_usage(attributes, facts)
    if facts.kind not in ("other", "step"):
        return
    if facts.model and facts.output_tokens and attributes.get("gen_ai.operation.name") != "embeddings":
        facts.kind = "llm"
    elif (name := label(_ending_in(attributes, _TOOL_NAME))) and attributes.get("span.type", "tool") == "tool":
        facts.kind, facts.tool_name = "tool", name
    if "gen_ai.operation.name" in attributes:
        facts.session_id = label(_ending_in(attributes, (".conversation.id",)))


def _flat_usage(attributes: dict[str, Any], facts: SpanFacts) -> None:
    if (model := label(first(attributes, *_MODEL))) is None:  # such names could count anything
        return
    facts.model, facts.authority = model, 100
    counts = [first(attributes, *keys) for keys in (_SENT, _RECEIVED, _CACHED, _WRITTEN)]
    total = first(attributes, *_TOTAL)
    if total is None and "claude" in model:  # these are then Anthropic's own counts, which keep the cache apart
        total = sum(count(each) or 0 for each in counts)
    set_usage(facts, counts[0], counts[1], counts[2], counts[3], total)


def content(raw: RawSpan, span: Span) -> None:
    attributes = raw.attributes
    genai.content(raw, span)
    if span.kind == "tool":
        span.tool_call_id = span.tool_call_id or label(_ending_in(attributes, _CALL_ID))
        genai.fill(span, parse(_ending_in(attributes, _ARGUMENTS)), parse(_ending_in(attributes, _RESULT)))
    elif not span.input_messages and not span.output_messages:
        genai.fill(span, _ending_in(attributes, _QUESTION), parse_structure(_ending_in(attributes, _REPLY)))


def _ending_in(attributes: dict[str, Any], endings: tuple[str, ...]) -> Any:
    for key in attributes:
        if key.endswith(endings):
            return attributes[key]
    return None
