"""A trace as Jaeger's page downloads it, and as its /api/traces gives it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spanloop_collector.importing.otlp import KINDS, STATUSES, enum_of
from spanloop_evals._traces import RawSpan


def is_trace(record: dict[str, Any]) -> bool:
    return "traceID" in record and isinstance(record.get("spans"), list)


def read(trace: dict[str, Any]) -> Iterator[RawSpan]:
    resources = {id: _resource(process) for id, process in (trace.get("processes") or {}).items()}
    for span in trace["spans"]:
        resource = _resource(span["process"]) if span.get("process") else resources.get(span.get("processID"), {})
        yield _span(span, resource)


def _span(span: dict[str, Any], resource: dict[str, Any]) -> RawSpan:
    """Return a span with the fields back that OTLP's mapping to Jaeger turns into tags."""
    tags, trace_id, start_ns = _tags(span.get("tags")), _padded(span["traceID"], 32), int(span["startTime"]) * 1000
    references = [
        (each.get("refType") != "CHILD_OF", _padded(each["traceID"], 32), _padded(each["spanID"], 16))
        for each in span.get("references") or ()
    ]
    parent = min((each for each in references if each[1] == trace_id), key=lambda each: each[0], default=None)
    status = enum_of(tags.pop("otel.status_code", None), STATUSES)
    scope = {
        key: tags.pop(f"otel.scope.{key}", "") or tags.pop(f"otel.library.{key}", "") for key in ("name", "version")
    }
    return RawSpan(
        trace_id=trace_id,
        span_id=_padded(span["spanID"], 16),
        parent_id=parent[2] if parent else None,
        name=span.get("operationName") or "",
        start_ns=start_ns,
        end_ns=start_ns + int(span.get("duration") or 0) * 1000,
        status_code=2 if tags.pop("error", None) in (True, "true") else status,
        status_message=tags.pop("otel.status_description", ""),
        otel_kind=enum_of(tags.pop("span.kind", None), KINDS),
        attributes=tags,
        events=[_event(log) for log in span.get("logs") or ()],
        links=[{"trace_id": each[1], "span_id": each[2], "attributes": {}} for each in references if each != parent],
        resource=resource,
        scope=scope | {"attributes": {}},
    )


def _event(log: dict[str, Any]) -> dict[str, Any]:
    fields = _tags(log.get("fields"))
    return {"name": str(fields.pop("event", "")), "time_ns": int(log["timestamp"]) * 1000, "attributes": fields}


def _resource(process: dict[str, Any]) -> dict[str, Any]:
    return {"service.name": process.get("serviceName"), **_tags(process.get("tags"))}


def _tags(tags: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {tag["key"]: tag.get("value") for tag in tags or ()}


def _padded(id: str, digits: int) -> str:
    return id.lower().rjust(digits, "0")  # Jaeger leaves out leading zeros
