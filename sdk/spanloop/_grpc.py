"""Sending over OTLP/gRPC, with OpenTelemetry's exporter. It is imported only when that protocol is asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceState

from ._destination import Destination
from ._span import Span
from ._transport import Reply, warn_of_withheld_key

_MAX_REFUSALS = 3
_LONGEST_SECONDS = 86_400  # stands for no limit, since the exporter takes zero for its default


class GrpcTransport:
    def __init__(self, destination: Destination) -> None:
        self.url = destination.url
        self._destination = destination
        self._exporters: dict[int, SpanExporter] = {}  # by process, as a channel does not survive a fork
        self._refusals = 0
        if destination.withheld_key:
            warn_of_withheld_key()

    def send(self, body: bytes, spans: int) -> Reply:
        """Send one batch.

        The exporter does not say why it failed, so an empty request tells an outage from a refusal.
        """
        exporter = self._exporter()
        if exporter.export(list(_spans_of(body))) is SpanExportResult.SUCCESS:
            self._refusals = 0
            return Reply()
        self._refusals += exporter.export([]) is SpanExportResult.SUCCESS
        if self._refusals < _MAX_REFUSALS:
            return Reply("the gRPC export failed", retry=True)
        self._refusals = 0
        return Reply("it refused them over gRPC", rejected=spans)

    def _exporter(self) -> SpanExporter:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

        if os.getpid() not in self._exporters:
            # Given no headers at all, the exporter would take those of the environment.
            headers = {"x-sdk": "spanloop"} | self._destination.headers
            timeout = self._destination.timeout_seconds or _LONGEST_SECONDS
            self._exporters[os.getpid()] = OTLPSpanExporter(self.url, headers=headers, timeout=timeout)
        return self._exporters[os.getpid()]


def _spans_of(body: bytes) -> Iterator[Span]:
    """Yield the spans of an encoded batch, which is the form that waits in memory and in the spool."""
    for by_resource in ExportTraceServiceRequest.FromString(body).resource_spans:
        resource = Resource(_mapping(by_resource.resource.attributes))
        for by_scope in by_resource.scope_spans:
            named = by_scope.scope
            scope = InstrumentationScope(named.name, named.version, by_scope.schema_url, _mapping(named.attributes))
            for encoded in by_scope.spans:
                span = _span(encoded)
                span.resource, span.instrumentation_scope = resource, scope
                yield span


def _span(encoded: Any) -> Span:
    parent = _context(encoded, encoded.parent_span_id) if encoded.parent_span_id else None
    span = Span(encoded.name, _context(encoded, encoded.span_id), parent, _mapping(encoded.attributes))
    span.kind = SpanKind(encoded.kind - 1)
    span.start_time, span.end_time = encoded.start_time_unix_nano, encoded.end_time_unix_nano
    span.status = Status(StatusCode(encoded.status.code), encoded.status.message or None)
    span.events = [Event(event.name, _mapping(event.attributes), event.time_unix_nano) for event in encoded.events]
    span.links = [Link(_context(link, link.span_id), _mapping(link.attributes)) for link in encoded.links]
    span.dropped_attributes = encoded.dropped_attributes_count
    span.dropped_events, span.dropped_links = encoded.dropped_events_count, encoded.dropped_links_count
    return span


def _context(holder: Any, span_id: bytes) -> SpanContext:
    trace_id, state = int.from_bytes(holder.trace_id, "big"), TraceState.from_header([holder.trace_state])
    return SpanContext(trace_id, int.from_bytes(span_id, "big"), is_remote=False, trace_state=state)


def _mapping(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return tuple(_value(item) for item in value.array_value.values)
    return _mapping(value.kvlist_value.values) if kind == "kvlist_value" else kind and getattr(value, kind)
