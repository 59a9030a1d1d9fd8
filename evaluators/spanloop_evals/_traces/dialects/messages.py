"""Chat messages in the shapes of OpenAI, Anthropic, Gemini, Bedrock, LangChain, Vercel and the GenAI conventions.

Dialects pass their providers' shapes on, so the shape is told from the value and not from the dialect.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from spanloop._values import CUT
from spanloop_evals._data import as_list, dig, first, label, parse, parse_structure, text_of
from spanloop_evals._traces.dialects.parts import attachment_of, hosted_call, is_hosted_result
from spanloop_evals._traces.dialects.payloads import from_repr
from spanloop_evals._traces.model import Attachment, Message, ToolCall

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "aimessagechunk", "chatbot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "tool-response"), "tool"),
}
_TEXT = ("text", "input_text", "output_text", "refusal", None)
_CALL = ("tool_call", "tool-call", "tool_use", "function_call", "function", "custom_tool_call")
_RESULT = ("tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output")


def request_messages(request: Any) -> list[Message]:
    """Return the messages of a request body, or of a bare list of them."""
    request = parse_structure(request)
    if not isinstance(request, dict) or "role" in request:
        return read_messages(request, "user")
    system = first(request, "system", "instructions", "systemInstruction") or dig(
        request, "config", "system_instruction"
    )
    return with_system(system, read_messages(first(request, "messages", "contents", "input", "prompt"), "user"))


def response_messages(response: Any) -> list[Message]:
    """Return the messages of a response body, of one message, or of a bare answer."""
    response = parse_structure(response)
    if dig(response, 0, "object") == "response":  # the OpenAI Agents SDK puts a streamed response in a list
        response = response[0]
    if isinstance(response, dict) and "role" not in response:
        choices = as_list(first(response, "choices", "candidates")) or as_list(dig(response, "generations", 0))
        if choices:
            response = [first(choice, "message", "content", "text") for choice in choices if isinstance(choice, dict)]
        else:
            in_bedrock = dig(response, "output", "message")
            response = in_bedrock or first(response, "message", "output", "content", "combined_chunk_content")
    return read_messages(response, "assistant")


def with_system(system: Any, messages: list[Message]) -> list[Message]:
    if system is None or (messages and messages[0].role == "system"):
        return messages
    return from_parts("system", dig(system, "parts") or system) + messages


def read_messages(value: Any, default_role: str) -> list[Message]:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list) and not role_of(value[0]):
        value = value[0]  # LangChain's batch of one
    messages: list[Message] = []
    for item in value if isinstance(value, list) else [value]:
        item = _unwrap(item)
        if item == CUT:
            messages.append(Message("system", "[Messages were left out here when this was recorded.]"))
        elif isinstance(item, str):
            messages += from_parts(default_role, item)
        elif isinstance(item, list):
            messages += from_parts(role, item[1]) if (role := role_of(item)) else []
        elif isinstance(item, dict) and (role := role_of(item)):
            calls = as_list(item.get("tool_calls")) or ([call] if (call := item.get("function_call")) else [])
            messages += from_parts(role, first(item, "parts", "content", "refusal"), calls, item.get("tool_call_id"))
        elif isinstance(item, dict):  # a bare part, as in OpenAI's Responses
            messages += from_parts(
                "assistant" if item.get("type") in _CALL or hosted_call(item) else default_role, [item]
            )
    return messages


def role_of(item: Any) -> str | None:
    """Return the role of anything that is a message."""
    item = _unwrap(item)
    if isinstance(item, list):
        return _ROLES.get(item[0]) if len(item) == 2 and isinstance(item[0], str) else None
    if not isinstance(item, dict) or not item.keys() & {"content", "parts", "tool_calls", "function_call"}:
        return None
    if role := label(item.get("role")):
        return _ROLES.get(role.lower(), role)
    return _ROLES.get(text_of(item.get("type")).lower())


def _unwrap(item: Any) -> Any:
    """Return a message's fields, which LangChain keeps under `kwargs` or `data`."""
    if isinstance(item, dict) and "role" not in item and isinstance(fields := first(item, "kwargs", "data"), dict):
        return {"type": item.get("type"), **fields}
    return item


def from_parts(role: str, parts: Any, requested: list[Any] | None = None, call_id: Any = None) -> list[Message]:
    """Read one provider message. Each tool result in it becomes a message of its own, whatever role carried it."""
    texts: list[str] = []
    calls: list[ToolCall] = []
    results: list[Message] = []
    attachments: list[Attachment] = []
    for part in parts if isinstance(parts, list) else [parts]:
        if not isinstance(part, dict):
            texts.append(text_of(part))
        elif call := _inner(part, _CALL, "toolUse", "function_call", "functionCall"):
            calls.append(tool_call(call))
        elif result := _inner(part, _RESULT, "toolResult", "function_response", "functionResponse"):
            value = unwrap_result(first(result, "response", "result", "content", "output"))
            results.append(Message("tool", text_of(value), tool_call_id=_call_id(result)))
        elif hosted := hosted_call(part):
            calls.append(hosted)
        elif is_hosted_result(part):
            id, value = _call_id(part), first(part, "server_tool_call_response", "response", "content")
            calls = [replace(call, result=value) if call.hosted and call.id == id else call for call in calls]
        elif attachment := attachment_of(part):
            attachments.append(attachment)
        elif part.get("type") in _TEXT and not part.get("thought"):
            texts.append(text_of(first(part, "text", "content", "refusal")))
    if requested and not calls:
        calls = [tool_call(call) for call in requested if isinstance(call, dict)]
    text = "\n".join(filter(None, texts)) or None
    if role == "tool" and not results:
        text = text or text_of(parts)
    return (
        [*results, Message(role, text, calls, label(call_id), attachments)] if text or calls or attachments else results
    )


def _inner(part: dict[str, Any], types: tuple[str, ...], *wrappers: str) -> dict[str, Any] | None:
    if part.get("type") in types:
        return part
    inner = first(part, *wrappers)
    return inner if isinstance(inner, dict) else None


def tool_call(call: dict[str, Any]) -> ToolCall:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name = label(first(function, "name", "toolName", "tool.name")) or ""
    return ToolCall(name, parse(first(function, "arguments", "args", "input", "tool.args")), _call_id(call))


def _call_id(part: dict[str, Any]) -> str | None:
    return label(first(part, "call_id", "tool_use_id", "toolUseId", "toolCallId", "id"))


def unwrap_result(value: Any) -> Any:
    """Return what a tool returned, without the envelope that a framework put around it."""
    if isinstance(value, list) and len(value) == 1 and isinstance(block := value[0], dict):
        if block.keys() - {"type"} == {"text"}:
            return parse_structure(block["text"])
        if block.keys() == {"json"}:
            return block["json"]
    if isinstance(value, dict):
        if value.keys() == {"type", "text"} and value["type"] == "text":
            return parse_structure(value["text"])
        if {"tool_name", "raw_output"} <= value.keys():  # LlamaIndex's
            return value["raw_output"]
        if value.keys() == {"output"} and dig(_unwrap(value["output"]), "tool_call_id"):
            return unwrap_result(value["output"])
        if value.keys() == {"type", "value"} and value["type"] in ("json", "text", "error-text", "error-json"):
            return value["value"]
        if "tool_call_id" in (fields := _unwrap(value)) and "content" in fields:
            content = parse_structure(fields["content"])
            return unwrap_result(content) if isinstance(content, list) else from_repr(content)
    return from_repr(value)


def message_json(message: Message) -> dict[str, Any]:
    value: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        value["tool_calls"] = [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls]
    if message.attachments:
        value["attachments"] = list(map(str, message.attachments))
    if message.tool_call_id:
        value["tool_call_id"] = message.tool_call_id
    return value
