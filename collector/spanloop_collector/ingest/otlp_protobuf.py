"""Splitting binary OTLP into its spans, without parsing them.

The stock parser takes a request whole: one span with broken UTF-8 would fail all the others, and a body
of millions of empty spans would be in memory before they could be counted.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from spanloop_collector.ingest.limits import MAX_SPANS, BadRequest, Signal, TooDeep, TooLarge

M = TypeVar("M", bound=Message)

_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def groups(body: bytes, signal: Signal) -> Iterator[tuple[Resource, InstrumentationScope, list[bytes]]]:
    """Split a request by resource and scope. Those of spans and of logs have the same field numbers."""
    budget = iter(range(4 * MAX_SPANS))
    for resource_spans in _fields(body, budget)[0]:
        resource, scopes = _fields(resource_spans, budget)
        # Protobuf merges the repeats of a message field, as parsing them end to end does.
        parsed = Resource.FromString(b"".join(resource))
        for scope_spans in scopes:
            scope, spans = _fields(scope_spans, budget)
            yield parsed, InstrumentationScope.FromString(b"".join(scope)), spans


def parse_record(encoded: bytes, empty: M) -> M:
    try:
        empty.ParseFromString(encoded)
        return empty
    except DecodeError as error:
        # protobuf has one exception class for every fault, so only its message tells this one.
        raise (TooDeep() if "depth" in str(error).lower() else BadRequest(str(error))) from None


def _fields(message: bytes, budget: Iterator[int]) -> tuple[list[bytes], list[bytes]]:
    """Return the length-delimited values of fields 1 and 2, the only ones needed from the three outer messages."""
    first: list[bytes] = []
    second: list[bytes] = []
    at, end = 0, len(message)
    while at < end:
        if next(budget, None) is None:
            raise TooLarge(f"the request has more than {MAX_SPANS:,} spans")
        tag, at = _varint(message, at)
        wire_type = tag & 7
        if tag < 8:
            raise DecodeError("a field has the number 0")
        if wire_type == 2:
            size, at = _varint(message, at)
            if tag < 24:
                (first if tag < 16 else second).append(message[at : at + size])
            at += size
        elif wire_type == 0:
            _, at = _varint(message, at)
        elif wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
        else:
            raise DecodeError(f"a field has the wire type {wire_type}")
    if at > end:
        raise DecodeError("it ends in the middle of a field")
    return first, second


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    for byte in message[at : at + 10]:
        at += 1
        if byte < 128:
            return value | byte << shift, at
        value |= (byte & 127) << shift
        shift += 7
    raise DecodeError("it ends in the middle of a number")
