"""Messages and documents in the shapes that the GenAI conventions give them. Everything here takes JSON values."""

from __future__ import annotations

from typing import Any


def messages(given: Any, role: str) -> list[dict[str, Any]]:
    """Return GenAI messages from text, one message or a list of them, in the conventions' shape or OpenAI's."""
    return [_message(message, role) for message in (given if isinstance(given, list) else [given])]


def documents(given: Any) -> list[dict[str, Any]]:
    return [_document(document) for document in given] if isinstance(given, list) else []


def _message(message: Any, role: str) -> dict[str, Any]:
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
    return {"role": message.get("role", role), "parts": parts}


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
