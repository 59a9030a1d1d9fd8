"""Receiving other libraries' spans, through a tracer provider of our own or a span processor on the host's."""

from __future__ import annotations

import functools
import os
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.trace import TraceFlags

from . import _names, _state
from ._finished import add_processor
from ._guard import handle_fault, warn_once
from ._ids import PrivateIds
from ._privacy import current_redactor
from ._scope import INHERITED, is_in_block
from ._span import MAX_ITEMS, copy_of, dispatch

_AGENT_PREFIXES = ("gen_ai.", "openinference.", "llm.", "traceloop.", "langfuse.", "mlflow.")
_MAX_AGENT_TRACES = 20_000
_agent_traces: OrderedDict[int, None] = OrderedDict()  # the ids of the latest traces that hold agent spans
_host_provider: Any = None


class _ForwardingProcessor(SpanProcessor):
    """Sets the inherited attributes on spans as they start, and forwards a copy as they end."""

    def __init__(self, forwards_all: bool) -> None:
        self._forwards_all = forwards_all

    def on_start(self, span: Any, parent_context: Context | None = None) -> None:
        if not _state.tracing:
            return
        try:
            # Frameworks often pass a parent context that they built themselves, with nothing of ours in it.
            current: Any = parent_context if parent_context and is_in_block(parent_context) else get_current()
            if INHERITED in current:
                inherited = dict(current[INHERITED].attributes)  # it overrides: some frameworks make up a session id
                if _names.METADATA in inherited:  # the host's own exporters will see this span, and they do not redact
                    inherited[_names.METADATA] = current_redactor().text(inherited[_names.METADATA], [])
                span.set_attributes(inherited)
            if not self._forwards_all and (is_in_block(current) or _has_agent_attributes(span.attributes)):
                mark_agent_trace(span.context.trace_id)
        except Exception:
            handle_fault("setting attributes on another library's span")

    def on_end(self, span: ReadableSpan) -> None:
        if not _state.tracing:
            return
        try:
            if not self._forwards_all and span.context.trace_id not in _agent_traces:
                if not _has_agent_attributes(span.attributes):
                    return
                mark_agent_trace(span.context.trace_id)
            dispatch(copy_of(span))
        except Exception:
            handle_fault("reading another library's span")

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        delivery = _state.delivery
        if delivery is None or not self._forwards_all:  # the host's own flush must not wait on our collector
            return True
        return delivery.flush(min(timeout_millis / 1000, delivery.exit_seconds))


class _AlwaysWhileTracing(Sampler):
    """Records every span. The collector samples for evaluation, and stores all."""

    def should_sample(self, parent_context: Context | None, *args: Any, **kwargs: Any) -> SamplingResult:
        parent = trace.get_current_span(parent_context).get_span_context()
        if not _state.tracing:
            decision = Decision.DROP
        elif parent.is_valid and not parent.trace_flags.sampled:
            decision = Decision.RECORD_ONLY
        else:
            decision = Decision.RECORD_AND_SAMPLE
        return SamplingResult(decision, _given_attributes(args, kwargs), parent.trace_state)

    def get_description(self) -> str:
        return "SpanloopAlwaysOn"


class _RecordAgentSpans(Sampler):
    """The host's sampler, except that the agent spans which it drops are still recorded, unsampled.

    Exporters skip unsampled spans, so the host sends exactly what it did before, and our processor sees the rest.
    """

    def __init__(self, host: Sampler) -> None:
        self._host = host

    def should_sample(self, parent_context: Context | None, *args: Any, **kwargs: Any) -> SamplingResult:
        result = self._host.should_sample(parent_context, *args, **kwargs)
        if result.decision is Decision.DROP and _state.tracing:
            attributes = _given_attributes(args, kwargs)
            parent = trace.get_current_span(parent_context).get_span_context()
            if parent.trace_id in _agent_traces or is_in_block(get_current()) or _has_agent_attributes(attributes):
                return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
        return result

    def get_description(self) -> str:
        return self._host.get_description()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_host"), name)


class _Provider(TracerProvider):
    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        """Let a processor that the host adds to the global provider see the decorators' spans too."""
        super().add_span_processor(span_processor)
        add_processor(span_processor)


@functools.cache
def own_provider() -> TracerProvider:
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
    """Become the global provider if there is none, and otherwise listen to the host's."""
    global _host_provider
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(own_provider())
    host: Any = trace.get_tracer_provider()
    _state.owns_global_provider = isinstance(host, _Provider)
    if _state.owns_global_provider or host is _host_provider:
        return
    _host_provider = host
    if not hasattr(host, "add_span_processor"):
        warn_once("spanloop cannot listen to %s, so frameworks' own spans will not be sent", type(host).__name__)
        return
    host.add_span_processor(_ForwardingProcessor(forwards_all=False))
    if isinstance(host, TracerProvider):
        host.sampler = _RecordAgentSpans(host.sampler)
        for tracer in list(getattr(host, "_tracers", {}).values()):  # each took the sampler when it was made
            tracer.sampler = host.sampler


def host_flags(trace_id: int, name: str) -> TraceFlags:
    """Return the flags that the host's sampler gives a trace that we start, so that its own spans keep their rate."""
    sampler = getattr(trace.get_tracer_provider(), "sampler", None)
    decision = sampler.should_sample(None, trace_id, name).decision if isinstance(sampler, Sampler) else None
    return TraceFlags(TraceFlags.SAMPLED if decision in (None, Decision.RECORD_AND_SAMPLE) else TraceFlags.DEFAULT)


def mark_agent_trace(trace_id: int) -> None:
    """Forward the host's spans of this trace from now on."""
    if _host_provider is not None:
        _agent_traces[trace_id] = None
        if len(_agent_traces) > _MAX_AGENT_TRACES:
            _agent_traces.popitem(last=False)


def _has_agent_attributes(attributes: Mapping[str, Any] | None) -> bool:
    return any(isinstance(key, str) and key.startswith(_AGENT_PREFIXES) for key in attributes or ())


def _given_attributes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return `attributes` from should_sample's arguments, whose list grows between releases."""
    return args[3] if len(args) > 3 else kwargs.get("attributes")
