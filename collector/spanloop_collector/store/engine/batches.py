"""Splitting work into batches: lists of ids that one statement can bind, and portions of a bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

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


def in_portions(
    items: Iterable[T], size_of: Callable[[T], int], most_size: int, most_items: int | None = None
) -> Iterator[list[T]]:
    """Yield the items in order, in lists whose sizes add up to at most `most_size`. A larger item comes alone."""
    portion: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if portion and (total + size > most_size or len(portion) == most_items):
            yield portion
            portion, total = [], 0
        portion.append(item)
        total += size
    if portion:
        yield portion
