"""The `ai.*` attributes of the Vercel AI SDK up to version 6. Version 7 writes the GenAI conventions."""

from __future__ import annotations

from spanloop_evals._data import as_list, first, label, parse
from spanloop_evals._traces.dialects import genai, messages
from spanloop_evals._traces.dialects.usage import set_usage
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import RawSpan, SpanFacts


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    attributes, get = raw.attributes, raw.attributes.get
    operation = label(get("ai.operationId")) or ""
    if operation == "ai.toolCall":
        facts.kind = "tool"
        facts.name = facts.tool_name = label(get("ai.toolCall.name")) or raw.name
        return
    if operation.endswith((".doGenerate", ".doStream")):
        facts.kind = "llm"
    elif operation.startswith(("ai.generate", "ai.stream")):
        facts.kind = "agent"
        facts.name = facts.agent_name = label(get("ai.telemetry.functionId")) or raw.name
    genai.model_facts(raw, facts)
    facts.model = label(first(attributes, "ai.response.model", "ai.model.id")) or facts.model
    facts.provider = label(get("ai.model.provider")) or facts.provider
    facts.response_id = label(get("ai.response.id")) or facts.response_id
    set_usage(
        facts,
        first(attributes, "ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
        first(attributes, "ai.usage.outputTokens", "ai.usage.completionTokens"),
        first(attributes, "ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
        get("ai.usage.inputTokenDetails.cacheWriteTokens"),
        get("ai.usage.totalTokens"),
    )


def content(raw: RawSpan, span: Span) -> None:
    attributes, get = raw.attributes, raw.attributes.get
    if span.kind == "tool":
        span.tool_call_id = label(get("ai.toolCall.id"))
        span.input = parse(first(attributes, "ai.toolCall.args", "ai.toolCall.input"))
        span.output = parse(first(attributes, "ai.toolCall.result", "ai.toolCall.output"))
        return
    span.input_messages = messages.request_messages(first(attributes, "ai.prompt.messages", "ai.prompt"))
    text = first(attributes, "ai.response.text", "ai.response.object")
    span.output_messages = messages.from_parts("assistant", text, as_list(get("ai.response.toolCalls")))
    span.output = parse(get("ai.response.object"))
