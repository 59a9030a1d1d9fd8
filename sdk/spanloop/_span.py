"""The SDK's span: an OpenTelemetry span that leaves redaction and encoding to a background thread."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import time_ns
from types import TracebackType
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import INVALID_SPAN_CONTEXT, Link, SpanContext, SpanKind, Status, StatusCode

from . import _genai, _names, _state
from ._completion import note_end, note_handover
from ._endings import ending_of
from ._guard import handle_fault, warn_once
from ._values import JsonCopier, snapshot, type_name

MAX_ITEMS = 10_000  # of attributes, of events and of links; OpenInference writes several attributes a message
_EMPTY_BYTES = 1000  # what a span takes in memory before its content
_ITEM_BYTES = 100
_SAME_TICK_NS = 1_000_000
_latest_ns = 0
OWN_SCOPE = InstrumentationScope("spanloop")


class Span(trace.Span, ReadableSpan):
    """A span. It has OpenTelemetry's whole interface, and the methods below. None of them raises.

    Get one from `spanloop.span` or `spanloop.current_span`.
    """

    # Plain attributes take the place of ReadableSpan's properties, so nothing depends on how it stores them.
    # Most spans never change the defaults, which live on the class so that starting a span stays cheap.
    name: str = ""
    context: SpanContext = INVALID_SPAN_CONTEXT
    parent: SpanContext | None = None
    attributes: dict[str, Any] = {}  # noqa: RUF012 (each span is given its own)
    resource: Resource = Resource.get_empty()
    start_time: int = 0
    end_time: int | None = None
    kind: SpanKind = SpanKind.INTERNAL
    events: Sequence[Event] = ()
    links: Sequence[Link] = ()
    status: Status = Status(StatusCode.UNSET)
    instrumentation_scope: InstrumentationScope | None = OWN_SCOPE
    dropped_attributes = dropped_events = dropped_links = 0

    _size = _EMPTY_BYTES
    _input_key = _names.INPUT
    _output_key = _names.OUTPUT
    _capture = True
    _foreign = False  # another library chose its attributes, so content may be under any name
    _scrubbed = False
    _on_end: Callable[[Span], None] | None = None

    def __init__(self, name: str, context: SpanContext, parent: SpanContext | None, attributes: dict[str, Any]) -> None:
        self.name = name
        self.context = context
        self.parent = parent
        self.attributes = attributes
        self.resource = _state.resource  # type: ignore[assignment]
        self.start_time = in_order(time_ns())

    @property
    def instrumentation_info(self) -> None:
        """Nothing: OpenTelemetry has replaced this with `instrumentation_scope`."""
        return None

    def to_json(self, indent: int | None = 4) -> str:
        return str(ReadableSpan(**readable_fields(self)).to_json(indent))

    @property
    def trace_id(self) -> str | None:
        """The trace's id as 32 hex digits, or None when nothing is being traced."""
        return f"{self.context.trace_id:032x}" if self.context.is_valid else None

    @property
    def span_id(self) -> str | None:
        return f"{self.context.span_id:016x}" if self.context.is_valid else None

    def set_input(self, value: Any) -> None:
        """Record the input as it is now, in place of the function's arguments."""
        self._record(self._input_key, value)

    def set_output(self, value: Any) -> None:
        """Record the output as it is now, in place of what the function returns."""
        self._record(self._output_key, value)

    def set_model(self, model: str, *, provider: str | None = None, response_id: str | None = None) -> None:
        """Record the model that answered."""
        requested = self.attributes.get(_names.REQUEST_MODEL, model)
        self.set_attributes({_names.REQUEST_MODEL: requested, _names.RESPONSE_MODEL: model})
        self.set_attribute(_names.PROVIDER, provider)
        self.set_attribute(_names.RESPONSE_ID, response_id)

    def set_usage(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_input_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
    ) -> None:
        """Record token counts. Input includes the cached and the cache-written; output includes reasoning."""
        self.set_attribute(_names.INPUT_TOKENS, input_tokens)
        self.set_attribute(_names.OUTPUT_TOKENS, output_tokens)
        self.set_attribute(_names.CACHED_INPUT_TOKENS, cached_input_tokens)
        self.set_attribute(_names.CACHE_WRITE_TOKENS, cache_write_tokens)
        self.set_attribute(_names.REASONING_TOKENS, reasoning_tokens)

    def set_messages(self, *, input: Any = None, output: Any = None) -> None:
        """Record a model call's messages: text, or messages in OpenAI's shape or that of the GenAI conventions."""
        if input is not None:
            self._record_as(_names.INPUT_MESSAGES, input, _genai.messages, "user")
            self._hold_messages_once()
        if output is not None:
            self._record_as(_names.OUTPUT_MESSAGES, output, _genai.messages, "assistant")

    def set_documents(self, documents: Iterable[Any]) -> None:
        """Record a list of retrieved documents: texts, or records with `id`, `content` and `score`."""
        self._record_as(_names.DOCUMENTS, documents, _genai.documents)

    def get_span_context(self) -> SpanContext:
        return self.context

    def is_recording(self) -> bool:
        return self.end_time is None

    def set_attribute(self, key: str, value: Any) -> None:
        if value is None or self.end_time is not None:
            return
        if not isinstance(key, str) or not key or (len(self.attributes) >= MAX_ITEMS and key not in self.attributes):
            self.dropped_attributes += 1
            return
        self.attributes[key] = value = _attribute(value)
        self._size += size_of(value)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items() if isinstance(attributes, Mapping) else ():
            self.set_attribute(key, value)

    def add_event(self, name: str, attributes: Mapping[str, Any] | None = None, timestamp: int | None = None) -> None:
        if self.end_time is not None:
            return
        if len(self.events) < MAX_ITEMS:
            self.events = self._appended(self.events, Event(str(name), _attributes(attributes), timestamp))
        else:
            self.dropped_events += 1

    def add_link(self, context: SpanContext, attributes: Mapping[str, Any] | None = None) -> None:
        if self.end_time is not None:
            return
        if len(self.links) < MAX_ITEMS:
            self.links = self._appended(self.links, Link(context, _attributes(attributes)))
        else:
            self.dropped_links += 1

    def update_name(self, name: str) -> None:
        if self.end_time is None:
            self.name = str(name)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, StatusCode):
            status = Status(status, description)
        is_final = self.end_time is not None or self.status.status_code is StatusCode.OK  # OK is final, by the spec
        if not is_final and isinstance(status, Status) and not status.is_unset:
            self.status = status
            self._size += size_of(status.description)

    def record_exception(
        self,
        exception: BaseException,
        attributes: Mapping[str, Any] | None = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        details = {"exception.type": type_name(type(exception))}
        if self._capture:
            details["exception.message"] = _message(exception)
            details["exception.stacktrace"] = "".join(traceback.format_exception(exception))
        self.add_event("exception", {**details, **(attributes or {})}, timestamp)

    def end(self, end_time: int | None = None) -> None:
        if self.end_time is None:
            self.end_time = end_time or in_order(time_ns())
            if self._on_end is not None:
                self._on_end(self)
            dispatch(self)

    def __exit__(
        self, kind: type[BaseException] | None, exception: BaseException | None, stack: TracebackType | None
    ) -> None:
        if exception is not None:
            self._record_ending(exception)
        self.end()

    def _record_ending(self, exception: BaseException) -> None:
        """Record the exception that ended the span, as an error unless it is a normal way to stop."""
        try:
            if ending := ending_of(exception):
                self.set_attribute(_names.ENDING, ending)
            elif self.end_time is None:
                self.set_attribute(_names.ERROR_TYPE, type_name(type(exception)))
                self.status = Status(StatusCode.ERROR, f"{type(exception).__name__}: {_message(exception)}")
                self._size += size_of(self.status.description)
                self.record_exception(exception)
        except Exception:
            handle_fault("recording an exception")

    def _record(self, key: str, value: Any, cut: bool = False) -> None:
        if self._capture and self.end_time is None:
            try:
                text, over_budget = snapshot(value, _state.max_value_bytes)
            except Exception:
                handle_fault("capturing a value")
                return
            self.attributes[key] = text
            self._size += len(text) if text.isascii() else size_of(text)
            if cut or over_budget:
                self.attributes[_names.CUT_FLAGS[key]] = True

    def _record_as(self, key: str, value: Any, shape: Any, *arguments: str) -> None:
        if self._capture and self.end_time is None:
            copier = JsonCopier(_state.max_value_bytes)
            try:
                self._record(key, shape(copier.visit(value), *arguments), copier.cut)
            except (AttributeError, TypeError):
                warn_once("spanloop left out %s: the value has a shape that it does not know", key)

    def _hold_messages_once(self) -> None:
        """Point a model call's argument at its recorded messages, if it is the same history."""
        arguments, messages = self.attributes.get(_names.INPUT), self.attributes.get(_names.INPUT_MESSAGES)
        if arguments and messages and self.attributes.get(_names.OPERATION) == "chat" and self.end_time is None:
            try:
                shorter = _genai.without_messages(arguments, messages, cut=_names.INPUT_CUT in self.attributes)
            except Exception:
                handle_fault("recording messages")
            else:
                self.attributes[_names.INPUT] = shorter
                self._size -= len(arguments) - len(shorter)

    def _appended(self, items: Sequence[Any], item: Event | Link) -> Sequence[Any]:
        grown = items if isinstance(items, list) else []
        grown.append(item)
        self._size += size_of(item.attributes)
        return grown


def in_order(now_ns: int) -> int:
    """Return a time that is later than the last one, where a coarse clock gave the same time again.

    Some clocks tick only every 15.6 ms, and the order of tool calls is read from their times.
    """
    global _latest_ns
    if 0 <= _latest_ns - now_ns < _SAME_TICK_NS:
        now_ns = _latest_ns + 1
    _latest_ns = now_ns
    return now_ns


def non_recording_span(context: SpanContext) -> Span:
    """Return a span that records nothing, so that callers need not ask whether tracing is on."""
    span = Span("", context, None, {})
    span.end_time = 0
    return span


def copy_of(foreign: ReadableSpan) -> Span:
    """Copy another library's ended span, so that ours can be redacted while the host's stays as it is."""
    span = Span(str(foreign.name), foreign.context, foreign.parent, dict(foreign.attributes or {}))
    span._foreign = True
    span._capture = _state.capture and span.attributes.get(_names.CAPTURE) is not False
    span.kind, span.status = foreign.kind, foreign.status
    span.start_time, span.end_time = foreign.start_time or 0, foreign.end_time
    span.events, span.links = foreign.events, foreign.links
    span.instrumentation_scope = foreign.instrumentation_scope
    span.dropped_attributes = foreign.dropped_attributes
    span.dropped_events, span.dropped_links = foreign.dropped_events, foreign.dropped_links
    update_size(span)
    return span


def readable_fields(span: Span) -> dict[str, Any]:
    """Return the arguments with which OpenTelemetry's ReadableSpan describes the same span."""
    return {
        "name": span.name,
        "context": span.context,
        "parent": span.parent,
        "resource": span.resource,
        "attributes": span.attributes,
        "events": span.events,
        "links": span.links,
        "kind": span.kind,
        "status": span.status,
        "start_time": span.start_time,
        "end_time": span.end_time,
        "instrumentation_scope": span.instrumentation_scope,
    }


def update_size(span: Span) -> None:
    items: list[Event | Link] = [*span.events, *span.links]
    texts = (span.name, span.status.description, span.attributes, *(item.attributes for item in items))
    span._size = _EMPTY_BYTES + size_of(texts)


def size_of(value: Any) -> int:
    """Estimate the bytes that an attribute's value holds in memory."""
    if isinstance(value, (str, bytes)):
        return value.__sizeof__()
    if isinstance(value, (tuple, list)):
        return sum(map(size_of, value))
    if value is None or isinstance(value, (int, float)):
        return 32
    return sum(_ITEM_BYTES + size_of(item) for item in value.values()) if isinstance(value, Mapping) else 32


def dispatch(span: Span) -> None:
    """Pass an ended span to the listeners and to the delivery queue."""
    trace_id = span.context.trace_id
    if span.kind is not SpanKind.INTERNAL and _calls_a_service(span):
        note_handover(trace_id)
    if (count := note_end(trace_id, span.context.span_id, span.parent is None)) and _state.delivery is not None:
        span.attributes[_names.TRACE_SPANS] = count
    for listener in _state.listeners:
        try:
            listener(span)
        except Exception:
            handle_fault("passing a span to a listener")
    if (delivery := _state.delivery) is not None:
        try:
            delivery.add(span)
        except Exception:
            handle_fault("queueing a span")


def _calls_a_service(span: Span) -> bool:
    """Tell whether a span's work went to another process that may trace it. A model's provider does not."""
    attributes = span.attributes
    is_model_call = "mcp.method.name" not in attributes and _names.REQUEST_MODEL in attributes
    return span.kind in (SpanKind.CLIENT, SpanKind.PRODUCER) and not is_model_call


def _attribute(value: Any) -> Any:
    """Return a value that OTLP can carry and that later changes to the original cannot reach."""
    if type(value) in (str, bool, int, float, bytes):
        return value
    copy = JsonCopier(_state.max_value_bytes).visit(value)
    if isinstance(copy, list) and not any(isinstance(item, (dict, list)) for item in copy):
        return tuple(copy)
    return snapshot(copy, 2 * _state.max_value_bytes)[0] if isinstance(copy, (dict, list)) else copy


def _attributes(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    return {str(key): _attribute(value) for key, value in (attributes or {}).items()}


def _message(exception: BaseException) -> str:
    try:
        return str(exception)
    except Exception:
        return "<unprintable>"
