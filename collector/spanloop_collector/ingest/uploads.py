"""Holding bodies while they arrive, so that a sender that stalls keeps nothing that others need."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

from spanloop_collector.ingest.limits import MAX_BODY_BYTES, BodyTooLarge, Unavailable

UPLOAD_SECONDS = 120
STALL_SECONDS = 20  # without a byte

_MEMORY_BYTES = 32 * 2**20  # for all unfinished bodies; past this, one goes on in a temporary file
_DISK_BYTES = 2 * 2**30
_OWN_BYTES = 64 * 2**10  # which any body may have in memory


class Uploads:
    def __init__(self) -> None:
        self.bytes = 0

    @asynccontextmanager
    async def whole(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[IO[bytes]]:
        """Yield a file with the whole body. Raise asyncio.TimeoutError if it stalls, or takes too long."""
        deadline, size = time.monotonic() + UPLOAD_SECONDS, 0
        with SpooledTemporaryFile() as file:
            try:
                while chunk := await asyncio.wait_for(
                    anext(chunks, b""), min(STALL_SECONDS, deadline - time.monotonic())
                ):
                    size, self.bytes = size + len(chunk), self.bytes + len(chunk)
                    if size > MAX_BODY_BYTES:
                        raise BodyTooLarge
                    if size > _OWN_BYTES and self.bytes > _DISK_BYTES:
                        raise Unavailable("the collector is busy")
                    if size > _OWN_BYTES and self.bytes > _MEMORY_BYTES:
                        file.rollover()
                    file.write(chunk)
                file.seek(0)
                yield file
            finally:
                self.bytes -= size
