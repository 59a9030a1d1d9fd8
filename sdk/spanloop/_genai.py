"""Messages and documents in the shapes that the GenAI conventions give them. Everything here takes JSON values."""

from __future__ import annotations

from typing import Any

import orjson

from ._values import CUT

_SAME_AS_MESSAGES = "[gen_ai.input.messages]"
_LONG_HISTORY_CHARS = 2048


def messages(given: Any, role: str) -> list[Any]:
    """Return GenAI messages from text, one message or a list of them, in the conventions' shape or OpenAI's."""
    return [_message(message, role) for message in (given if isinstance(given, list) else [given])]


def documents(given: Any) -> list[dict[str, Any]]:
    return [_document(document) for document in given] if isinstance(given, list) else []


def without_messages(arguments: str, messages: str, cut: bool) -> str:
    """Replace a long history among a call's arguments by a reference to its messages. Both are JSON text.

    That is done only if `with_messages` gives the argument back exactly, or if it was cut and so is not exact anyway.
    """
    if len(arguments) < _LONG_HISTORY_CHARS or not isinstance(by_name := orjson.loads(arguments), dict):
        return arguments
    restored = _openai_messages(orjson.loads(messages))
    for name, value in by_name.items():
        if isinstance(value, list) and value and (value == restored or (cut and value[-1:] == restored[-1:])):
            return orjson.dumps(by_name | {name: _SAME_AS_MESSAGES}).decode()
    return arguments


def with_messages(arguments: Any, messages: Any) -> Any:
    """Undo `without_messages`. The arguments are a JSON value, and the messages JSON text."""
    if not isinstance(arguments, dict) or _SAME_AS_MESSAGES not in arguments.values():
        return arguments
    try:
        restored = _openai_messages(orjson.loads(messages))
    except (ValueError, TypeError, AttributeError, LookupError):  # a span that this SDK did not write
        return arguments
    return {name: restored if value == _SAME_AS_MESSAGES else value for name, value in arguments.items()}


def _openai_messages(messages: list[Any]) -> list[Any]:
    restored = []
    for message in messages:
        if not isinstance(message, dict):
            restored.append(message)
            continue
        made = {key: value for key, value in message.items() if key != "parts"}
        content = []
        for part in message["parts"]:
            if (kind := part.get("type")) == "tool_call":
                function = {"name": part.get("name"), "arguments": part.get("arguments")}
                made.setdefault("tool_calls", []).append(
                    {"id": part.get("id"), "type": "function", "function": function}
                )
            elif kind == "tool_call_response":
                made["tool_call_id"] = part.get("id")
                content.append({"type": "text", "text": part.get("response")})
            else:
                content.append({"type": "text", "text": part.get("content")} if kind == "text" else part)
        is_text = len(content) == 1 and content[0].get("type") == "text"
        restored.append(made | {"content": content[0]["text"] if is_text else content or None})
    return restored


def _message(message: Any, role: str) -> Any:
    if message == CUT:  # it stands for the messages that were left out
        return message
    if not isinstance(message, dict):
        message = {"content": message}
    if "parts" in message:
        return {"role": role, **message}
    content = message.get("content")
    if message.get("tool_call_id"):
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": content}]
    else:
        parts = [_part(part) for part in (content if isinstance(content, list) else [content]) if part is not None]
    for call in message.get("tool_calls") or ():
        called = call.get("function") or call
        name, arguments = called.get("name"), called.get("arguments")
        parts.append({"type": "tool_call", "id": call.get("id"), "name": name, "arguments": arguments})
    named = {"name": message["name"]} if message.get("name") else {}
    return {"role": message.get("role", role), **named, "parts": parts}


def _part(part: Any) -> dict[str, Any]:
    if not isinstance(part, dict):
        return {"type": "text", "content": part}
    return {"type": "text", "content": part["text"]} if "text" in part else part


def _document(document: Any) -> dict[str, Any]:
    if isinstance(document, list) and len(document) == 2 and isinstance(document[1], (int, float)):
        return {**_document(document[0]), "score": document[1]}
    if not isinstance(document, dict):
        return {"content": document}
    text_key = next((key for key in ("content", "text", "page_content") if key in document), None)
    return {"content" if key == text_key else key: value for key, value in document.items()}
