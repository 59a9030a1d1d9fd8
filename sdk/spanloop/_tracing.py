"""Starting spans, and the public calls that do it by hand."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace import DEFAULT_TRACE_STATE, INVALID_SPAN_CONTEXT, SpanContext, SpanKind, TraceFlags

from . import _names, _state
from ._completion import note_start
from ._guard import handle_fault
from ._ids import random_bits
from ._mirror import start_mirror
from ._scope import INHERITED, OTEL_SPAN, OWN_SPAN, AttachedContext, Inherited
from ._span import Span, non_recording_span

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def start(
    name: str, attributes: dict[str, Any], current: Any, kind: SpanKind = SpanKind.INTERNAL
) -> tuple[Span, Context]:
    """Start a span of our own under the given context, and return it with the context in which it is current."""
    span = new_span(name, attributes, current, current.get(INHERITED))
    if kind is not SpanKind.INTERNAL:
        span.kind = kind
    if _state.mirror_provider is not None:
        start_mirror(span, current)
    return span, Context({**current, OTEL_SPAN: span, OWN_SPAN: span})


def new_span(name: str, attributes: dict[str, Any], current: Any, inherited: Inherited | None) -> Span:
    """Return a running span under the given context, with the attributes that it inherits.

    The span is recorded whatever its parent's sampled flag says. It passes that flag on, for the host's sampler.
    """
    parent_span = current.get(OTEL_SPAN)
    parent = None if parent_span is None else parent_span.get_span_context()
    if parent is not None and parent.is_valid:
        ids = SpanContext(parent.trace_id, random_bits(64) or 1, False, parent.trace_flags, parent.trace_state)
    else:
        parent = None
        ids = SpanContext(random_bits(128) or 1, random_bits(64) or 1, False, _SAMPLED, DEFAULT_TRACE_STATE)
    note_start(ids.trace_id, ids.span_id, parent is None)
    if inherited is None:
        span = Span(name, ids, parent, attributes.copy())
    else:
        span = Span(name, ids, parent, inherited.attributes | attributes)
        span._size += inherited.size
    if not _state.capture or (inherited is not None and _names.CAPTURE in inherited.attributes):
        span._capture = False
    return span


class _StepBlock:
    def __init__(self, name: str) -> None:
        self._name = name
        self._block: AttachedContext | None = None

    def __enter__(self) -> Span:
        self._span = non_recording_span(INVALID_SPAN_CONTEXT)
        if _state.tracing:
            try:
                self._span, inner = start(self._name, {_names.KIND: "step"}, get_current())
            except Exception:
                handle_fault("starting a span")
            else:
                self._block = AttachedContext(lambda _: inner, OWN_SPAN)
                self._block.__enter__()
        return self._span

    def __exit__(self, *raised: Any) -> None:
        if self._block is not None:
            self._block.__exit__(*raised)
            self._span.__exit__(*raised)


def span(name: str) -> AbstractContextManager[Span, None]:
    """Trace a block as a step."""
    return _StepBlock(str(name))


def current_span() -> Span:
    """Return the innermost spanloop span. Outside any it records nothing, and has the ids of the current trace."""
    own = get_current().get(OWN_SPAN)
    return own if isinstance(own, Span) else non_recording_span(trace.get_current_span().get_span_context())
