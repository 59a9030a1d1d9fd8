"""Deleting old traces while the collector runs."""

from __future__ import annotations

import asyncio
import logging
import time

from spanloop_collector.store import StoreError
from spanloop_collector.store.admin.deletions import expire, require_no_mutation
from spanloop_collector.store.engine.connection import Store

log = logging.getLogger(__name__)

DAY_SECONDS = 86_400
RETRY_SECONDS = 300


async def keep_for(store: Store, days: float) -> None:
    """Runs until cancelled. A pass rewrites the oldest week's parts, so there is at most one a day."""
    failed = False
    while True:
        try:
            if failed:  # or the same deletion would be queued behind itself
                await asyncio.to_thread(require_no_mutation, store)
            await asyncio.to_thread(expire, store, max(time.time_ns() - int(days * DAY_SECONDS * 10**9), 0))
        except StoreError as error:
            log.error("Old traces could not be deleted, and will be tried again: %s", error)
            failed = store.location.is_shared
            await asyncio.sleep(RETRY_SECONDS)
        else:
            failed = False
            await asyncio.sleep(min(days / 4, 1) * DAY_SECONDS)
