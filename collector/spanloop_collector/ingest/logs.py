"""Decoding an OTLP logs request into the GenAI events that belong to spans.

Several instrumentors send messages and evaluation results as log records, and leave them off the span. Each becomes
an event of the span that it names. Other log records are not stored, and the reply says so.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import orjson
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from spanloop_collector.ingest import otlp_json, otlp_protobuf
from spanloop_collector.ingest.limits import MAX_SPANS, BadRequest, TooLarge
from spanloop_collector.ingest.otlp import Rejections, encoded_records, read_attributes, read_value
from spanloop_collector.store.traces.events import SpanEvent
from spanloop_evals._data import parse_structure

_NOT_GENAI = "only GenAI events are stored, whose names start with gen_ai."
NO_SPAN = "a GenAI event needs the ids of its trace and span, or the gen_ai.response.id of a stored model call"


@dataclass(slots=True)
class DecodedLogs(Rejections):
    events: list[SpanEvent] = field(default_factory=list)


def decode_logs(project: str, body: bytes, json: bool) -> DecodedLogs:
    """Return a request's GenAI events and count its other records. Raise BadRequest or TooLarge for the whole.

    An event that names no span has empty ids.
    """
    encoding, decoded = otlp_json if json else otlp_protobuf, DecodedLogs()
    seen: Counter[bytes] = Counter()
    for index, (_, _, encoded) in enumerate(encoded_records(encoding.groups(body, "logs"))):
        if index == MAX_SPANS:
            raise TooLarge(f"the request has more than {MAX_SPANS:,} log records")
        try:
            record = encoding.parse_record(encoded, LogRecord())
            name, attributes = _name_and_attributes(record)
        except BadRequest as error:
            decoded.reject(f"log record {index + 1}: {error}")
            continue
        time_ns = record.time_unix_nano or record.observed_time_unix_nano
        has_span = len(record.trace_id) == 16 and len(record.span_id) == 8 and any(record.span_id)
        ids = (record.trace_id.hex(), record.span_id.hex()) if has_span else ("", "")
        # The id follows from the content, so that a resend counts once. A message may be said twice in one instant.
        digest = hashlib.sha256(orjson.dumps([ids, name, time_ns, attributes])).digest()[:12]
        seen[digest] += 1
        decoded.events.append(
            SpanEvent(project, ids[0], ids[1], f"{digest.hex()}-{seen[digest]}", time_ns, name, attributes)
        )
    return decoded


def _name_and_attributes(record: LogRecord) -> tuple[str, dict[str, Any]]:
    """Return an event's name, and its attributes together with the fields of its body."""
    attributes = read_attributes(record.attributes)
    name = getattr(record, "event_name", "") or attributes.pop("event.name", "")  # the field is the newer way
    if not isinstance(name, str) or not name.startswith("gen_ai."):
        raise BadRequest(_NOT_GENAI)
    body = parse_structure(read_value(record.body, 0))
    return name, attributes | (body if isinstance(body, dict) else {} if body is None else {"content": body})
