"""Spans as OTLP protobuf.

The bytes are written directly, because building message objects costs more than all the rest of a span. Field numbers
are those of opentelemetry-proto's trace.proto and common.proto, and the tests read the result with its parser.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from struct import Struct
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, StatusCode

from . import _names
from ._span import Span
from ._values import clean_text

MAX_SPAN_BYTES = 4 * 1024 * 1024

_LONG_CHARS = 16 * 1024
_SMALL = [bytes([number]) for number in range(128)]
_DOUBLE = Struct("<d").pack
_FIXED64 = Struct("<Q").pack
# kind (6), start_time_unix_nano (7), end_time_unix_nano (8) and flags (16), each after its tag
_FIXED_FIELDS = Struct("<BBBQBQ2sI").pack
_KNOWS_IF_REMOTE, _IS_REMOTE = 0x100, 0x200


def encode_span(span: Span) -> bytes:
    """Return a span as one entry of ScopeSpans.spans. If it is too large, its largest parts are counted as dropped."""
    context, parent = span.context, span.parent
    flags = context.trace_flags | _KNOWS_IF_REMOTE | (_IS_REMOTE if parent is not None and parent.is_remote else 0)
    start, end = int(span.start_time or 0), int(span.end_time or 0)
    head = _ids(context) + _span_name(span.name)
    head += _FIXED_FIELDS(0x30, span.kind.value + 1, 0x39, start, 0x41, end, b"\x85\x01", flags)
    if parent is not None:
        head += b"\x22\x08" + parent.span_id.to_bytes(8, "big")
    if span.status.status_code is not StatusCode.UNSET:
        message = _field(b"\x12", _utf8(span.status.description or ""))
        head += _field(b"\x7a", message + b"\x18" + _SMALL[span.status.status_code.value])
    parts = [
        _constant(key, value)
        if key in _names.FROM_SOURCE and type(value) in (str, int, bool)
        else _pair(b"\x4a", key, value)
        for key, value in span.attributes.items()
    ]
    for event in span.events:
        time = b"\x09" + _FIXED64(int(event.timestamp))
        parts.append(_field(b"\x5a", time + _field(b"\x12", _utf8(event.name)) + _pairs(b"\x1a", event.attributes)))
    for link in span.links:
        parts.append(_field(b"\x6a", _ids(link.context) + _pairs(b"\x22", link.attributes)))
    body, dropped = b"".join(parts), (span.dropped_attributes, span.dropped_events, span.dropped_links)
    if len(body) > MAX_SPAN_BYTES:
        body, dropped = _without_largest(parts, dropped)
    if dropped != (0, 0, 0):
        body += b"".join(tag + _varint(n) for tag, n in zip((b"\x50", b"\x60", b"\x70"), dropped, strict=True))
    return b"\x12%b%b%b" % (_varint(len(head) + len(body)), head, body)


def encode_request(resource: Resource, spans: Iterable[tuple[InstrumentationScope | None, list[bytes]]]) -> bytes:
    """Return an ExportTraceServiceRequest with the encoded spans of each scope."""
    parts = [_field(b"\x0a", _pairs(b"\x0a", resource.attributes))]
    for scope, encoded in spans:
        described = b""
        if scope is not None:
            named = _field(b"\x0a", _utf8(scope.name)) + _field(b"\x12", _utf8(scope.version or ""))
            described = _field(b"\x0a", named + _pairs(b"\x1a", scope.attributes))
            described += _field(b"\x1a", _utf8(scope.schema_url or ""))
        parts += _in_field(b"\x12", [described, *encoded])
    return b"".join(_in_field(b"\x0a", parts))


def _without_largest(parts: list[bytes], dropped: tuple[int, int, int]) -> tuple[bytes, tuple[int, int, int]]:
    counts = dict(zip(b"\x4a\x5a\x6a", dropped, strict=True))
    excess = sum(map(len, parts)) - MAX_SPAN_BYTES
    for index in sorted(range(len(parts)), key=lambda index: -len(parts[index])):
        if excess <= 0:
            break
        excess -= len(parts[index])
        counts[parts[index][0]] += 1
        parts[index] = b""
    attributes, events, links = counts.values()
    return b"".join(parts), (attributes, events, links)


def _ids(context: SpanContext) -> bytes:
    ids = b"\x0a\x10%b\x12\x08%b" % (context.trace_id.to_bytes(16, "big"), context.span_id.to_bytes(8, "big"))
    return ids + _field(b"\x1a", _utf8(context.trace_state.to_header())) if context.trace_state else ids


@lru_cache(maxsize=1024)
def _span_name(name: str) -> bytes:
    return _field(b"\x2a", _utf8(name))


@lru_cache(maxsize=4096, typed=True)
def _constant(key: str, value: Any) -> bytes:
    return _pair(b"\x4a", key, value)


@lru_cache(maxsize=4096)
def _key(key: str) -> bytes:
    return _field(b"\x0a", _utf8(key))


def _pairs(tag: bytes, attributes: Mapping[str, Any] | None) -> bytes:
    return b"".join(_pair(tag, key, value) for key, value in (attributes or {}).items())


def _pair(tag: bytes, key: str, value: Any) -> bytes:
    if type(value) is str and len(value) > _LONG_CHARS:
        return b"".join(_in_field(tag, [_key(key), *_in_field(b"\x12", _in_field(b"\x0a", [_utf8(value)]))]))
    return _field(tag, _key(key) + _field(b"\x12", _any_value(value)))


def _any_value(value: Any) -> bytes:
    if isinstance(value, str):
        return _field(b"\x0a", _utf8(value))
    if isinstance(value, bool):
        return b"\x10" + _SMALL[value]
    if isinstance(value, int):
        return b"\x18" + _varint(value % 2**64) if -(2**63) <= value < 2**63 else _any_value(str(value))
    if isinstance(value, float):
        return b"\x21" + _DOUBLE(value)
    if isinstance(value, bytes):
        return _field(b"\x3a", value)
    if isinstance(value, Mapping):
        return _field(b"\x32", _pairs(b"\x0a", value))
    if isinstance(value, (list, tuple)):
        return _field(b"\x2a", b"".join(_field(b"\x0a", _any_value(item)) for item in value))
    return b""


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return clean_text(text).encode()


def _field(tag: bytes, content: bytes) -> bytes:
    size = len(content)
    if size < 0x80:
        return tag + _SMALL[size] + content
    if size < 0x4000:
        return b"%b%c%c%b" % (tag, size & 0x7F | 0x80, size >> 7, content)
    return tag + _varint(size) + content


def _in_field(tag: bytes, parts: list[bytes]) -> list[bytes]:
    """Return the parts of a field without joining them, so that a large value is copied only once."""
    return [tag + _varint(sum(map(len, parts))), *parts]


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
