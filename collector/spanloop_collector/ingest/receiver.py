"""Decoding and storing an OTLP request, whether it came over HTTP or gRPC."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client import CollectorRegistry, Counter, Gauge

from spanloop_collector.ingest.carriers import evaluation_in, feedback_in, is_work, scores_in
from spanloop_collector.ingest.limits import MAX_PENDING_BYTES, Signal, Unavailable
from spanloop_collector.ingest.logs import NO_SPAN, DecodedLogs, decode_logs
from spanloop_collector.ingest.otlp import decode
from spanloop_collector.ingest.uploads import Uploads
from spanloop_collector.ingest.writer import Writer
from spanloop_collector.services.outside_scores import GivenScore, Meanings, put_scores
from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.encoding import Encoded, encode
from spanloop_collector.store.traces.events import SpanEvent, add_events, spans_of_responses
from spanloop_collector.store.traces.feedback import StoredFeedback, add_feedback
from spanloop_collector.store.traces.spans import stored_span_ids
from spanloop_collector.store.traces.summary_rows import YEAR_2000_NS
from spanloop_evals._data import label
from spanloop_evals._traces import Prices, read_facts

# Up to here, decoding on the event loop takes less time than handing the request to a thread and back.
INLINE_BYTES = 64 * 2**10

# A span that ended this long ago is history, as an imported one is. A sender's backlog after a weekend is not.
HISTORY_NS = 3 * 86_400 * 10**9


@dataclass(slots=True)
class _Prepared:
    rows: Encoded
    feedback: list[StoredFeedback]
    scores: list[GivenScore]
    reply: ExportTraceServiceResponse
    known: int  # imported spans that were stored already


class Receiver:
    def __init__(
        self,
        store: Store,
        writer: Writer,
        prices: Callable[[], Prices],
        meanings: Callable[[], Meanings],
        registry: CollectorRegistry,
    ) -> None:
        self.writer = writer
        self._store = store
        self._prices, self._meanings = prices, meanings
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
            return await self._receive_logs(project, body, json, history=False)
        if len(body) <= INLINE_BYTES:
            prepared = self._prepare(project, body, json)
        else:
            with self.writer.expecting():
                prepared = await asyncio.wrap_future(self._decoder.submit(self._prepare, project, body, json))
        await self._store_prepared(project, prepared)
        return prepared.reply

    async def receive_history(self, signal: Signal, project: str, body: bytes, json: bool) -> dict[str, int | str]:
        """Store those of a request's spans that are not stored yet, as history, and return the counts."""
        if signal == "logs":
            return {
                "rejected": (await self._receive_logs(project, body, json, True)).partial_success.rejected_log_records
            }
        try:
            prepared = await asyncio.wrap_future(self._decoder.submit(self._prepare, project, body, json, True))
        except StoreError:
            raise Unavailable("the store cannot take spans now") from None
        await self._store_prepared(project, prepared, history=True)
        refused = prepared.reply.partial_success
        counts = {"stored": prepared.rows.spans, "known": prepared.known, "rejected": refused.rejected_spans}
        return {**counts, "error": refused.error_message}

    async def _receive_logs(self, project: str, body: bytes, json: bool, history: bool) -> ExportLogsServiceResponse:
        decoded = await asyncio.wrap_future(self._decoder.submit(decode_logs, project, body, json))
        try:
            return await asyncio.to_thread(self._store_events, project, decoded, history)
        except StoreError:
            raise Unavailable("the store cannot take events now") from None

    async def _store_prepared(self, project: str, prepared: _Prepared, history: bool = False) -> None:
        if prepared.rows.spans:
            await self.writer.write(prepared.rows)
        try:
            if prepared.feedback:
                await asyncio.to_thread(add_feedback, self._store, prepared.feedback)
            if prepared.scores:
                await asyncio.to_thread(put_scores, self._store, project, prepared.scores, self._meanings(), history)
        except StoreError:
            raise Unavailable("the store cannot take feedback or scores now") from None
        self._stored.inc(prepared.rows.spans)
        self._rejected.inc(prepared.reply.partial_success.rejected_spans)

    async def close(self) -> None:
        await self.writer.close()
        self._decoder.shutdown()

    def _store_events(self, project: str, decoded: DecodedLogs, history: bool) -> ExportLogsServiceResponse:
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
        found = (
            evaluation_in(each.trace_id, each.span_id, each.name, each.time_ns, each.attributes) for each in events
        )
        put_scores(self._store, project, [score for scores in found for score in scores], self._meanings(), history)
        reply = ExportLogsServiceResponse()
        if decoded.rejected:
            reply.partial_success.rejected_log_records = decoded.rejected
            reply.partial_success.error_message = decoded.first_error
        return reply

    def _prepare(self, project: str, body: bytes, json: bool, imported: bool = False) -> _Prepared:
        decoded, prices = decode(body, json), self._prices()
        given = len(decoded.spans)
        if imported:
            known = stored_span_ids(self._store, project, {span.trace_id for span in decoded.spans})
            decoded.spans = [span for span in decoded.spans if (span.trace_id, span.span_id) not in known]
        traced = [(span, read_facts(span, prices)) for span in decoded.spans if is_work(span)]
        recent_ns = time.time_ns() - HISTORY_NS
        for span, facts in traced:
            if imported or YEAR_2000_NS <= span.end_ns < recent_ns:  # an earlier time is a clock that was never set
                facts.is_history = True
        feedback = list(feedback_in(project, decoded)) if len(traced) < len(decoded.spans) else []
        scores = list(scores_in(decoded))
        reply = ExportTraceServiceResponse()
        if decoded.rejected:
            reply.partial_success.rejected_spans = decoded.rejected
            reply.partial_success.error_message = decoded.first_error
        return _Prepared(encode(project, traced), feedback, scores, reply, given - len(decoded.spans))
