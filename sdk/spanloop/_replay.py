"""The replay switch: one for the whole process. While it is on, a decorated tool that writes never runs."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _state

RUN_LIVE: Any = object()  # an answer that lets a read-only tool run
_VARIABLE = "SPANLOOP_REPLAY"
_lock = threading.Lock()


class ReplayError(RuntimeError):
    """A tool that may write was asked to run during replay."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    function: Callable[..., Any]  # undecorated
    read_only: bool
    arguments: Any  # by name, as a span would record them
    args: tuple[Any, ...]  # the real objects, with a method's `self`
    kwargs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class _Handler:
    answer: Callable[[ToolCall], Any]
    only: Callable[[], bool] | None = None


_handlers: tuple[_Handler, ...] = ()  # the last answers first


@contextmanager
def replaying(answer: Callable[[ToolCall], Any], only: Callable[[], bool] | None = None) -> Iterator[None]:
    """Send every call of a decorated tool, from any thread, to `answer`, which returns a result, RUN_LIVE, or raises.

    For an async tool it may return an awaitable, and for a generator it returns the items. If blocks overlap, the
    newest answers, and the switch stays on until the last has closed.

    `only` is for threads that outlive a replay. Such a block takes just the calls for which it is true in the calling
    thread, and only when no other block is open.
    """
    handler = _Handler(answer, only)
    with _lock:
        _set_handlers((*_handlers, handler) if only is None else (handler, *_handlers))
    try:
        yield
    finally:
        with _lock:
            _set_handlers(tuple(other for other in _handlers if other is not handler))


def current_answer() -> Callable[[ToolCall], Any] | None:
    """Return the function that answers tool calls made in this thread, or None outside replay."""
    return next((handler.answer for handler in reversed(_handlers) if handler.only is None or handler.only()), None)


def check_permitted(reply: Any, name: str, read_only: bool) -> Any:
    if reply is RUN_LIVE and not read_only:
        raise ReplayError(f"the tool {name!r} is not marked read_only=True, so it may not run during replay")
    return reply


def _set_handlers(handlers: tuple[_Handler, ...]) -> None:
    global _handlers
    _handlers, _state.replaying = handlers, bool(handlers)
    _state.refresh()
    if any(handler.only is None for handler in handlers):
        os.environ[_VARIABLE] = "1"
    else:
        os.environ.pop(_VARIABLE, None)


def _refuse(call: ToolCall) -> Any:
    raise ReplayError(
        f"the tool {call.name!r} was called in a process started during replay ({_VARIABLE} is set), "
        "where there is no recording to answer from"
    )


# A forked child inherits the switch. A spawned one cannot, so it learns from the environment to fail closed.
if os.environ.get(_VARIABLE) == "1":
    _set_handlers((_Handler(_refuse),))
