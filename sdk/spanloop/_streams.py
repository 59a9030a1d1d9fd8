"""Tracing a generator until it ends. Its context is current only while it runs, never across a `yield`."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from time import time_ns
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from opentelemetry.context import Context, attach, get_current

from . import _names, _state
from ._chunks import StreamedAnswer
from ._guard import handle_fault
from ._scope import restore
from ._span import Span


class Stream:
    """The context of one running generator, and the span, if any, that ends with it."""

    def __init__(self, context: Context, span: Span | None = None, flush: bool = False) -> None:
        self._context = context
        self.flush = flush
        self._span = span
        self._answer: StreamedAnswer | None = None
        if span is not None and span._capture:  # replay needs a tool's items as they were
            self._answer = StreamedAnswer(_state.max_value_bytes, joins=span._output_key != _names.TOOL_RESULT)
        self._last_item_ns = time_ns()

    def resume(self) -> Any:
        return attach(self._context)

    def suspend(self, token: Any) -> None:
        self._context = get_current()  # the generator may be inside a span or block of its own
        restore(token)

    def record_item(self, item: Any) -> None:
        self._last_item_ns = time_ns()
        if self._answer is not None:
            try:
                self._answer.add(item)
            except Exception:
                handle_fault("capturing a stream")

    def finish(self, exception: BaseException | None = None, end_ns: int | None = None) -> None:
        span, self._span = self._span, None
        if span is None:
            return
        answer, self._answer = self._answer, None
        if answer is not None and span._output_key not in span.attributes:
            try:
                output, cut = answer.result()
                if output or exception is None:
                    span._record(span._output_key, output, cut)
                if answer.other_events:
                    span._record(_names.OTHER_EVENTS, answer.other_events)
            except Exception:
                handle_fault("capturing a stream")
        if exception is not None:
            span._record_ending(exception)
        span.end(end_ns)

    def __del__(self) -> None:
        # A generator that is dropped before it starts runs no code of its own.
        if self._span is not None and not sys.is_finalizing():
            self.finish(GeneratorExit(), self._last_item_ns)


UNTRACED = Stream(Context())
Opener = Callable[..., tuple[Stream, Any]]


def generator_function(open_stream: Opener) -> Callable[..., Generator[Any, Any, Any]]:
    """Return a generator function that runs the generator from `open_stream` in its stream's context."""

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        stream, generator = open_stream(*args, **kwargs)
        if stream is UNTRACED:
            return (yield from generator)
        step, argument = generator.send, None
        try:
            while True:
                token = stream.resume()
                try:
                    item = step(argument)
                except StopIteration as stop:
                    stream.finish(argument if isinstance(argument, GeneratorExit) else None)
                    return stop.value
                finally:
                    stream.suspend(token)
                stream.record_item(item)
                try:
                    step, argument = generator.send, (yield item)
                except BaseException as thrown:  # GeneratorExit too: throwing it in is what close() does
                    step, argument = generator.throw, thrown
        except BaseException as exception:
            stream.finish(exception)
            raise
        finally:
            argument = None  # or the exception and this frame would keep each other alive
            if stream.flush:
                flush_now()

    return wrapper


def async_generator_function(open_stream: Opener) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        stream, generator = open_stream(*args, **kwargs)
        step, closing, traced = _first_step(generator), False, stream is not UNTRACED
        try:
            while True:
                token = stream.resume() if traced else None
                try:
                    item = await step
                except StopAsyncIteration:
                    if traced:
                        stream.finish(GeneratorExit() if closing else None)
                    return
                finally:
                    if traced:
                        stream.suspend(token)
                if traced:
                    stream.record_item(item)
                try:
                    sent = yield item
                except BaseException as thrown:
                    step, closing = generator.athrow(thrown), isinstance(thrown, GeneratorExit)
                else:
                    step = generator.asend(sent)
        except BaseException as exception:
            stream.finish(exception)
            raise
        finally:
            step = None
            if stream.flush:
                await flush_off_loop()

    return wrapper


def _first_step(generator: Any) -> Any:
    """Return the first `asend`, hidden from the event loop, which would close a generator and its wrapper at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


_wrap = generator_function(lambda stream, generator: (stream, generator))
_wrap_async = async_generator_function(lambda stream, generator: (stream, generator))


def wrap_generator(generator: Any, stream: Stream) -> Any:
    """Return a generator of the same kind and name that runs this one in the stream's context."""
    wrapper: Any = (_wrap if type(generator) is GeneratorType else _wrap_async)(stream, generator)
    wrapper.__name__, wrapper.__qualname__ = generator.__name__, generator.__qualname__
    return wrapper


def is_unstarted_generator(value: Any) -> bool:
    if type(value) is GeneratorType:
        is_coroutine = value.gi_code.co_flags & inspect.CO_ITERABLE_COROUTINE
        return not is_coroutine and inspect.getgeneratorstate(value) == inspect.GEN_CREATED
    if type(value) is not AsyncGeneratorType or (frame := value.ag_frame) is None or value.ag_running:
        return False
    if sys.version_info >= (3, 12):
        return not value.ag_suspended
    # Earlier versions have no ag_suspended. A started generator that is not running is always at a yield.
    return frame.f_lasti < 0 or dis.opname[frame.f_code.co_code[frame.f_lasti]] != "YIELD_VALUE"


def flush_now() -> None:
    if (delivery := _state.delivery) is not None:
        delivery.flush(delivery.exit_seconds)


async def flush_off_loop() -> None:
    import asyncio

    try:
        waiting = asyncio.get_running_loop().run_in_executor(None, flush_now)
    except RuntimeError:  # another event loop library, or a loop that is shutting down
        flush_now()
    else:
        await waiting
