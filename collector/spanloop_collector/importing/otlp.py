"""OTLP/JSON as files have it: also with Tempo's keys and base64 ids, with enums by name, and in its older shape."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator
from typing import Any

import ijson

from spanloop_collector.importing.values import Item, Logs, Remark, Skipped
from spanloop_evals._traces import RawSpan

REQUEST_KEYS = ("resourceSpans", "resource_spans", "batches")
_OTHER_KEYS = ("resourceLogs", "resourceMetrics", "spanloop")
_SCOPE_LISTS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_SCOPES = ("scope", "instrumentationLibrary", "instrumentation_library")
KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUSES = ("unset", "ok", "error")
_SPANS_AT_ONCE = 500

# The spelling of protobuf's own field names, which its JSON readers take too.
_SNAKE = {
    "trace_id": "traceId",
    "span_id": "spanId",
    "parent_span_id": "parentSpanId",
    "start_time_unix_nano": "startTimeUnixNano",
    "end_time_unix_nano": "endTimeUnixNano",
    "time_unix_nano": "timeUnixNano",
}


def is_request(record: dict[str, Any]) -> bool:
    return not record.keys().isdisjoint((*REQUEST_KEYS, *_OTHER_KEYS))


def read(request: dict[str, Any]) -> Iterator[Item]:
    for group in _first(request, REQUEST_KEYS) or ():
        resource = _attributes(group.get("resource") or {})
        for of_scope in _first(group, _SCOPE_LISTS) or ():
            given = _first(of_scope, _SCOPES) or {}
            scope = {
                "name": given.get("name", ""),
                "version": given.get("version", ""),
                "attributes": _attributes(given),
            }
            yield from (_span(span, resource, scope) for span in of_scope.get("spans") or ())
    for kind in ("scores", "feedback", "labels"):
        yield from (Remark(kind, values) for values in request.get("spanloop", {}).get(kind, ()))
    if request.get("resourceLogs"):
        yield Logs({"resourceLogs": request["resourceLogs"]})
    if request.get("resourceMetrics"):
        yield Skipped("batches of metrics")


def small_requests(events: Iterable[tuple[str, str, Any]]) -> Iterator[dict[str, Any]]:
    """Split a large request, given as the parser's events. Writers put a resource and a scope before their spans."""
    held: dict[str, Any] = {"resource": {}, "scope": {}, "spans": []}
    builder, building, part = None, "", ""

    def request() -> dict[str, Any]:
        spans, held["spans"] = held["spans"], []
        return {
            "resourceSpans": [{"resource": held["resource"], "scopeSpans": [{"scope": held["scope"], "spans": spans}]}]
        }

    for prefix, event, value in events:
        if builder is not None:
            builder.event(event, value)
            if event == "end_map" and prefix == building:
                held[part], builder = [*held["spans"], builder.value] if part == "spans" else builder.value, None
                if len(held["spans"]) == _SPANS_AT_ONCE:
                    yield request()
            continue
        *_, outer, last = ["", *prefix.split(".")]
        if event == "start_map" and (last == "resource" or last in _SCOPES or outer == "spans"):
            part = "spans" if outer == "spans" else "resource" if last == "resource" else "scope"
            if part != "spans" and held.get("has_spans"):
                raise ValueError(f"a {part} comes after its spans, which a file this large must not have")
            held["has_spans"] = part == "spans"
            builder, building = ijson.ObjectBuilder(), prefix
            builder.event(event, value)
        elif event == "end_map" and outer in _SCOPE_LISTS:
            yield request()
            held |= {"scope": {}, "has_spans": False}
        elif event == "end_map" and outer in REQUEST_KEYS:
            held["resource"] = {}


def _first(holder: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((holder[key] for key in keys if holder.get(key)), None)


def _camel(given: dict[str, Any]) -> dict[str, Any]:
    return given if given.keys().isdisjoint(_SNAKE) else {_SNAKE.get(key, key): each for key, each in given.items()}


def _span(given: dict[str, Any], resource: dict[str, Any], scope: dict[str, Any]) -> RawSpan:
    get = _camel(given).get
    status = get("status") or {}
    return RawSpan(
        trace_id=_hex(get("traceId"), 32),
        span_id=_hex(get("spanId"), 16),
        parent_id=_hex(get("parentSpanId"), 16) or None,
        name=get("name") or "",
        start_ns=int(get("startTimeUnixNano") or 0),
        end_ns=int(get("endTimeUnixNano") or 0),
        status_code=enum_of(status.get("code"), STATUSES),
        status_message=status.get("message") or "",
        attributes=_attributes(given),
        events=[
            {
                "name": each.get("name", ""),
                "time_ns": int(each.get("timeUnixNano") or 0),
                "attributes": _attributes(each),
            }
            for each in map(_camel, get("events") or ())
        ],
        links=[
            {
                "trace_id": _hex(each.get("traceId"), 32),
                "span_id": _hex(each.get("spanId"), 16),
                "attributes": _attributes(each),
            }
            for each in map(_camel, get("links") or ())
        ],
        resource=resource,
        scope=scope,
        otel_kind=enum_of(get("kind"), KINDS),
        dropped=sum(
            [int(get(key) or 0) for key in ("droppedAttributesCount", "droppedEventsCount", "droppedLinksCount")]
        ),
    )


def enum_of(given: Any, names: tuple[str, ...]) -> int:
    """Return the number of a kind or a status, given as that or by a name such as SPAN_KIND_SERVER or "error"."""
    if isinstance(given, int):
        return given
    name = str(given).rpartition("_")[2].lower()
    return names.index(name) if name in names else 0


def _hex(given: str | None, digits: int) -> str:
    if not given:
        return ""
    return base64.b64decode(given, validate=True).hex() if given.endswith("=") else given.lower().rjust(digits, "0")


def _attributes(holder: dict[str, Any], key: str = "attributes") -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in holder.get(key) or ()}


def _value(given: dict[str, Any]) -> Any:
    for kind, value in given.items():
        if kind == "stringValue":
            return value
        kind = kind.removesuffix("Value").removesuffix("_value")
        if kind == "int":
            return int(value)
        if kind == "double":
            return float(value)
        if kind == "array":
            return [_value(item) for item in value.get("values") or ()]
        return _attributes(value, "values") if kind == "kvlist" else value
    return None
