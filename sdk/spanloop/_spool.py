"""Batches on disk, so that they outlast an outage and the process. Each file is the body of one OTLP request.

Processes may share a directory, and nothing is locked: at worst two of them send the same file, and a collector
counts a span once however often it arrives.
"""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ._ids import random_bits

MAX_SPOOL_BYTES = 1024**3
_NAME = re.compile(r"v1-(\d{20})-[0-9a-f]{16}-(\d+)\.otlp(\.part)?")  # format, time written, random, spans


@dataclass(frozen=True)
class Batch:
    spans: int
    size: int
    body: bytes | Path

    def read(self) -> bytes | None:
        """Return the request's body, or None if another process has delivered it."""
        try:
            return self.body.read_bytes() if isinstance(self.body, Path) else self.body
        except FileNotFoundError:
            return None

    def discard(self) -> None:
        if isinstance(self.body, Path):
            with suppress(OSError):
                self.body.unlink()


class Spool:
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    def write(self, body: bytes, spans: int) -> Batch:
        path = self.directory / f"v1-{time.time_ns():020}-{random_bits(64):016x}-{spans}.otlp"
        part = path.with_suffix(".otlp.part")
        try:
            with open(part, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(body)
                file.flush()
                os.fsync(file.fileno())
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)
        return Batch(spans, len(body), path)

    def pending_batches(self, older_than_seconds: float) -> list[Batch]:
        """List the waiting batches, oldest first, and delete the partial files of killed processes."""
        batches = []
        for path in sorted(self.directory.iterdir()):
            if match := _NAME.fullmatch(path.name):
                age = time.time() - int(match[1]) / 1e9
                with suppress(FileNotFoundError):
                    if match[3] and age > 3600:
                        path.unlink()
                    elif not match[3] and abs(age) >= older_than_seconds:
                        batches.append(Batch(int(match[2]), path.stat().st_size, path))
        return batches
