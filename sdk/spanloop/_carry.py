"""Propagating the trace context to other threads."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from opentelemetry.context import Context, attach, get_current
from opentelemetry.trace import get_current_span

from . import _state
from ._completion import note_handover
from ._scope import OTEL_SPAN, is_in_block, restore
from ._span import Span
from ._streams import Stream, is_unstarted_generator, wrap_generator

Work = TypeVar("Work", bound=Callable[..., Any] | Generator[Any, Any, Any] | AsyncGenerator[Any, Any])


def carry(work: Work) -> Work:
    """Tie a function, or a generator that has not started, to the current span and context, wherever it runs later."""
    current = get_current()
    note_handover(get_current_span(current).get_span_context().trace_id)
    if is_unstarted_generator(work):
        return wrap_generator(work, Stream(current))  # type: ignore[no-any-return]
    if not callable(work):
        raise TypeError(f"carry takes a function or a generator that has not started, not {type(work).__name__}")

    async def carried_async(*args: Any, **kwargs: Any) -> Any:
        token = attach(current)
        try:
            return await work(*args, **kwargs)
        finally:
            restore(token)

    def carried(*args: Any, **kwargs: Any) -> Any:
        return _run_in(current, work, *args, **kwargs)

    return functools.wraps(work)(carried_async if inspect.iscoroutinefunction(work) else carried)  # type: ignore[return-value]


def _run_in(context: Context, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = attach(context)
    try:
        return function(*args, **kwargs)
    finally:
        restore(token)


def _is_traced(current: Context) -> bool:
    """Tell whether this is within one of our blocks, or a span of a framework that we trace."""
    return is_in_block(current) or isinstance(current.get(OTEL_SPAN), Span)


@functools.cache
def instrument_thread_pools() -> None:
    """Make each job of a ThreadPoolExecutor carry the trace that submitted it, and no other context variable.

    Plain threads are left alone: a long-lived one would stay in the request that happened to start it.
    """
    original: Any = ThreadPoolExecutor.submit

    @functools.wraps(original)
    def submit(self: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Python 3.14's interpreter pool is a subclass that pickles its jobs.
        if _state.tracing and _is_traced(current := get_current()) and "Interpreter" not in type(self).__name__:
            function = functools.partial(_run_in, current, function)
        return original(self, function, *args, **kwargs)

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]
