"""What is wrong with the store itself: damaged parts, and a disk that is nearly full."""

from __future__ import annotations

import asyncio
import contextlib
import logging

from prometheus_client import CollectorRegistry, Gauge

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.disk import RESERVE_BYTES, bytes_to_keep_free, damaged_parts
from spanloop_evals._render import counted, some_of

log = logging.getLogger(__name__)

CHECK_SECONDS = 30


class StoreHealth:
    def __init__(self, store: Store, registry: CollectorRegistry) -> None:
        self._store = store
        self._set_aside: list[str] = []
        self._logged: list[str] = []
        self._needed_bytes = RESERVE_BYTES
        gauge = Gauge("spanloop_store_damaged_parts", "Parts of the store that cannot be read", registry=registry)
        gauge.set_function(lambda: len(self._damaged()))

    def check(self) -> None:
        # A server's user may not be allowed to see its parts, and a store that is away is reported elsewhere.
        with contextlib.suppress(StoreError):
            self._set_aside = damaged_parts(self._store)
            if not self._store.location.is_shared:
                self._needed_bytes = bytes_to_keep_free(self._store)
        if (damaged := self._damaged()) and damaged != self._logged:
            log.error("%s", self._damage())
        self._logged = damaged

    async def keep_checking(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await asyncio.to_thread(self.check)

    def warnings(self) -> list[str]:
        """Return what every page should say. It runs no query."""
        return list(filter(None, [self._damage(), self.lack_of_room()]))

    def lack_of_room(self) -> str | None:
        """Return why no more spans should be taken, if the disk is nearly full."""
        free = self._store.location.free_bytes()
        if free is None or free >= self._needed_bytes:
            return None
        return (
            f"The disk is nearly full, so spans are refused: {free // 2**20:,} MiB are left, and "
            f"{self._needed_bytes // 2**20:,} MiB are kept so that traces can be deleted. "
            "Free some space, or set --retention-days."
        )

    def _damaged(self) -> list[str]:
        return [*self._set_aside, *sorted(self._store.unreadable_parts)]

    def _damage(self) -> str | None:
        if not (parts := self._damaged()):
            return None
        return (
            f"The store has {counted(len(parts), 'damaged part')} ({some_of(parts)}), whose rows are missing from "
            "lists, figures and datasets, or cannot be read. Restore a backup to get them back."
        )
