"""Sending what was read to a collector, in requests of a bounded size, while the next are being read."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanloop._values import clean_text
from spanloop_collector.importing.values import Item, Logs, Remark, Skipped
from spanloop_evals._client import Client, CollectorError
from spanloop_evals._traces import RawSpan

_REQUEST_BYTES = 4 * 2**20
_REQUEST_SPANS = 4000
_REQUEST_REMARKS = 2000
_IN_FLIGHT = 2
_PATIENCE_SECONDS = 120  # for a collector that says it is busy


@dataclass(slots=True)
class Counts:
    """What an import did."""

    stored: Counter[str] = field(default_factory=Counter)  # spans, scores, feedback and labels that were new
    known: Counter[str] = field(default_factory=Counter)  # those that were there already
    left_out: Counter[str] = field(default_factory=Counter)  # by reason


class Sender:
    def __init__(self, client: Client, service: str | None) -> None:
        self.counts = Counts()
        self._client, self._service = client, service
        self._threads = ThreadPoolExecutor(_IN_FLIGHT)
        self._sent: deque[tuple[Future[Any], Any]] = deque()
        self._remarks: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._start_request()

    def add(self, item: Item) -> None:
        """Queue one item. Raise ValueError for a span that OTLP cannot hold."""
        if isinstance(item, RawSpan):
            self._add_span(item)
        elif isinstance(item, Remark):
            self._remarks[item.kind].append(item.values)
            if len(self._remarks[item.kind]) >= _REQUEST_REMARKS:
                self._send_remarks()
        elif isinstance(item, Skipped):
            self.counts.left_out[item.what] += 1
        elif isinstance(item, Logs):
            self._send("logs", item.request)
        else:
            self._send("spans", item)

    def finish(self) -> None:
        self._send_spans()
        self._send_remarks()
        self._collect(0)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _start_request(self) -> None:
        self._request, self._spans, self._bytes = ExportTraceServiceRequest(), 0, 0
        self._group: tuple[dict[str, Any], dict[str, Any], Any] | None = None

    def _add_span(self, raw: RawSpan) -> None:
        try:
            if self._group is None or self._group[:2] != (raw.resource, raw.scope):
                self._group = raw.resource, raw.scope, self._new_group(raw)
            span = self._group[2].add(
                trace_id=bytes.fromhex(raw.trace_id),
                span_id=bytes.fromhex(raw.span_id),
                parent_span_id=bytes.fromhex(raw.parent_id or ""),
                name=clean_text(raw.name),
                kind=raw.otel_kind,
                start_time_unix_nano=raw.start_ns,
                end_time_unix_nano=raw.end_ns,
                dropped_attributes_count=raw.dropped,
            )
            span.status.code, span.status.message = raw.status_code, clean_text(raw.status_message)
            _fill(span.attributes, raw.attributes)
            for event in raw.events:
                added = span.events.add(name=clean_text(event["name"]), time_unix_nano=event["time_ns"])
                _fill(added.attributes, event["attributes"])
            for link in raw.links:
                added = span.links.add(trace_id=bytes.fromhex(link["trace_id"]), span_id=bytes.fromhex(link["span_id"]))
                _fill(added.attributes, link["attributes"])
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(
                f"the span {raw.span_id!r:.40} has an id, a name or a time that OTLP cannot hold: {error}"
            ) from None
        self._spans, self._bytes = self._spans + 1, self._bytes + span.ByteSize()
        if self._spans >= _REQUEST_SPANS or self._bytes >= _REQUEST_BYTES:
            self._send_spans()

    def _new_group(self, raw: RawSpan) -> Any:
        group = self._request.resource_spans.add()
        named = {"service.name": self._service} if self._service else {}
        _fill(group.resource.attributes, named | raw.resource)
        of_scope = group.scope_spans.add()
        of_scope.scope.name, of_scope.scope.version = raw.scope.get("name", ""), raw.scope.get("version", "")
        _fill(of_scope.scope.attributes, raw.scope.get("attributes", {}))
        self._bytes += group.ByteSize()
        return of_scope.spans

    def _send_spans(self) -> None:
        if self._spans:
            self._send("spans", self._request.SerializeToString())
            self._start_request()

    def _send_remarks(self) -> None:
        if self._remarks:
            self._collect(0)  # two requests with the same score must not pass each other
            self._send("remarks", dict(self._remarks))
            self._remarks.clear()

    def _send(self, route: str, body: Any) -> None:
        self._collect(_IN_FLIGHT - 1)
        about = {kind: len(items) for kind, items in body.items()} if route == "remarks" else route
        self._sent.append((self._threads.submit(self._post, f"/import/{route}", body), about))

    def _post(self, path: str, body: Any) -> Any:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return self._client.post(path, body)
            except CollectorError as error:
                if error.status != 503 or time.monotonic() > deadline:
                    raise
            time.sleep(1)

    def _collect(self, leave: int) -> None:
        counts = self.counts
        while len(self._sent) > leave:
            future, about = self._sent.popleft()
            answer = future.result()
            if about == "spans":
                counts.stored["spans"] += answer["stored"]
                counts.known["spans"] += answer["known"]
                counts.left_out += Counter({f"spans ({answer['error'].partition(': ')[2]})": answer["rejected"]})
            elif about == "logs":
                counts.left_out += Counter({"log records that are not GenAI events of a span": answer["rejected"]})
            else:
                counts.stored.update(answer)
                counts.known.update({kind: sent - answer[kind] for kind, sent in about.items()})


def _fill(pairs: Any, values: dict[str, Any]) -> None:
    for key, value in values.items():
        _set(pairs.add(key=key).value, value)


def _set(holder: Any, value: Any) -> None:
    if isinstance(value, str):
        holder.string_value = value if value.isascii() else clean_text(value)
    elif isinstance(value, bool):
        holder.bool_value = value
    elif isinstance(value, int) and -(2**63) <= value < 2**63:
        holder.int_value = value
    elif isinstance(value, float):
        holder.double_value = value
    elif isinstance(value, list):
        holder.array_value.SetInParent()
        for item in value:
            _set(holder.array_value.values.add(), item)
    elif isinstance(value, dict):
        holder.kvlist_value.SetInParent()
        _fill(holder.kvlist_value.values, value)
    elif value is not None:
        holder.string_value = str(value)
