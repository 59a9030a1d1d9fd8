"""Requests that arrive together share one synced insert, and each is answered after it."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from spanloop_collector.ingest.limits import Unavailable
from spanloop_collector.services.health import StoreHealth
from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces import writing
from spanloop_collector.store.traces.encoding import Encoded

log = logging.getLogger(__name__)

MAX_INSERT_BYTES = 16 * 2**20  # the engine needs several times an insert's size in memory
MAX_WAIT_SECONDS = 30

# An insert's fixed cost is that of about 1,000 spans, so a smaller one waits for requests that are being decoded.
WORTHWHILE_BYTES = 2**20
MAX_HOLD_SECONDS = 0.25

# Many senders of small requests would each cause an insert, so those are gathered for a moment.
_SMALL_BYTES = 256 * 2**10
_MANY_REQUESTS = 6  # within a second
_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 2.0, 30.0


class Writer:
    """Batches inserts on one event loop. What arrives during one insert forms the next."""

    def __init__(self, store: Store, health: StoreHealth, gather_seconds: float) -> None:
        self._store, self._health = store, health
        self._gather_seconds = gather_seconds
        self._arrivals: deque[float] = deque(maxlen=_MANY_REQUESTS)
        self._gather_from, self._pause_seconds = 0.0, _LEAST_PAUSE_SECONDS
        self._waiting: list[tuple[Encoded, asyncio.Future[None]]] = []
        self._draining: asyncio.Task[None] | None = None
        # Its own thread, so that slow queries in the shared pool cannot hold up ingest.
        self._thread = ThreadPoolExecutor(1, "spanloop-writer")
        self._failed_at: float | None = None
        self._expected = 0
        self._decoded = asyncio.Event()

    @property
    def failed_lately(self) -> bool:
        """Whether an insert failed in the last 10 seconds. It expires, so that a load balancer starts sending again."""
        return self._failed_at is not None and time.monotonic() - self._failed_at < 10

    @contextlib.contextmanager
    def expecting(self) -> Iterator[None]:
        """Mark a block that prepares rows, so that a small insert waits for them."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1
            self._decoded.set()

    async def write(self, rows: Encoded) -> None:
        """Insert rows, and return once they are on disk. Raise Unavailable if the store is down or behind."""
        entry = (rows, asyncio.get_running_loop().create_future())
        self._waiting.append(entry)
        self._arrivals.append(time.monotonic())
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        try:
            await asyncio.wait_for(entry[1], MAX_WAIT_SECONDS)
        except asyncio.TimeoutError:
            self._waiting = [other for other in self._waiting if other is not entry]
            raise Unavailable("the store is behind") from None

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._thread.shutdown()

    async def _drain(self) -> None:
        while self._waiting:
            await self._gather()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._wait_for_expected(), MAX_HOLD_SECONDS)
            batch = self._take_batch()
            failure = None
            try:
                await asyncio.wrap_future(self._thread.submit(self._insert, [rows for rows, _ in batch]))
            except Exception as error:
                failure = error
            if failure and self._failed_at is None:
                log.error("The store refuses spans; senders are told to retry: %s", failure)
            elif self._failed_at is not None and not failure:
                log.info("The store takes spans again")
            self._failed_at = time.monotonic() if failure else None
            for _, answer in batch:
                if answer.done():
                    continue
                if failure:
                    answer.set_exception(Unavailable("the store cannot take spans now"))
                else:
                    answer.set_result(None)

    def _insert(self, requests: list[Encoded]) -> None:
        if problem := self._health.lack_of_room():
            raise StoreError(problem)
        writing.write(self._store, requests)

    async def _gather(self) -> None:
        """Wait for more small requests, if many have come lately.

        Senders that wait for their answers send nothing meanwhile. That is noticed, and gathering then pauses.
        """
        now = time.monotonic()
        is_busy = len(self._arrivals) == _MANY_REQUESTS and now - self._arrivals[0] < 1
        if not is_busy or now < self._gather_from or self._waiting_bytes() > _SMALL_BYTES:
            return
        await asyncio.sleep(self._gather_seconds)
        if self._arrivals[-1] > now + self._gather_seconds / 3:
            self._pause_seconds = _LEAST_PAUSE_SECONDS
        else:
            self._gather_from = now + self._pause_seconds
            self._pause_seconds = min(2 * self._pause_seconds, _MOST_PAUSE_SECONDS)

    def _waiting_bytes(self) -> int:
        return sum(rows.size for rows, _ in self._waiting)

    async def _wait_for_expected(self) -> None:
        while self._expected and self._waiting_bytes() < WORTHWHILE_BYTES:
            self._decoded.clear()
            await self._decoded.wait()

    def _take_batch(self) -> list[tuple[Encoded, asyncio.Future[None]]]:
        size = count = 0
        for rows, _ in self._waiting:
            size += rows.size
            if count and size > MAX_INSERT_BYTES:
                break
            count += 1
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch
