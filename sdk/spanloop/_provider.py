"""Receiving other libraries' spans, through a tracer provider of our own or a span processor on the host's."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from . import _names, _state
from ._completion import note_end, note_start
from ._guard import handle_fault, warn_once
from ._ids import PrivateIds
from ._mirror import is_mirror
from ._privacy import current_redactor
from ._scope import INHERITED, is_in_block
from ._span import MAX_ITEMS, copy_of, dispatch

_AGENT_PREFIXES = (
    "gen_ai.",
    "openinference.",
    "llm.",
    "traceloop.",
    "langfuse.",
    "mlflow.",
    _names.KIND,
    _names.MIRROR,
)
_host_providers: list[Any] = []


class _ForwardingProcessor(SpanProcessor):
    """Sets the inherited attributes on spans as they start, and forwards a copy as they end."""

    def __init__(self, forwards_all: bool) -> None:
        self._forwards_all = forwards_all

    def on_start(self, span: Any, parent_context: Context | None = None) -> None:
        if not _state.tracing:
            return
        try:
            note_start(span.context.trace_id, span.context.span_id, span.parent is None)
            # Frameworks often pass a parent context that they built themselves, with nothing of ours in it.
            current: Any = parent_context if parent_context and is_in_block(parent_context) else get_current()
            if INHERITED in current:
                inherited = dict(current[INHERITED].attributes)  # it overrides: some frameworks make up a session id
                if _names.METADATA in inherited:  # the host's own exporters will see this span, and they do not redact
                    inherited[_names.METADATA] = current_redactor().text(inherited[_names.METADATA], [])
                span.set_attributes(inherited)
            if not self._forwards_all and (is_in_block(current) or _has_agent_attributes(span.attributes)):
                _state.mark_agent_trace(span.context.trace_id)
        except Exception:
            handle_fault("setting attributes on another library's span")

    def on_end(self, span: ReadableSpan) -> None:
        if not _state.tracing or is_mirror(span):
            return
        try:
            if not self._forwards_all and span.context.trace_id not in _state.agent_traces:
                if not _has_agent_attributes(span.attributes):
                    note_end(span.context.trace_id, span.context.span_id, span.parent is None, is_sent=False)
                    return
                _state.mark_agent_trace(span.context.trace_id)
            dispatch(copy_of(span))
        except Exception:
            handle_fault("reading another library's span")

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        delivery = _state.delivery
        if delivery is None or not self._forwards_all:  # the host's own flush must not wait on our collector
            return True
        return delivery.flush(min(timeout_millis / 1000, delivery.exit_seconds))


class _AlwaysWhileTracing(Sampler):
    """Records every span of a trace. The collector samples for evaluation, and stores all."""

    def should_sample(self, parent_context: Context | None, *args: Any, **kwargs: Any) -> SamplingResult:
        parent = trace.get_current_span(parent_context).get_span_context()
        attributes = _given_attributes(args, kwargs)
        if not _state.tracing or (not parent.trace_flags.sampled and _is_housekeeping(attributes)):
            decision = Decision.DROP
        elif parent.is_valid and not parent.trace_flags.sampled:
            decision = Decision.RECORD_ONLY
        else:
            decision = Decision.RECORD_AND_SAMPLE
        return SamplingResult(decision, attributes, parent.trace_state)

    def get_description(self) -> str:
        return "SpanloopAlwaysOn"


def _record_agent_spans(sampler: Any) -> None:
    """Make the host's sampler record, unsampled, the agent spans that it would drop.

    Exporters skip unsampled spans, so the host sends exactly what it did before, and our processor sees the rest.
    The sampler is changed in place because every tracer that exists already holds it.
    """
    decide = sampler.should_sample

    def should_sample(parent_context: Context | None, *args: Any, **kwargs: Any) -> Any:
        result = decide(parent_context, *args, **kwargs)
        if result.decision is Decision.DROP and _state.tracing:
            attributes = _given_attributes(args, kwargs)
            parent = trace.get_current_span(parent_context).get_span_context()
            if (
                parent.trace_id in _state.agent_traces
                or is_in_block(get_current())
                or _has_agent_attributes(attributes)
            ):
                return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
        return result

    sampler.should_sample = should_sample


class _Provider(TracerProvider):
    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        """Let a processor that the host adds to the global provider see our own spans too."""
        super().add_span_processor(span_processor)
        _state.mirror_provider = self


@functools.cache
def _own_provider() -> TracerProvider:
    limited = any(name in os.environ for name in ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"))
    provider = _Provider(
        sampler=_AlwaysWhileTracing(),
        resource=_state.resource,
        id_generator=PrivateIds(),
        span_limits=SpanLimits(max_span_attributes=None if limited else MAX_ITEMS),
    )
    TracerProvider.add_span_processor(provider, _ForwardingProcessor(forwards_all=True))
    return provider


def join_global_provider() -> None:
    """Become the global provider if there is none. Otherwise listen to the host's, and mirror our spans to it."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(_own_provider())
    provider = trace.get_tracer_provider()
    _state.owns_global_provider = isinstance(provider, _Provider)
    if not _state.owns_global_provider:
        _state.mirror_provider = provider
        listen_to(provider)


def listen_to(provider: Any) -> None:
    """Receive a copy of the agent spans of one of the host's providers, and of its other spans in their traces."""
    if isinstance(provider, (_Provider, trace.ProxyTracerProvider)) or any(provider is p for p in _host_providers):
        return
    _host_providers.append(provider)
    if not hasattr(provider, "add_span_processor"):
        warn_once("spanloop cannot listen to %s, so frameworks' own spans will not be sent", type(provider).__name__)
        return
    provider.add_span_processor(_ForwardingProcessor(forwards_all=False))
    if isinstance(provider, TracerProvider):
        _record_agent_spans(provider.sampler)


def _has_agent_attributes(attributes: Mapping[str, Any] | None) -> bool:
    return any(isinstance(key, str) and key.startswith(_AGENT_PREFIXES) for key in attributes or ())


def _is_housekeeping(attributes: Mapping[str, Any] | None) -> bool:
    """Tell whether a span is MCP's connecting or listing, which alone would make a trace with nothing to evaluate."""
    return (attributes or {}).get("mcp.method.name") not in (None, "tools/call", "resources/read", "prompts/get")


def _given_attributes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return `attributes` from should_sample's arguments, whose list grows between releases."""
    return args[3] if len(args) > 3 else kwargs.get("attributes")
