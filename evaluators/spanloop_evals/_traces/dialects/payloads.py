"""Inputs, outputs and documents, as decorators and frameworks wrap them."""

from __future__ import annotations

import ast
import re
from typing import Any

from spanloop_evals._data import as_dict, as_list, dig, first, label, number, parse, parse_structure, text_of
from spanloop_evals._traces.model import Document

_CONTENT = ("content", "page_content", "text")
_MAX_REPR_CHARS = 100_000
_OBJECT_REPR = re.compile(r"[A-Z]\w*\((?:\w+=|\)\Z)|<[^\n]{1,300} at 0x[0-9a-fA-F]+>\Z")

_WORDS = "error|exception|failed|failure|fehler|erreur|erro|errore|fout|ошибка|错误|錯誤|失败|エラー|오류"
_SAYS_ERROR = re.compile(
    rf"\s*(?:\[?(?:\w*(?:Error|Exception)|{_WORDS})\]?(?: \d{{3}})? ?[:：]|error (?:executing|calling|invoking) "
    r"|an error occurred|traceback \(most recent)",
    re.IGNORECASE,
)
_ERROR_WORDS = (*_WORDS.split("|"), "traceback")
_NOT_OK = re.compile(r'"(?:success|ok)\\?": ?false')


def call_arguments(value: Any) -> Any:
    """Unwrap `{"args": [...], "kwargs": {...}}` to the keywords or the one positional argument, if that is all.

    The envelope may lack `args`, and may hold a framework's own flags.
    """
    if not isinstance(value, dict) or not isinstance(kwargs := value.get("kwargs"), dict):
        return value
    args, flags = value.get("args", []), [value[key] for key in value.keys() - {"args", "kwargs"}]
    if not isinstance(args, list) or (flags and ("args" not in value or any(type(f) is not bool for f in flags))):
        return value
    if not args:
        return kwargs
    return args[0] if len(args) == 1 and not kwargs else value


def from_repr(value: Any) -> Any:
    """Parse text that is Python's `repr` of a dict or a list of them. Anything else is returned as it is."""
    if not isinstance(value, str) or not value.startswith(("{'", "[{'")) or len(value) > _MAX_REPR_CHARS:
        return value
    try:
        literal = ast.literal_eval(value)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return value
    parsed = parse(text_of(literal))
    return parsed if isinstance(parsed, dict | list) else value


def is_object_repr(value: Any) -> bool:
    """Tell whether a value is the `repr` of a framework's own object, such as `StopEvent(result=...)`."""
    return isinstance(value, str) and _OBJECT_REPR.match(value) is not None


def error_in_result(result: Any) -> str | None:
    """Return the message of a tool's result that MCP marks as an error, or None for any other result."""
    if not isinstance(result, dict) or "content" not in result or first(result, "isError", "is_error") is not True:
        return None
    return "\n".join(text_of(dig(part, "text")) for part in as_list(result["content"])).strip() or "error"


def reported_error(result: Any) -> str | None:
    """Return the message of a result that says it is an error, though nothing marks it as one."""
    if isinstance(result, str):
        return result if _SAYS_ERROR.match(result) else None
    if not isinstance(result, dict):
        return None
    fields = {key.lower(): value for key, value in result.items()}
    error, message = fields.get("error") or fields.get("errors"), fields.get("message")
    if error and isinstance(error, (str, dict, list)) and error not in ("none", "None", "null"):
        return text_of(dig(error, "message") or dig(error, 0, "message") or error)
    # A status of "failed" is as often that of the order or the payment which was looked up.
    is_failed = fields.get("status") == "error" or any(fields.get(key) is False for key in ("success", "ok"))
    return text_of(message or result) if error is True or is_failed else None


def may_report_error(result: str) -> bool:
    """Tell quickly, from a result's JSON or text, whether `reported_error` is worth asking."""
    # This runs for every tool call that is received, and one pattern of all the words takes fifteen times as long.
    start = result[:300].lower()
    return any(map(start.__contains__, _ERROR_WORDS)) or ("false" in start and _NOT_OK.search(start) is not None)


def read_documents(value: Any) -> list[Document]:
    value = parse_structure(value)
    items = first(value, "documents", "results") if isinstance(value, dict) else value
    return [_document(item) for item in items if item is not None] if isinstance(items, list) else []


def _document(item: Any) -> Document:
    if isinstance(item, list) and len(item) == 2 and number(item[1]) is not None:  # a (document, score) pair
        item = {**item[0], "score": item[1]} if isinstance(item[0], dict) else {"content": item[0], "score": item[1]}
    if not isinstance(item, dict):
        return Document(text_of(item))
    metadata = as_dict(item.get("metadata"))
    rest = {key: value for key, value in item.items() if key not in (*_CONTENT, "id", "score", "metadata", "type")}
    score = item.get("score")
    return Document(
        content=text_of(first(item, *_CONTENT)) or None,
        id=label(item.get("id")),
        score=number(dig(metadata, "score") if score is None else score),
        metadata=rest | metadata,
    )
