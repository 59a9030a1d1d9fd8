"""Sending ended spans to the collector in the background.

The caller appends to a queue. One thread redacts and packs the queue into batches, in memory or on disk; another
sends them. They are two so that a hanging collector stops neither the packing nor the spool.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from opentelemetry import context
from opentelemetry.sdk.resources import Resource

from ._guard import handle_fault, logger, warn_once
from ._ids import random_bits
from ._otlp import encode_request, encode_span
from ._privacy import scrub
from ._redaction import Redactor
from ._span import Span, update_size
from ._spool import MAX_SPOOL_BYTES, Batch, Spool
from ._transport import Reply, Transport

BATCH_BYTES = 900 * 1024  # before compression; a default nginx refuses more than 1 MiB
_PACK_SECONDS = 0.5
_ADOPT_SECONDS = 60
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.2, 15.0


class Delivery:
    def __init__(
        self,
        transport: Transport,
        resource: Resource,
        redactor: Redactor,
        spool: Spool | None,
        max_bytes: int,
        exit_seconds: float,
    ) -> None:
        self.exit_seconds = exit_seconds
        self._transport, self._resource, self._redactor, self._spool = transport, resource, redactor, spool
        self._max_bytes = max_bytes
        self._pack_bytes = min(BATCH_BYTES, max_bytes // 4)
        self.reset()

    def reset(self) -> None:
        """Empty the queues and forget the threads. This is for a forked child, whose parent sends the rest."""
        # Reentrant, as SimpleQueue is, because the garbage collector can end a span in the midst of any of this.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._wake_packer: SimpleQueue[None] = SimpleQueue()
        self._wake_sender: SimpleQueue[None] = SimpleQueue()
        self._queue: deque[Span] = deque()
        self._batches: deque[Batch] = deque()
        self._queue_bytes = self._memory_bytes = self._disk_bytes = 0
        self._added = self._packed = 0  # spans
        self._batched = self._finished = 0  # batches
        self.dropped = self._dropped_at_flush = self._dropped_at_warning = 0
        self._attempts = self._waiters = 0
        self._last_reply, self._drop_reason = Reply(), ""
        self._started = self._closed = self._packer_woken = False

    def start(self) -> None:
        with self._lock:
            if self._started:
                return
            self._started = True
        for name, loop in (("pack", self._pack_once), ("send", self._send_once)):
            threading.Thread(target=self._run, args=(loop,), name=f"spanloop-{name}", daemon=True).start()
        # multiprocessing ends its children without atexit, and forgets earlier finalizers as each one starts.
        if (util := sys.modules.get("multiprocessing.util")) is not None:

            def close_at_exit(delivery: Delivery) -> None:
                if sys.modules["multiprocessing"].parent_process() is not None:
                    util.Finalize(None, delivery.close, exitpriority=-100)

            close_at_exit(self)
            util.register_after_fork(self, close_at_exit)

    def add(self, span: Span) -> None:
        if not self._started:
            self.start()
        if span._size > self._pack_bytes:  # it may fit once it is cut
            scrub(span, self._redactor)
            update_size(span)
        with self._lock:
            if self._queue_bytes + self._memory_bytes + span._size <= self._max_bytes:
                self._queue.append(span)
                self._added += 1
                self._queue_bytes += span._size
                if self._queue_bytes >= self._pack_bytes and not self._packer_woken:
                    self._packer_woken = True
                    self._wake_packer.put(None)
                return
        self._drop(1, f"the buffer is full ({self._last_reply.problem or 'spans end faster than they can be sent'})")

    def adopt_spool(self, older_than_seconds: float = 0) -> None:
        """Queue the batches that other processes have left on disk."""
        try:
            found = [] if self._spool is None else self._spool.pending_batches(older_than_seconds)
        except OSError as error:
            warn_once("spanloop cannot read its spool: %s", error)
            return
        with self._lock:
            queued = {batch.body for batch in self._batches if isinstance(batch.body, Path)}
            for batch in found:
                if batch.body not in queued:
                    self._enqueue(batch)

    def flush(self, timeout: float, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Wait for the spans that have ended so far. True if they arrived, and none was lost since the last flush."""
        deadline = time.monotonic() + timeout
        with self._lock:
            if self._closed:
                return False
            dropped, added = self._dropped_at_flush, self._added
            self._waiters += 1
            try:
                self._wake_packer.put(None)
                self._wake_sender.put(None)
                done = self._changed.wait_for(lambda: self._packed >= added, timeout)
                batched = self._batched
                self._changed.wait_for(lambda: self._finished >= batched or give_up(), deadline - time.monotonic())
            finally:
                self._waiters -= 1
            self._dropped_at_flush = self.dropped
            return done and self._finished >= batched and self.dropped == dropped

    def close(self) -> bool:
        """Flush for up to `exit_seconds`, stop the threads, and log what was lost. Return what `flush` did."""
        if self._closed:
            return False
        attempts = self._attempts
        # Where nothing listens, waiting out the deadline would only make every short script slow to exit.
        delivered = self.flush(self.exit_seconds, lambda: self._attempts > attempts and self._last_reply.unreachable)
        with self._lock:
            self._closed = True
            spooled = sum(batch.spans for batch in self._batches if isinstance(batch.body, Path))
            self.dropped += self._added - self._packed + sum(batch.spans for batch in self._batches) - spooled
        self._wake_packer.put(None)
        self._wake_sender.put(None)
        problem = self._drop_reason
        if self._batches or self._added > self._packed:
            problem = self._last_reply.problem if self._last_reply.retry else "no answer in time"
        if self.dropped > self._dropped_at_warning:
            logger.warning("spanloop dropped %d spans in all for %s: %s", self.dropped, self._transport.url, problem)
        elif spooled and self._spool is not None:
            logger.warning("spanloop left %d spans in %s for the next run: %s", spooled, self._spool.directory, problem)
        return delivered

    def _run(self, step: Callable[[], None]) -> None:
        # An instrumented HTTP library would otherwise trace our requests, and so cause more of them.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True, context.Context()))
        while not self._closed:
            try:
                step()
            except Exception:
                handle_fault("delivering spans")
                time.sleep(_PACK_SECONDS)

    def _pack_once(self) -> None:
        _sleep(self._wake_packer, _PACK_SECONDS)
        self._packer_woken = False
        waiting = len(self._queue)
        while waiting > 0 and not self._closed:
            waiting -= self._pack_batch(waiting)

    def _pack_batch(self, max_spans: int) -> int:
        by_scope: dict[int, tuple[Any, list[bytes]]] = {}
        taken = spans = size = freed = 0
        while taken < max_spans:
            span = self._queue[0]
            try:
                scrub(span, self._redactor)
                encoded = encode_span(span)
            except Exception as error:
                self._drop(1, f"a span could not be encoded ({type(error).__name__})")
            else:
                if spans and size + len(encoded) > BATCH_BYTES:
                    break
                by_scope.setdefault(id(scope := span.instrumentation_scope), (scope, []))[1].append(encoded)
                spans, size = spans + 1, size + len(encoded)
            taken, freed = taken + 1, freed + self._queue.popleft()._size
        batch = None
        try:
            batch = self._make_batch(encode_request(self._resource, by_scope.values()), spans) if spans else None
        except Exception as error:
            self._drop(spans, f"a batch could not be encoded ({type(error).__name__})")
        with self._lock:
            self._queue_bytes -= freed
            self._packed += taken
            if batch is not None:
                self._enqueue(batch)
            self._changed.notify_all()
        return taken

    def _make_batch(self, body: bytes, spans: int) -> Batch:
        if self._spool is not None and self._disk_bytes + len(body) <= MAX_SPOOL_BYTES:
            try:
                return self._spool.write(body, spans)
            except OSError as error:
                warn_once("spanloop cannot write to its spool, and keeps spans in memory: %s", error)
        return Batch(spans, len(body), body)

    def _enqueue(self, batch: Batch) -> None:
        self._batches.append(batch)
        self._batched += 1
        self._count_bytes(batch, +1)
        if len(self._batches) == 1:
            self._wake_sender.put(None)

    def _count_bytes(self, batch: Batch, sign: int) -> None:
        if isinstance(batch.body, Path):
            self._disk_bytes += sign * batch.size
        else:
            self._memory_bytes += sign * batch.size

    def _send_once(self) -> None:
        if not self._batches:
            if not _sleep(self._wake_sender, _ADOPT_SECONDS):
                self.adopt_spool(_ADOPT_SECONDS)
            return
        backoff = _MIN_BACKOFF_SECONDS
        while (reply := self._attempt(batches := self._next_request())).retry and not self._closed:
            self._back_off(reply.retry_after, backoff * (0.75 + random_bits(8) / 512))
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
            if self._closed:
                return
        if reply.retry:
            return
        for batch in batches:
            batch.discard()
        if reply.rejected > 0 and not self._closed:
            self._drop(reply.rejected, reply.problem)
        with self._lock:
            for _ in batches:
                self._count_bytes(self._batches.popleft(), -1)
            self._finished += len(batches)
            self._changed.notify_all()

    def _next_request(self) -> list[Batch]:
        """Return the oldest batches, as many as fit in one request, so that a slow backend does not fall behind."""
        with self._lock:
            batches, size = [self._batches[0]], self._batches[0].size
            for index in range(1, len(self._batches)):
                if (size := size + self._batches[index].size) > BATCH_BYTES:
                    break
                batches.append(self._batches[index])
        return batches

    def _attempt(self, batches: list[Batch]) -> Reply:
        spans = sum(batch.spans for batch in batches)
        try:
            # Protobuf messages that are written one after another read as one message with all of their spans.
            body = b"".join(batch.read() or b"" for batch in batches)
            reply = self._transport.send(body, spans) if body else Reply()
        except Exception as error:  # trying again would hold up every batch behind these
            reply = Reply(f"sending failed with {type(error).__name__}", rejected=spans)
        if reply.retry and not self._last_reply.retry:
            logger.info("spanloop cannot deliver to %s, and will keep trying: %s", self._transport.url, reply.problem)
        with self._lock:
            self._attempts, self._last_reply = self._attempts + 1, reply
            self._changed.notify_all()
        return reply

    def _back_off(self, retry_after: float, backoff: float) -> None:
        """Sleep for the longer of Retry-After and our own backoff. A waiting flush shortens the backoff."""
        began = time.monotonic()
        while not self._closed:
            left = began + max(retry_after, _MIN_BACKOFF_SECONDS if self._waiters else backoff) - time.monotonic()
            if left <= 0:
                return
            _sleep(self._wake_sender, left)

    def _drop(self, spans: int, reason: str) -> None:
        with self._lock:
            first = not self.dropped
            self.dropped, self._drop_reason = self.dropped + spans, reason
            if first:
                self._dropped_at_warning = spans
        if first:
            message = "spanloop dropped %d spans for %s: %s. spanloop.dropped_spans() counts any more."
            logger.warning(message, spans, self._transport.url, reason)


def _sleep(wakeups: SimpleQueue[None], seconds: float) -> bool:
    """Sleep until woken or for a time, and tell whether it was woken."""
    woken = False
    with suppress(Empty):
        wakeups.get(timeout=seconds)
        woken = True
        while True:
            wakeups.get_nowait()
    return woken
