"""Decoding and storing an OTLP request, whether it came over HTTP or gRPC."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client import CollectorRegistry, Counter, Gauge

from spanloop_collector.ingest.limits import MAX_PENDING_BYTES, Signal, Unavailable
from spanloop_collector.ingest.logs import NO_SPAN, DecodedLogs, decode_logs
from spanloop_collector.ingest.otlp import Decoded, decode
from spanloop_collector.ingest.uploads import Uploads
from spanloop_collector.ingest.writer import Writer
from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.encoding import Encoded, encode
from spanloop_collector.store.traces.events import SpanEvent, add_events, spans_of_responses
from spanloop_collector.store.traces.feedback import StoredFeedback, add_feedback
from spanloop_evals._data import label
from spanloop_evals._traces import Prices, RawSpan, read_facts

# Up to here, decoding on the event loop takes less time than handing the request to a thread and back.
INLINE_BYTES = 64 * 2**10

_FEEDBACK_FOR = "spanloop.feedback.trace_id"
_TRACE_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(slots=True)
class _Prepared:
    rows: Encoded
    feedback: list[StoredFeedback]
    reply: ExportTraceServiceResponse


class Receiver:
    def __init__(self, store: Store, writer: Writer, prices: Callable[[], Prices], registry: CollectorRegistry) -> None:
        self.writer = writer
        self._store = store
        self._prices = prices
        self._pending_bytes = 0
        self.uploads = Uploads()
        # One thread: decoding holds the interpreter's lock, so more would only hold more requests in memory.
        self._decoder = ThreadPoolExecutor(1, "spanloop-decoder")
        self._stored = Counter("spanloop_spans_stored", "Spans acknowledged, repeats included", registry=registry)
        self._rejected = Counter("spanloop_spans_rejected", "Spans rejected through partial success", registry=registry)
        self.requests = Counter("spanloop_ingest_requests", "OTLP requests", ["protocol", "status"], registry=registry)
        pending = Gauge("spanloop_ingest_pending_bytes", "Received and not yet stored", registry=registry)
        pending.set_function(lambda: self._pending_bytes + self.uploads.bytes)

    @contextmanager
    def admit(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that reserves memory for a request or raises Unavailable. The memory is released on exit."""
        claimed = 0

        def claim(size: int) -> None:
            nonlocal claimed
            if self._pending_bytes + size > MAX_PENDING_BYTES:
                raise Unavailable("the collector is busy")
            self._pending_bytes += size
            claimed += size

        try:
            yield claim
        finally:
            self._pending_bytes -= claimed

    async def receive(self, signal: Signal, project: str, body: bytes, json: bool) -> Message:
        """Store a request's spans or events, and return the reply."""
        if signal == "logs":
            decoded = await asyncio.wrap_future(self._decoder.submit(decode_logs, project, body, json))
            try:
                return await asyncio.to_thread(self._store_events, project, decoded)
            except StoreError:
                raise Unavailable("the store cannot take events now") from None
        if len(body) <= INLINE_BYTES:
            prepared = self._prepare(project, body, json)
        else:
            with self.writer.expecting():
                prepared = await asyncio.wrap_future(self._decoder.submit(self._prepare, project, body, json))
        if prepared.rows.spans:
            await self.writer.write(prepared.rows)
        if prepared.feedback:
            try:
                await asyncio.to_thread(add_feedback, self._store, prepared.feedback)
            except StoreError:
                raise Unavailable("the store cannot take feedback now") from None
        self._stored.inc(prepared.rows.spans)
        self._rejected.inc(prepared.reply.partial_success.rejected_spans)
        return prepared.reply

    async def close(self) -> None:
        await self.writer.close()
        self._decoder.shutdown()

    def _store_events(self, project: str, decoded: DecodedLogs) -> ExportLogsServiceResponse:
        def response_id(event: SpanEvent) -> str:
            return label(event.attributes.get("gen_ai.response.id")) or ""

        wanted = {response_id(event) for event in decoded.events if not event.span_id} - {""}
        answered = spans_of_responses(self._store, project, wanted)
        events = []
        for event in decoded.events:
            if event.span_id:
                events.append(event)
            elif ids := answered.get(response_id(event)):
                events.append(event._replace(trace_id=ids[0], span_id=ids[1]))
            else:
                decoded.reject(NO_SPAN)
        add_events(self._store, events)
        reply = ExportLogsServiceResponse()
        if decoded.rejected:
            reply.partial_success.rejected_log_records = decoded.rejected
            reply.partial_success.error_message = decoded.first_error
        return reply

    def _prepare(self, project: str, body: bytes, json: bool) -> _Prepared:
        decoded, prices = decode(body, json), self._prices()
        traced = [(span, read_facts(span, prices)) for span in decoded.spans if _is_work(span)]
        feedback = list(_feedback(project, decoded)) if len(traced) < len(decoded.spans) else []
        reply = ExportTraceServiceResponse()
        if decoded.rejected:
            reply.partial_success.rejected_spans = decoded.rejected
            reply.partial_success.error_message = decoded.first_error
        return _Prepared(encode(project, traced), feedback, reply)


def _is_work(span: RawSpan) -> bool:
    """Tell whether a span belongs in a trace.

    Feedback does not. Nor does the copy without content that the SDK gives a host's exporters, which may point here
    too: it has the id of the whole span, and would replace it.
    """
    return _FEEDBACK_FOR not in span.attributes and span.attributes.get("spanloop.mirror") is not True


def _feedback(project: str, decoded: Decoded) -> Iterator[StoredFeedback]:
    """Yield the vote in each feedback span. The SDK sends feedback as spans, to share their buffer, retries and key."""
    for span in decoded.spans:
        if _FEEDBACK_FOR not in span.attributes:
            continue
        trace_id, passed = _attribute(span, _FEEDBACK_FOR).lower(), span.attributes.get("spanloop.feedback.passed")
        if not _TRACE_ID.fullmatch(trace_id) or not isinstance(passed, bool):
            decoded.reject("feedback needs a trace id of 32 hex digits, and a boolean")
            continue
        yield StoredFeedback(
            project=project,
            trace_id=trace_id,
            feedback_id=span.span_id,
            given_ns=span.start_ns,
            passed=passed,
            comment=_attribute(span, "spanloop.feedback.comment"),
            user_id=_attribute(span, "user.id"),
        )


def _attribute(span: RawSpan, key: str) -> str:
    return str(span.attributes.get(key) or "")
