"""Decoding an OTLP export request into raw spans. Each is parsed alone, so that only a bad one is rejected."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.json_format import ParseError
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from spanloop_collector.ingest import otlp_json, otlp_protobuf
from spanloop_collector.ingest.limits import MAX_DEPTH, MAX_SPANS, BadRequest, TooDeep, TooLarge
from spanloop_evals._traces import RawSpan

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


@dataclass(slots=True)
class Rejections:
    """The records of a request that are not stored, for the reply's partial success."""

    rejected: int = 0
    first_error: str = ""

    def reject(self, reason: str) -> None:
        self.rejected += 1
        self.first_error = self.first_error or reason[:500]


@dataclass(slots=True)
class Decoded(Rejections):
    spans: list[RawSpan] = field(default_factory=list)


def decode(body: bytes, json: bool) -> Decoded:
    """Return a request's valid spans and count the others. Raise BadRequest or TooLarge if the whole is at fault."""
    encoding = otlp_json if json else otlp_protobuf
    decoded, too_deep = Decoded(), False
    for index, (resource, scope, encoded) in enumerate(encoded_records(encoding.groups(body, "spans"))):
        if index == MAX_SPANS:
            raise TooLarge(f"the request has more than {MAX_SPANS:,} spans")
        try:
            decoded.spans.append(_span(encoding.parse_record(encoded, Span()), resource, scope))
        except BadRequest as error:
            decoded.reject(f"span {index + 1}: {error}")
            too_deep = too_deep or isinstance(error, TooDeep)
    if too_deep and not decoded.spans:
        raise BadRequest(decoded.first_error)
    return decoded


def encoded_records(
    groups: Iterable[tuple[Resource, InstrumentationScope, Iterable[Any]]],
) -> Iterator[tuple[dict[str, Any], dict[str, Any], Any]]:
    """Yield each span or log record, not yet parsed, after its resource and its scope."""
    try:
        for resource, scope, records in groups:
            resource_values = read_attributes(resource.attributes)
            scope_values = {
                "name": scope.name,
                "version": scope.version,
                "attributes": read_attributes(scope.attributes),
            }
            for record in records:
                yield resource_values, scope_values, record
    except (DecodeError, ParseError) as error:
        raise BadRequest(f"the body is not an OTLP export request: {error}"[:500]) from None


def _span(span: Span, resource: dict[str, Any], scope: dict[str, Any]) -> RawSpan:
    trace_id, span_id, parent_id, status = span.trace_id, span.span_id, span.parent_span_id, span.status
    if len(trace_id) != 16 or trace_id == _NO_TRACE:
        raise BadRequest("the trace id must be 16 bytes, not all zero")
    if len(span_id) != 8 or span_id == _NO_SPAN:
        raise BadRequest("the span id must be 8 bytes, not all zero")
    if len(parent_id) not in (0, 8):
        raise BadRequest("the parent span id must be 8 bytes or empty")
    events, links = span.events, span.links
    return RawSpan(
        trace_id.hex(),
        span_id.hex(),
        parent_id.hex() if parent_id and parent_id != _NO_SPAN else None,
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        status.code,
        status.message,
        read_attributes(span.attributes),
        [_event(event) for event in events] if events else [],
        [_link(link) for link in links] if links else [],
        resource,
        scope,
        span.kind,
        span.dropped_attributes_count + span.dropped_events_count + span.dropped_links_count,
    )


def _event(event: Span.Event) -> dict[str, Any]:
    return {"name": event.name, "time_ns": event.time_unix_nano, "attributes": read_attributes(event.attributes)}


def _link(link: Span.Link) -> dict[str, Any]:
    return {
        "trace_id": link.trace_id.hex(),
        "span_id": link.span_id.hex(),
        "attributes": read_attributes(link.attributes),
    }


def read_attributes(pairs: Any, depth: int = 0) -> dict[str, Any]:
    # Nearly every value is a string, and asking for it is far cheaper than asking which field is set.
    # The slice is a list; iterating the container itself ends in a costly IndexError.
    items: list[KeyValue] = pairs[:]
    return {
        pair.key: (value := pair.value).string_value or value.int_value or read_value(value, depth) for pair in items
    }


def read_value(value: AnyValue, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise TooDeep
    match which := value.WhichOneof("value"):
        case "string_value" | "int_value" | "bool_value":
            return getattr(value, which)
        case "double_value":
            return value.double_value if math.isfinite(value.double_value) else _NOT_FINITE[str(value.double_value)]
        case "array_value":
            return [read_value(item, depth + 1) for item in value.array_value.values]
        case "kvlist_value":
            return read_attributes(value.kvlist_value.values, depth + 1)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return None
