"""Dropping, cutting and redacting the content of every span, ours or another library's, before it is exported."""

from __future__ import annotations

import re
from collections.abc import Container
from functools import lru_cache
from typing import Any

import orjson
from opentelemetry.sdk.trace import Event
from opentelemetry.trace import Link, Status

from . import _names, _state
from ._attachments import is_attachment, left_out
from ._patterns import REDACTED
from ._redaction import Redactor
from ._span import Span
from ._values import clean_text, cut_text, snapshot, to_json_value

# Redacting these would merge unrelated users and sessions, or break what the collector groups by.
_IDENTIFIERS = frozenset({_names.SESSION_ID, _names.USER_ID, _names.VARIANTS, _names.FEEDBACK_TRACE_ID, "session.id"})
_SCORED = frozenset({_names.SCORE_NAME, _names.SCORE_TRACE_ID, _names.SCORE_SPAN_ID, _names.SCORE_SESSION_ID})
_VERBATIM = _names.FROM_SOURCE | _IDENTIFIERS | _SCORED

# Libraries put content under any name, so with capture off only text under these names is kept.
_NOT_CONTENT = re.compile(
    r"gen_ai\.(system|provider\.name|(request|response)\.model|response\.(id|finish_reasons)|output\.type"
    r"|(agent|data_source|tool\.call)\.id|workflow\.name|tool\.type)"
    r"|llm\.(model_name|system|provider|finish_reason|request\.type)|embedding\.model_name|tool\.name|agent\.name"
    r"|(openinference|traceloop)\.span\.kind|traceloop\.entity\.name|mlflow\.(spanType|llm\.model|chat\.tokenUsage)"
    r"|langfuse\.observation\.(type|level|model\.name|usage_details)|logfire\.span_type"
    r"|(error|exception)\.type|http\.(request\.method|method|route)|server\.address|(db|rpc)\.system(\.name)?"
    r"|spanloop\.tags|mcp\.method\.name"
)
_MAX_PARSED_CHARS = 16 * 1024 * 1024
_MAX_NAME_CHARS = 1024

active_redactor: Redactor | None = None  # set by `init`


def current_redactor() -> Redactor:
    global active_redactor
    if active_redactor is None:
        active_redactor = Redactor()
    return active_redactor


def recorded(value: Any) -> Any:
    """Return the JSON value that a span would carry for this one: cut to the budget, and redacted."""
    return current_redactor().value(to_json_value(value), [])


def scrub(span: Span, redactor: Redactor) -> None:
    """Drop, cut and redact the content of an ended span, in place. A second call does nothing."""
    if span._scrubbed:
        return
    removed: list[str] = []
    # With capture off our own spans recorded no content, and what the user set on them by hand stays.
    keep = span._capture or not span._foreign
    span.attributes = _attributes(span.attributes, redactor, removed, keep, own=not span._foreign)
    span.name = redacted_name(span.name, redactor)
    if span.events:
        span.events = [
            Event(
                redacted_name(event.name, redactor),
                _attributes(event.attributes, redactor, removed, keep),
                event.timestamp,
            )
            for event in span.events
        ]
    if span.links:
        span.links = [Link(link.context, _attributes(link.attributes, redactor, removed, keep)) for link in span.links]
    if description := span.status.description:
        kept = redactor.text(_within_budget(description)[0], removed) if span._capture else None
        span.status = Status(span.status.status_code, kept)
    span._scrubbed = True


def without_content(span: Span, redactor: Redactor, skip: Container[str] = ()) -> dict[str, Any]:
    """Return the attributes that the span would be exported with if capture were off, apart from those in `skip`."""
    given = {key: value for key, value in span.attributes.items() if key not in skip and key not in _names.CUT_FLAGS}
    return _attributes(given, redactor, [], keep=not span._foreign)


@lru_cache(maxsize=4096)
def _short_name(name: str, redactor: Redactor) -> str:
    return redactor.label(clean_text(name))


def redacted_name(name: str, redactor: Redactor) -> str:
    """Return the name of a span, an event or an attribute as it is exported."""
    return _short_name(name if len(name) <= _MAX_NAME_CHARS else cut_text(name, _MAX_NAME_CHARS), redactor)


def _attributes(given: Any, redactor: Redactor, removed: list[str], keep: bool, own: bool = False) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in (given or {}).items():
        if key in _VERBATIM:
            result[key] = value
        elif key in _names.CUT_FLAGS:
            if keep:
                _add_content(result, key, value, redactor, removed, own)
        elif _NOT_CONTENT.fullmatch(key := redacted_name(key, redactor)):
            result[key] = redacted_name(value, redactor) if isinstance(value, str) else value
        elif keep or key == _names.METADATA or isinstance(value, (int, float)):
            hidden = redactor.is_secret_field(key, value, removed)
            result[key] = REDACTED if hidden else redactor.value(_within_budget(value)[0], removed)
    return result


def _add_content(
    result: dict[str, Any], key: str, value: Any, redactor: Redactor, removed: list[str], own: bool
) -> None:
    """Add an input or an output, and the flags that say how it differs from the real one."""
    # Our own values were cut as they were captured, and counting the bytes of a long one again is costly.
    is_within_budget = own and type(value) is str and len(value) <= _state.max_value_bytes
    value, cut = (value, False) if is_within_budget else _within_budget(value)
    result[key] = redacted = redactor.value(value, removed)
    if cut:
        result[_names.CUT_FLAGS[key]] = True
    if redacted != value:
        result[_names.REDACTED_FLAGS[key]] = True
        if own and isinstance(value, str) and value[:1] not in '{["':  # it was a bare number, and must stay JSON
            result[key] = orjson.dumps(redacted).decode()
    elif isinstance(value, str) and REDACTED in value:  # a SecretStr was replaced at capture
        result[_names.REDACTED_FLAGS[key]] = True


def _within_budget(value: Any) -> tuple[Any, bool]:
    """Bring an attribute's value within the budget, and tell whether that cut it. JSON text stays valid."""
    limit = _state.max_value_bytes
    if isinstance(value, str):
        limit += limit // 16 + 1024  # what capture has already cut ends a little past the budget, with its markers
        if len(value) <= limit and (value.isascii() or len(value.encode(errors="replace")) <= limit):
            return value, False
        if is_attachment(value):
            return left_out(value), True
        if value[0] in '{["' and len(value) <= _MAX_PARSED_CHARS:
            try:
                return snapshot(orjson.loads(value), _state.max_value_bytes)
            except ValueError:
                pass
        return cut_text(value, _state.max_value_bytes), True
    if value is None or isinstance(value, (int, float)) or (isinstance(value, bytes) and len(value) <= limit):
        return value, False
    text, cut = snapshot(value, limit)
    value = orjson.loads(text)
    return tuple(value) if isinstance(value, list) else value, cut
