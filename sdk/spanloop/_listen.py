"""Receiving spans inside the process, as each one ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ._finished import FinishedSpan, add_listener, remove_listener
from ._setup import prepare_without_init
from ._span import Span

__all__ = ["FinishedSpan", "listening"]


@contextmanager
def listening(callback: Callable[[FinishedSpan], None]) -> Iterator[None]:
    """Call back with every span that ends during the block, in the thread that ends it. Works without `init`."""

    def listener(span: Span) -> None:
        callback(FinishedSpan(span))

    prepare_without_init()
    add_listener(listener)
    try:
        yield
    finally:
        remove_listener(listener)
