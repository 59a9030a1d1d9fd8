"""Lists of ids, split so that each can be bound to one statement."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

MAX_BOUND_BYTES = 110_000  # a server takes 128 KiB for one bound value


def batches(ids: Iterable[str], most: int | None = None) -> Iterator[list[str]]:
    """Yield the distinct ids in sorted order, in lists that a server accepts and of at most `most` ids."""
    batch: list[str] = []
    size = 0
    for id in sorted(set(ids)):
        # As the client writes it: in quotes, with a separator, and with a backslash before some characters.
        written = len(id.encode(errors="replace")) + 4 + sum(map(id.count, "\\'`\t\n"))
        if batch and (size + written > MAX_BOUND_BYTES or len(batch) == most):
            yield batch
            batch, size = [], 0
        batch.append(id)
        size += written
    if batch:
        yield batch
