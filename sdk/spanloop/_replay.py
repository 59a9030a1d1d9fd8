"""The replay switch: one for the whole process. While it is on, a tool that may write runs only if it is unguarded."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from opentelemetry.context import attach, create_key, get_value, set_value

from . import _state

RUN_LIVE: Any = object()  # an answer that lets a read-only tool run
RUN_PERMITTED: Any = object()  # an answer that lets any tool run, because the user has said that it may
_VARIABLE = "SPANLOOP_REPLAY"
_PERMITTED_VARIABLE = "SPANLOOP_REPLAY_PERMITTED"  # the tools that may run in another process, with commas between
_RUNNING = create_key("spanloop-running-tool")  # the call that is running for real, which this code is a part of
_lock = threading.Lock()

decorated_tools: set[str] = set()  # the names of all that have been defined


class ReplayError(RuntimeError):
    """A tool that may write was asked to run during replay."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    function: Callable[..., Any] | None  # undecorated; None where the tool is not a function of this process
    read_only: bool
    arguments: Any  # by name, as a span would record them
    args: tuple[Any, ...]  # the real objects, with a method's `self`
    kwargs: dict[str, Any]
    # A tool of the last kind is only being offered to a model, and would run without replay being asked.
    kind: Literal["tool", "retriever", "uninterceptable"] = "tool"
    via: str = "decorator"  # or the library that dispatches it
    left_out: Collection[str] = ()  # the names of the arguments that are not recorded


@dataclass(frozen=True, eq=False)
class _Handler:
    answer: Callable[[ToolCall], Any]
    only: Callable[[], bool] | None = None
    permitted: Collection[str] = ()
    memory: Callable[[], dict[Any, Any] | None] = lambda: None
    spare_memory: dict[Any, Any] = field(default_factory=dict)


_handlers: tuple[_Handler, ...] = ()  # the last answers first


@contextmanager
def replaying(
    answer: Callable[[ToolCall], Any],
    only: Callable[[], bool] | None = None,
    *,
    permitted: Collection[str] = (),
    memory: Callable[[], dict[Any, Any] | None] = lambda: None,
) -> Iterator[None]:
    """Send every call of a tool, from any thread, to `answer`, which returns a result, RUN_LIVE, or raises.

    For an async tool it may return an awaitable, and for a generator it returns the items. If blocks overlap, the
    newest answers, and the switch stays on until the last has closed.

    `only` is for threads that outlive a replay. Such a block takes just the calls for which it is true in the calling
    thread, and only when no other block is open. `permitted` names the tools that other processes may run. `memory`
    returns the place for the calling trial's conversation memory.
    """
    handler = _Handler(answer, only, permitted, memory)
    with _lock:
        _set_handlers((*_handlers, handler) if only is None else (handler, *_handlers))
    try:
        yield
    finally:
        with _lock:
            _set_handlers(tuple(other for other in _handlers if other is not handler))


def refusing(variables: Mapping[str, str]) -> AbstractContextManager[None]:
    """Return a block that refuses tools in a process that works for a replay, and so has no recording."""
    permitted = variables.get(_PERMITTED_VARIABLE, "").split(",")

    def refuse(call: ToolCall) -> Any:
        if call.kind == "retriever" or call.name in permitted:
            return RUN_PERMITTED
        raise ReplayError(
            f"the tool {call.name!r} was called in a process that works for a replay ({_VARIABLE} is set), "
            "where there is no recording to answer from"
        )

    return replaying(refuse, permitted=permitted)


def switch_variables() -> dict[str, str]:
    """Return the environment variables that turn the switch on in another process."""
    handler = _current_handler()
    return {_VARIABLE: "1", _PERMITTED_VARIABLE: ",".join(handler.permitted if handler else ())}


def is_inherited() -> bool:
    """Tell whether this process was started by one that is replaying."""
    return os.environ.get(_VARIABLE) == "1"


def is_replaying() -> bool:
    """Tell whether replay answers the tool calls that are made in this thread."""
    return _state.replaying and _current_handler() is not None


def ask(call: ToolCall) -> Any:
    """Return replay's answer, or RUN_LIVE. Not guarded: whatever goes wrong here, the tool must not run."""
    handler = _current_handler()
    return RUN_LIVE if handler is None else check_permitted(handler.answer(call), call.name, call.read_only)


def check_permitted(reply: Any, name: str, read_only: bool) -> Any:
    if reply is RUN_LIVE and not read_only:
        raise ReplayError(f"the tool {name!r} is not marked read_only=True, so it may not run during replay")
    return RUN_LIVE if reply is RUN_PERMITTED else reply


def mark_running(call: ToolCall) -> None:
    """Note that a call runs for real. Whatever asked replay about it restores the context when the call ends."""
    attach(set_value(_RUNNING, call))


def is_inside_tool() -> bool:
    return get_value(_RUNNING) is not None


def is_part_of_running(call: ToolCall) -> bool:
    """Tell whether a call belongs to one that is running for real: a search by it, or the same call a layer down."""
    running = get_value(_RUNNING)
    if not isinstance(running, ToolCall):
        return False
    # Frameworks put a server's name before the names of its tools.
    is_same = running.name == call.name or (call.via == "mcp" and running.name.endswith(call.name))
    return call.kind == "retriever" or (is_same and call.via != running.via)


def trial_memory() -> dict[Any, Any] | None:
    """Return where the calling trial keeps its conversation memory, or None outside replay.

    Work that belongs to no trial gets a spare place, so that it cannot reach production's memory either.
    """
    if not _state.replaying or (handler := _current_handler()) is None:
        return None
    memory = handler.memory()
    return handler.spare_memory if memory is None else memory


def is_decorated_tool(function: Any) -> bool:
    """Tell whether this very function is a decorated tool. A wrapper around one has its own code, which could write."""
    function = getattr(function, "__func__", function)
    return function is not None and getattr(function, "_spanloop_tool", None) is function


def _current_handler() -> _Handler | None:
    return next((handler for handler in reversed(_handlers) if handler.only is None or handler.only()), None)


def _set_handlers(handlers: tuple[_Handler, ...]) -> None:
    global _handlers
    _handlers, _state.replaying = handlers, bool(handlers)
    _state.refresh()
    if whole := [handler for handler in handlers if handler.only is None]:
        os.environ.update({_VARIABLE: "1", _PERMITTED_VARIABLE: ",".join(whole[-1].permitted)})
    else:
        os.environ.pop(_VARIABLE, None)
        os.environ.pop(_PERMITTED_VARIABLE, None)
