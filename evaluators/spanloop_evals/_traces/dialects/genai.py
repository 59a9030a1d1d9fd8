"""The OpenTelemetry GenAI conventions, old and new, with what Pydantic AI, Strands and any-agent add to them."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import as_dict, as_list, count, dig, first, indexed, label, number, parse, parse_structure
from spanloop_evals._traces.dialects import messages
from spanloop_evals._traces.dialects.payloads import read_documents
from spanloop_evals._traces.dialects.usage import set_usage
from spanloop_evals._traces.model import Message, Span
from spanloop_evals._traces.raw import Kind, RawSpan, SpanFacts

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "call_llm", "completion"), "llm"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "invoke_graph", "invoke_swarm"), "agent"),
    **dict.fromkeys(("retrieval", "retrieve", "search_memory"), "retriever"),
    **dict.fromkeys(("embeddings", "create_agent"), "other"),
    "execute_tool": "tool",
}
_SENT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "gen_ai.aggregated_usage.input_tokens")
_RECEIVED = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "gen_ai.aggregated_usage.output_tokens")
_CACHED = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "gen_ai.usage.input_tokens.cached",
    "gen_ai.aggregated_usage.cache_read.input_tokens",
)
_WRITTEN = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
)
_USAGE = frozenset(_SENT + _RECEIVED)
# A provider's own client reports what the provider sent; an instrumentor beside it may have added it up wrongly.
_PROVIDER_SCOPES = ("com.anthropic.", "com.openai.")
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    get = raw.attributes.get
    has_usage = not _USAGE.isdisjoint(raw.attributes)
    if operation := label(get("gen_ai.operation.name")):
        facts.kind = _KINDS.get(operation, "step")
    elif "gen_ai.tool.name" in raw.attributes:
        facts.kind = "tool"
    elif "gen_ai.request.model" in raw.attributes or "gen_ai.response.model" in raw.attributes:
        facts.kind = "llm"
    if facts.kind == "tool":
        facts.tool_name = label(get("gen_ai.tool.name")) or raw.name.removeprefix("execute_tool ")
        facts.failed |= get("gen_ai.tool.status") == "error"
    elif facts.kind == "agent":
        facts.agent_name = label(get("gen_ai.agent.name") or get("gen_ai.workflow.name"))
    if has_usage or facts.kind == "llm":
        model_facts(raw, facts)


def model_facts(raw: RawSpan, facts: SpanFacts) -> None:
    attributes, get = raw.attributes, raw.attributes.get
    facts.model = label(get("gen_ai.response.model") or get("gen_ai.request.model") or get("model_name"))
    facts.provider = label(get("gen_ai.provider.name") or get("gen_ai.system"))
    facts.response_id = label(get("gen_ai.response.id"))
    scope = raw.scope.get("name")
    facts.authority = 200 if isinstance(scope, str) and scope.startswith(_PROVIDER_SCOPES) else 100
    set_usage(
        facts,
        first(attributes, *_SENT),
        first(attributes, *_RECEIVED),
        first(attributes, *_CACHED),
        first(attributes, *_WRITTEN),
        get("gen_ai.usage.total_tokens") or get("llm.usage.total_tokens"),
    )
    if (reported := first(attributes, "operation.cost", "gen_ai.usage.cost")) is not None:
        facts.cost_usd = number(reported)
    elif (for_input := number(get("gen_ai.usage.input_cost"))) is not None:
        facts.cost_usd = for_input + (number(get("gen_ai.usage.output_cost")) or 0.0)


def content(raw: RawSpan, span: Span) -> None:
    """Fill in only what is still empty, so that other readers can finish with it."""
    attributes = raw.attributes
    if details := [event for event in raw.events if event.get("name") == "gen_ai.client.inference.operation.details"]:
        attributes = {
            key: value for event in details for key, value in event.get("attributes", {}).items()
        } | attributes
    if span.kind == "tool":
        _tool(raw, attributes, span)
        return
    if span.kind != "llm":  # LangSmith writes any run's input and output under the names of a model's
        given, returned = (as_dict(attributes.get(key)) for key in ("gen_ai.prompt", "gen_ai.completion"))
        if given and "role" not in given:
            fill(span, given, returned or None)
            if span.kind == "retriever":
                span.documents = span.documents or read_documents(returned)
            return
    if span.kind == "retriever":
        span.documents = span.documents or read_documents(attributes.get("gen_ai.retrieval.documents"))
        fill(span, attributes.get("gen_ai.retrieval.query.text"), parse(attributes.get("gen_ai.retrieval.documents")))
    asked, answered = _from_events(raw)
    span.input_messages = span.input_messages or messages.with_system(
        parse_structure(attributes.get("gen_ai.system_instructions")),
        _listed(attributes, "gen_ai.input.messages", "gen_ai.prompt", "user") or asked or _new_request(attributes),
    )
    span.output_messages = (
        span.output_messages
        or _listed(attributes, "gen_ai.output.messages", "gen_ai.completion", "assistant")
        or answered
        or _any_agent_reply(attributes.get("gen_ai.output"))
    )
    fill(span, None, parse_structure(attributes.get("final_result")))
    if span.kind == "agent" and raw.scope.get("name") == "strands.telemetry.tracer" and span.output_messages:
        fill(span, None, (span.output_messages[-1].content or "").removesuffix("\n") or None)  # which it adds


def fill(span: Span, input: Any, output: Any) -> None:
    """Set the span's input and output, where it has none yet."""
    if span.input is None:
        span.input = input
    if span.output is None:
        span.output = output


def _listed(attributes: dict[str, Any], key: str, old_key: str, role: str) -> list[Message]:
    if (value := first(attributes, key, old_key)) is not None:
        value = parse_structure(value)
        if isinstance(value, dict) and value.keys() & {"messages", "generations", "choices"}:  # a whole body
            return messages.request_messages(value) if role == "user" else messages.response_messages(value)
        return messages.read_messages(value, role)
    flattened = [
        {"role": item.get("role", role), "content": _blocks(item.get("content"))}
        | {"tool_calls": indexed(item, "tool_calls."), "tool_call_id": item.get("tool_call_id")}
        for item in indexed(attributes, f"{old_key}.")
    ]
    return messages.read_messages(flattened, role)


def _blocks(content: Any) -> Any:
    """Parse content that is a list of parts in JSON, as against an answer that is JSON."""
    parts = as_list(content)
    is_parts = all(isinstance(p, dict) and (p.keys() & {"text", "toolUse", "toolResult"} or _typed(p)) for p in parts)
    return parts if parts and is_parts else content


def _typed(part: dict[str, Any]) -> bool:
    return part.get("type") in ("text", "tool_use", "tool_result", "image", "image_url", "thinking")


def _from_events(raw: RawSpan) -> tuple[list[Message], list[Message]]:
    asked: list[Message] = []
    answered: list[Message] = []
    for event in raw.events:
        name, fields = event.get("name"), event.get("attributes", {})
        if name in _MESSAGE_EVENTS:
            calls = as_list(fields.get("tool_calls"))
            asked += messages.from_parts(_MESSAGE_EVENTS[name], _blocks(fields.get("content")), calls, fields.get("id"))
        elif name == "gen_ai.choice":
            message = fields.get("message")
            if isinstance(message, dict):  # as the body of a log record has it, where the role may be left out
                answered += messages.read_messages([{"role": "assistant", "content": None} | message], "assistant")
            elif messages.role_of(whole := parse_structure(message)):
                answered += messages.read_messages([whole], "assistant")
            else:
                answered += messages.from_parts("assistant", _blocks(message))
        elif name == "gen_ai.content.prompt":
            asked += messages.request_messages(fields.get("gen_ai.prompt"))
        elif name == "gen_ai.content.completion":
            answered += messages.response_messages(fields.get("gen_ai.completion"))
    return asked, answered


def _new_request(attributes: dict[str, Any]) -> list[Message]:
    """Find this run's own request.

    Pydantic AI's agent span has the whole history, and where this run's part of it starts.
    """
    history = as_list(first(attributes, "pydantic_ai.all_messages", "all_messages_events"))
    start = count(attributes.get("pydantic_ai.new_message_index")) or 0
    end = next((at for at in range(start, len(history)) if dig(history, at, "role") == "assistant"), len(history))
    return messages.read_messages(history[:end], "user")


def _any_agent_reply(output: Any) -> list[Message]:
    calls = [call for call in as_list(output) if dig(call, "tool.name")]
    return messages.from_parts("assistant", None if calls else output, calls)


def _tool(raw: RawSpan, attributes: dict[str, Any], span: Span) -> None:
    if (call_id := attributes.get("gen_ai.tool.call.id")) != "<not specified>":  # ADK's, for a call that failed
        span.tool_call_id = span.tool_call_id or label(call_id)
    arguments = first(attributes, "gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "gen_ai.prompt")
    result = first(attributes, "gen_ai.tool.call.result", "gen_ai.output", "tool_response", "gen_ai.completion")
    fill(span, parse(arguments), messages.unwrap_result(parse(result)))
    # Strands writes a tool's arguments and result as messages, in either of two ways.
    asked = dig(parse(attributes.get("gen_ai.input.messages")), 0, "parts", 0, "arguments")
    answered = dig(parse(attributes.get("gen_ai.output.messages")), 0, "parts", 0, "response")
    for event in raw.events:
        if event.get("name") == "gen_ai.tool.message":
            asked = dig(event, "attributes", "content")
        elif event.get("name") == "gen_ai.choice":
            answered = dig(event, "attributes", "message")
    fill(span, parse(asked), messages.unwrap_result(parse(answered)))
