"""OTLP/JSON: protobuf's JSON mapping, except that ids are hex."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from typing import Any, TypeVar

from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from spanloop_collector.ingest.limits import BadRequest, Signal, TooDeep, TooLarge

M = TypeVar("M", bound=Message)

MAX_CONTAINERS = 4_000_000  # objects and arrays; each takes some 200 bytes once parsed

_OTHER_SHAPES = (
    *("batches", "data", "trace", "traces", "result", "spans", "runs", "observations"),
    *("instrumentationLibrarySpans", "instrumentation_library_spans"),
)
_IDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
# Escapes are matched whole, from the left, so that only half of a surrogate pair lands in the group.
_ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE)


def groups(body: bytes, signal: Signal) -> Iterator[tuple[Resource, InstrumentationScope, list[Any]]]:
    records = ("spans",) if signal == "spans" else ("logRecords", "log_records")
    request = _load(body)
    resources = _members(request, f"resource{signal.title()}", f"resource_{signal}")
    _refuse_other_shapes(request, resources)
    for of_resource in resources:
        scopes = _members(of_resource, f"scope{signal.title()}", f"scope_{signal}")
        _refuse_other_shapes(of_resource, scopes)
        resource = _parse(of_resource.get("resource") or {}, Resource())
        for of_scope in scopes:
            members = _members(of_scope, *records)
            yield resource, _parse(of_scope.get("scope") or {}, InstrumentationScope()), members


def _refuse_other_shapes(holder: dict[str, Any], found: list[Any]) -> None:
    """OTLP ignores unknown fields, so another tool's export would be a valid request that holds nothing."""
    if not found and (keys := [key for key in _OTHER_SHAPES if holder.get(key)]):
        advice = "read a file from Tempo, Jaeger, an older OTLP or another tool with `spanloop import FILE`"
        raise BadRequest(f"the body has {keys[0]!r}, which is not today's OTLP; {advice}")


def parse_record(encoded: Any, empty: M) -> M:
    try:
        for holder in (encoded, *_members(encoded, "links")):
            _recode_ids(holder)
        return _parse(encoded, empty)
    except ParseError as error:
        # protobuf has one exception class for every fault, so only its message tells this one.
        raise (TooDeep() if "too deep" in str(error) else BadRequest(str(error))) from None


def _load(body: bytes) -> Any:
    if body.count(b"{") + body.count(b"[") > MAX_CONTAINERS:
        raise TooLarge(f"the request has more than {MAX_CONTAINERS:,} JSON objects and arrays")
    text = body.decode("utf-8-sig", "replace")
    if "\\ud" in text or "\\uD" in text:
        text = _ESCAPE.sub(lambda match: "\ufffd" if match[1] else match[0], text)
    try:
        return json.loads(text or "{}")
    except RecursionError:
        raise TooDeep from None
    except ValueError as error:
        raise ParseError(str(error)) from None


def _members(holder: Any, *names: str) -> list[Any]:
    if not isinstance(holder, dict):
        raise ParseError(f"expected an object that holds {names[0]}")
    members: Any = next((holder[name] for name in names if holder.get(name) is not None), [])
    if not isinstance(members, list):
        raise ParseError(f"{names[0]} must be an array")
    return members


def _recode_ids(holder: Any) -> None:
    for key in _IDS:
        if isinstance(holder, dict) and holder.get(key) is not None:
            try:
                holder[key] = base64.b64encode(bytes.fromhex(holder[key])).decode()
            except (TypeError, ValueError):
                raise ParseError(f"{key} must be hex") from None


def _parse(value: Any, message: M) -> M:
    if not isinstance(value, dict):
        raise ParseError(f"{type(message).__name__} must be an object")
    try:
        return ParseDict(value, message, ignore_unknown_fields=True)
    except (TypeError, ValueError, OverflowError, AttributeError) as error:
        raise ParseError(str(error)) from None
