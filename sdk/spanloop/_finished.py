"""Ended spans in the form in which they are exported, and the listeners that receive them in this process."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import orjson
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from . import _names, _state
from ._privacy import current_redactor, scrub
from ._span import Span

_lock = threading.Lock()


class FinishedSpan(ReadableSpan):
    """An ended span as it is exported, cut and redacted: OpenTelemetry's ReadableSpan with a few shortcuts."""

    def __init__(self, span: Span) -> None:
        scrub(span, current_redactor())
        super().__init__(
            name=span._name,
            context=span._context,
            parent=span._parent,
            resource=span._resource,
            attributes=span._attributes,
            events=span._events,
            links=span._links,
            kind=span._kind,
            status=span._status,
            start_time=span._start_time,
            end_time=span._end_time,
            instrumentation_scope=span._instrumentation_scope,
        )
        self._span = span
        self.trace_id = f"{span._context.trace_id:032x}"
        self.span_id = f"{span._context.span_id:016x}"
        self.parent_id = None if span._parent is None else f"{span._parent.span_id:016x}"

    @property
    def input(self) -> Any:
        """The input that spanloop recorded, as a JSON value; None if there is none."""
        return self._parsed(_names.INPUT, _names.TOOL_ARGUMENTS)

    @property
    def output(self) -> Any:
        return self._parsed(_names.OUTPUT, _names.TOOL_RESULT)

    @property
    def dropped_attributes(self) -> int:
        return self._span.dropped_attributes

    @property
    def dropped_events(self) -> int:
        return self._span.dropped_events

    @property
    def dropped_links(self) -> int:
        return self._span.dropped_links

    def __repr__(self) -> str:
        return f"<FinishedSpan {self.name!r} {self.span_id}>"

    def _parsed(self, *keys: str) -> Any:
        attributes: Any = self.attributes
        value: Any = next((attributes[key] for key in keys if key in attributes), None)
        try:
            return orjson.loads(value)
        except ValueError:  # absent, or another library's plain text
            return value


def add_processor(processor: SpanProcessor) -> None:
    def listener(span: Span) -> None:
        if not span._foreign:  # the provider passes those on itself
            processor.on_end(FinishedSpan(span))

    _state.processors += (processor,)
    add_listener(listener)


def add_listener(listener: Callable[[Span], None]) -> None:
    with _lock:
        _state.listeners += (listener,)
        _state.refresh()


def remove_listener(listener: Callable[[Span], None]) -> None:
    with _lock:
        _state.listeners = tuple(other for other in _state.listeners if other is not listener)
        _state.refresh()
