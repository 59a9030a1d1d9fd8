"""Ended spans in the form in which they are exported, and the listeners that receive them in this process."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import orjson
from opentelemetry.sdk.trace import ReadableSpan

from . import _names, _state
from ._genai import with_messages
from ._privacy import current_redactor, scrub
from ._span import Span, readable_fields

_lock = threading.Lock()


class FinishedSpan(ReadableSpan):
    """An ended span as it is exported, cut and redacted: OpenTelemetry's ReadableSpan with a few shortcuts."""

    def __init__(self, span: Span) -> None:
        scrub(span, current_redactor())
        super().__init__(**readable_fields(span))
        self._source = span
        self.trace_id = f"{span.context.trace_id:032x}"
        self.span_id = f"{span.context.span_id:016x}"
        self.parent_id = None if span.parent is None else f"{span.parent.span_id:016x}"

    @property
    def dropped_attributes(self) -> int:
        return self._source.dropped_attributes

    @property
    def dropped_events(self) -> int:
        return self._source.dropped_events

    @property
    def dropped_links(self) -> int:
        return self._source.dropped_links

    @property
    def input(self) -> Any:
        """The input that spanloop recorded, as a JSON value; None if there is none."""
        messages = (self.attributes or {}).get(_names.INPUT_MESSAGES)
        return with_messages(self._parsed(_names.INPUT, _names.TOOL_ARGUMENTS), messages)

    @property
    def output(self) -> Any:
        return self._parsed(_names.OUTPUT, _names.TOOL_RESULT)

    def __repr__(self) -> str:
        return f"<FinishedSpan {self.name!r} {self.span_id}>"

    def _parsed(self, *keys: str) -> Any:
        attributes: Any = self.attributes
        value: Any = next((attributes[key] for key in keys if key in attributes), None)
        try:
            return orjson.loads(value)
        except ValueError:  # absent, or another library's plain text
            return value


def add_listener(listener: Callable[[Span], None]) -> None:
    with _lock:
        _state.listeners += (listener,)
        _state.refresh()


def remove_listener(listener: Callable[[Span], None]) -> None:
    with _lock:
        _state.listeners = tuple(other for other in _state.listeners if other is not listener)
        _state.refresh()
