"""Mirrors: the copies of our spans that keep the host's own traces whole.

A span of ours is often the parent of the host's spans, such as those of its HTTP client. Without it the host's backend
would show fragments. So each of our spans has a mirror, an ordinary span of the host's provider with the same ids,
which goes through the host's sampler, processors and exporters. It has no content unless the user asks for that.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, Tracer
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Link, SpanContext, Status, TraceFlags

from . import _names, _state
from ._guard import handle_fault
from ._ids import PrivateIds
from ._privacy import current_redactor, redacted_name, scrub, without_content
from ._span import Span

_ending: set[int] = set()  # the span ids of the mirrors that are passing through the host's processors
_KINDS = (_names.OPERATION, _names.KIND, _names.AGENT_NAME, _names.TOOL_NAME, "openinference.span.kind")


def start_mirror(span: Span, current: Any) -> None:
    """Start the mirror of a span that has just been made, and give the span the mirror's ids."""
    try:
        scope: Any = span.instrumentation_scope
        tracer = _tracer(_state.mirror_provider, scope.name, scope.version)
        name = redacted_name(span.name, current_redactor())
        # The sampler, and our own processor, can then tell that the trace holds agent work.
        known = {key: span.attributes[key] for key in _KINDS if key in span.attributes} or {_names.MIRROR: False}
        if _is_outline_enough() and (exporting := _stock_processors(tracer)):
            _sample_for_export(tracer, exporting, span, name, current, known)
            return
        mirror = tracer.start_span(name, current, span.kind, known, start_time=span.start_time)
        ids = mirror.get_span_context()
        if not ids.is_valid or ids == span.parent:  # the provider is switched off
            return
        span.context = ids
        if _state.owns_global_provider:  # the processors that were added to our provider may label our spans
            span.attributes = {**getattr(mirror, "attributes", {}), **span.attributes}
        if mirror.is_recording():
            span._on_end = lambda ended: _end_mirror(mirror, ended)
    except Exception:
        handle_fault("starting a span in the host's provider")


def _stock_processors(tracer: Any) -> list[SpanProcessor]:
    """Return a tracer's processors if all are OpenTelemetry's batch or simple one, which do nothing as a span starts.

    No public name lists them. Where this one is missing, every mirror is a whole span of the tracer, which is slower.
    """
    processors = getattr(getattr(tracer, "span_processor", None), "_span_processors", ())
    return _if_all_stock(processors) if type(tracer) is Tracer and type(processors) is tuple else []


@lru_cache(maxsize=16)
def _if_all_stock(processors: tuple[SpanProcessor, ...]) -> list[SpanProcessor]:
    theirs = [each for each in processors if not type(each).__module__.startswith("spanloop.")]
    return theirs if all(type(each) in (BatchSpanProcessor, SimpleSpanProcessor) for each in theirs) else []


def _sample_for_export(
    tracer: Any, processors: list[SpanProcessor], span: Span, name: str, current: Any, known: dict[str, Any]
) -> None:
    """Ask the host's sampler about a span. If it is sampled, hand its outline to the processors when it ends."""
    ids = span.context
    is_host_made = span.parent is None and type(tracer.id_generator) is not PrivateIds  # X-Ray's ids hold a time
    trace_id = tracer.id_generator.generate_trace_id() if is_host_made else ids.trace_id
    _state.mark_agent_trace(trace_id)
    sampling = tracer.sampler.should_sample(current, trace_id, name, span.kind, known, ())
    is_sampled, state = sampling.decision is Decision.RECORD_AND_SAMPLE, sampling.trace_state
    if is_host_made or is_sampled != ids.trace_flags.sampled or (state is not None and state is not ids.trace_state):
        flags = TraceFlags(ids.trace_flags & ~TraceFlags.SAMPLED | is_sampled)
        span.context = SpanContext(trace_id, ids.span_id, False, flags, state)

    def export(ended: Span) -> None:
        ended._on_end = None
        try:
            mirror = ReadableSpan(
                redacted_name(ended.name, current_redactor()) if ended._foreign else name,
                ended.context,
                ended.parent,
                tracer.resource,
                {**(sampling.attributes or {}), **_outline(ended)},
                links=[Link(link.context) for link in ended.links],
                kind=ended.kind,
                status=ended.status if ended.status.description is None else Status(ended.status.status_code),
                start_time=ended.start_time,
                end_time=ended.end_time,
                instrumentation_scope=ended.instrumentation_scope,
            )
            for processor in processors:
                processor.on_end(mirror)
        except Exception:
            handle_fault("ending a span in the host's provider")

    if is_sampled:
        span._on_end = export


def _is_outline_enough() -> bool:
    # To add a processor to spanloop's own provider is to ask for the spans as they are.
    return not (_state.share_content or _state.owns_global_provider)


def is_mirror(span: Any) -> bool:
    """Tell whether a span that is ending is a mirror."""
    return span.context.span_id in _ending


def _end_mirror(mirror: trace.Span, span: Span) -> None:
    span._on_end = None
    _ending.add(span.context.span_id)
    try:
        if _is_outline_enough():
            _copy_outline(mirror, span)
        else:
            _copy_whole(mirror, span)
        if span._foreign:  # libraries rename their spans once they know more
            mirror.update_name(redacted_name(span.name, current_redactor()))
        mirror.end(span.end_time)
    except Exception:
        handle_fault("ending a span in the host's provider")
    finally:
        _ending.discard(span.context.span_id)


def _copy_whole(mirror: trace.Span, span: Span) -> None:
    scrub(span, current_redactor())
    mirror.set_attributes(span.attributes)
    mirror.set_status(span.status)
    for event in span.events:
        mirror.add_event(event.name, event.attributes, event.timestamp)
    for link in span.links:
        mirror.add_link(link.context, link.attributes)


def _outline(span: Span) -> dict[str, Any]:
    return without_content(span, current_redactor(), skip=_names.CODE) | {_names.MIRROR: True}


def _copy_outline(mirror: trace.Span, span: Span) -> None:
    mirror.set_attributes(_outline(span))
    if not span.status.is_unset:
        mirror.set_status(Status(span.status.status_code))
    for link in span.links:
        mirror.add_link(link.context)


@lru_cache(maxsize=256)
def _tracer(provider: trace.TracerProvider, name: str, version: str | None) -> trace.Tracer:
    tracer: Any = provider.get_tracer(name, version)
    if type(getattr(tracer, "id_generator", None)) is RandomIdGenerator:
        tracer.id_generator = PrivateIds()
    return tracer  # type: ignore[no-any-return]
