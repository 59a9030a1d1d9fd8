"""OpenInference, as its instrumentors for OpenAI, Anthropic, LangChain and OpenAI Agents write it."""

from __future__ import annotations

import hashlib
from typing import Any

from spanloop_evals._data import as_dict, dig, indexed, label, number, parse, parse_structure, under
from spanloop_evals._traces.dialects import genai, messages
from spanloop_evals._traces.dialects.parts import attachment_of
from spanloop_evals._traces.dialects.payloads import call_arguments, from_repr, read_documents
from spanloop_evals._traces.dialects.usage import response_id, set_usage
from spanloop_evals._traces.model import Message, Span
from spanloop_evals._traces.raw import Kind, RawSpan, SpanFacts

_KINDS: dict[str, Kind] = {
    "LLM": "llm",
    "TOOL": "tool",
    "AGENT": "agent",
    "RETRIEVER": "retriever",
    "EMBEDDING": "other",
}
_LANGCHAIN = "openinference.instrumentation.langchain"
_OPENAI_AGENTS = "openinference.instrumentation.openai_agents"
_STREAM_TWINS = (_LANGCHAIN, "openinference.instrumentation.openai")  # used together, each reports the call


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    get = raw.attributes.get
    marked = get("openinference.span.kind")
    if type(marked) is not str:
        genai.facts(raw, facts)
        return
    facts.kind = kind = _KINDS.get(marked) or _KINDS.get(marked.upper(), "step")
    if raw.scope.get("name") == _LANGCHAIN:
        facts.kind = kind = _langchain_kind(raw, kind)
    elif kind == "tool" and raw.scope.get("name") == _OPENAI_AGENTS and "tool.name" not in raw.attributes:
        facts.kind = kind = "step"  # a handoff, which runs nothing
    elif kind == "llm" and "._" in raw.name and "llm.input_messages.0.message.role" not in raw.attributes:
        facts.kind = kind = "step"  # a private method of a model's class, which only prepares the call
    if kind == "tool":
        facts.tool_name = label(get("tool.name") or get("gen_ai.tool.name"))
        return
    if kind == "agent":
        if raw.name.startswith("Runnable") or raw.name.endswith("OutputParser"):
            facts.kind = "step"  # LangChain's instrumentor takes any name with "agent" in it for one
        else:
            facts.agent_name = label(get("agent.name") or get("gen_ai.agent.name") or get("graph.node.id"))
    sent, received = get("llm.token_count.prompt"), get("llm.token_count.completion")
    if sent is not None or received is not None:
        cached = get("llm.token_count.prompt_details.cache_read")
        written = get("llm.token_count.prompt_details.cache_write")
        set_usage(facts, sent, received, cached, written, get("llm.token_count.total"))
    elif kind == "llm":
        genai.model_facts(raw, facts)
    else:
        return
    facts.model = label(get("llm.model_name") or get("embedding.model_name")) or facts.model
    facts.provider = label(get("llm.provider") or get("llm.system")) or facts.provider
    facts.authority = 100
    if (reported := get("llm.cost.total")) is not None:
        facts.cost_usd = number(reported)
    if (given := get("gen_ai.response.id")) is not None:
        facts.response_id = label(given)
    elif facts.input_tokens is None and raw.scope.get("name") in _STREAM_TWINS:
        facts.response_id = _reply_digest(raw.attributes)
    elif type(output := get("output.value")) is str and '"id"' in output:
        facts.response_id = _response_id(as_dict(output))


def _langchain_kind(raw: RawSpan, marked: Kind) -> Kind:
    """Correct the instrumentor, which takes any run with "agent" in its name for an agent, and no graph for one."""
    if marked == "agent" and "tool.name" in raw.attributes:
        return "tool"
    text = raw.attributes.get("metadata")
    if marked != "step" or type(text) is not str or '"ls_integration"' not in text:
        return marked
    # Every run inside a graph names its node. A graph inside another is known by its name.
    is_outermost = '"langgraph_node"' not in text and ('"langgraph"' in text or "create_agent" in text)
    is_named = raw.name == "LangGraph" or ("lc_agent_name" in text and as_dict(text).get("lc_agent_name") == raw.name)
    return "agent" if is_outermost or is_named else marked


def _response_id(response: dict[str, Any]) -> str | None:
    if message := dig(response, "generations", 0, 0, "message", "kwargs"):
        found = label(dig(message, "response_metadata", "id") or dig(message, "id"))
        return None if found is None or found.startswith(("run-", "lc_")) else found  # LangChain's own
    return label(response_id(response))


def _reply_digest(attributes: dict[str, Any]) -> str | None:
    """Return a stand-in for the id that LangChain drops from a stream.

    It is equal for the same reply, as deep into a conversation.
    """
    prefix = "llm.output_messages.0.message."
    call = f"{prefix}tool_calls.0.tool_call.function."
    if not (
        reply := [
            text for key in (f"{prefix}content", f"{call}name", f"{call}arguments") if (text := attributes.get(key))
        ]
    ):
        return None
    depth = sum(key.endswith(".message.role") for key in attributes)
    return hashlib.sha256(ascii((depth, reply)).encode()).hexdigest()[:24]


def content(raw: RawSpan, span: Span) -> None:
    attributes = raw.attributes
    span.input, span.output = _value(attributes, "input"), _value(attributes, "output")
    span.input_messages = _messages(attributes, "llm.input_messages.", "user")
    span.output_messages = _messages(attributes, "llm.output_messages.", "assistant")
    if span.kind == "retriever":
        span.documents = read_documents(
            [under(item, "document.") for item in indexed(attributes, "retrieval.documents.")]
        )
    elif span.kind == "tool":
        in_langchain = dig(span.output, "data", "tool_call_id") or as_dict(attributes.get("metadata")).get(
            "lc_tool_call_id"
        )
        span.tool_call_id = label(attributes.get("tool.id") or attributes.get("tool_call.id") or in_langchain)
        span.input, span.output = call_arguments(from_repr(span.input)), messages.unwrap_result(span.output)
        if raw.scope.get("name") == _LANGCHAIN and isinstance(span.output, dict) and span.output.keys() == {"output"}:
            span.output = span.output["output"]
    genai.content(raw, span)


def _value(attributes: dict[str, Any], side: str) -> Any:
    value = attributes.get(f"{side}.value")
    return parse(value) if attributes.get(f"{side}.mime_type") == "application/json" else parse_structure(value)


def _messages(attributes: dict[str, Any], prefix: str, role: str) -> list[Message]:
    items = []
    for item in indexed(attributes, prefix):
        parts = [under(part, "message_content.") for part in indexed(item, "message.contents.")]
        calls = [
            {"id": call.get("tool_call.id"), **under(call, "tool_call.function.")}
            for call in indexed(item, "message.tool_calls.")
        ]
        items.append(
            {
                "role": item.get("message.role", role),
                "content": item.get("message.content") or [part for part in parts if _is_shown(part)] or None,
                "tool_calls": calls,
                "tool_call_id": item.get("message.tool_call_id"),
            }
        )
    return messages.read_messages(items, role)


def _is_shown(part: dict[str, Any]) -> bool:
    return "text" in part or attachment_of(part) is not None
