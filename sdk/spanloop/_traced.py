"""The wrappers that the decorators return, one for each kind of function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from sys import getrefcount
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from opentelemetry.context import Context, attach, get_current
from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanKind

from . import _names, _responses, _state, _streams
from ._guard import handle_fault
from ._injected import injected_parameters, is_injected
from ._privacy import recorded
from ._replay import RUN_LIVE, ToolCall, ask, check_permitted, decorated_tools
from ._scope import restore
from ._span import Span, non_recording_span
from ._streams import Stream
from ._tracing import start
from ._values import is_plain

_PLAIN = frozenset({str, dict, list, tuple, int, float, bool, type(None)})
_NEVER_STREAMS = _PLAIN - {tuple}
_LAZY = (GeneratorType, AsyncGeneratorType, CoroutineType)


@dataclass(frozen=True)
class Options:
    operation: str | None  # None for a step
    name: str | None
    capture: bool
    flush: bool
    exclude: Collection[str]
    read_only: bool = False
    model: str | None = None
    provider: str | None = None


class TracedFunction:
    """One decorated function. Its name, attributes and parameters are worked out once, at decoration."""

    def __init__(self, function: Callable[..., Any], options: Options, static: bool = False) -> None:
        self.function = function
        self.options = options
        self.is_tool = options.operation == "execute_tool"
        self._is_retriever = options.operation == "retrieval"
        self._kind = SpanKind.CLIENT if options.operation in ("retrieval", "chat") else SpanKind.INTERNAL
        self._body = body = _body(function)
        self.name = options.name or getattr(function, "__name__", None) or _name_of(body)
        if self.is_tool:
            decorated_tools.add(self.name)
        label = options.model or self.name
        self._span_name = f"{options.operation} {label}" if options.operation else label
        self._attributes = _attributes(options, self.name, inspect.unwrap(body))
        self._positional, self._rest, self._left_out = _parameters(function, static, options)

    def wrapper(self) -> Callable[..., Any]:
        """Return a function of the same kind, since frameworks ask whether theirs is a coroutine or a generator."""
        if inspect.isasyncgenfunction(self._body):
            return _streams.async_generator_function(functools.partial(self._open_stream, _replayed_async))
        if inspect.isgeneratorfunction(self._body):
            return _streams.generator_function(functools.partial(self._open_stream, _replayed))
        return self._async_wrapper() if inspect.iscoroutinefunction(self._body) else self._sync_wrapper()

    def _sync_wrapper(self) -> Callable[..., Any]:
        function, flush = self.function, self.options.flush

        def traced(*args: Any, **kwargs: Any) -> Any:
            if not _state.active:
                return function(*args, **kwargs)
            span, inner = self._start_span(args, kwargs)
            token = attach(inner)
            try:
                box = [self._answer(args, kwargs) if _state.replaying else RUN_LIVE]
                if box[0] is RUN_LIVE:
                    box[0] = function(*args, **kwargs)
            except BaseException as exception:
                span._record_ending(exception)
                span.end()
                raise
            else:
                return self._finish(span, inner, box)
            finally:
                restore(token)
                if flush and not span.is_recording():
                    _streams.flush_now()

        return traced

    def _async_wrapper(self) -> Callable[..., Any]:
        function = self.function

        async def traced(*args: Any, **kwargs: Any) -> Any:
            if not _state.active:
                return await function(*args, **kwargs)
            return await self._await_in_span(*self._start_span(args, kwargs), lambda: self._call_async(args, kwargs))

        return traced

    def _call_async(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        reply = self._answer(args, kwargs)
        return self.function(*args, **kwargs) if reply is RUN_LIVE else self._await_answer(reply, args, kwargs)

    async def _await_answer(self, reply: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if inspect.isawaitable(reply):
            reply = check_permitted(await reply, self.name, self.options.read_only)
        return await self.function(*args, **kwargs) if reply is RUN_LIVE else reply

    async def _await_in_span(self, span: Span, inner: Context, call: Callable[[], Awaitable[Any]]) -> Any:
        token = attach(inner)
        flush = self.options.flush
        try:
            box = [await call()]
        except BaseException as exception:
            span._record_ending(exception)
            span.end()
            flush = flush and not isinstance(exception, GeneratorExit)  # a closed coroutine may not await
            raise
        else:
            return self._finish(span, inner, box)
        finally:
            restore(token)
            if flush and not span.is_recording():
                await _streams.flush_off_loop()

    def _open_stream(self, replayed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Stream, Any]:
        if not _state.active:
            return _streams.UNTRACED, self.function(*args, **kwargs)
        span, inner = self._start_span(args, kwargs)
        stream = Stream(inner, span, self.options.flush)
        token = stream.resume()
        try:
            reply = self._answer(args, kwargs)
            return stream, self.function(*args, **kwargs) if reply is RUN_LIVE else replayed(reply)
        except BaseException as exception:
            stream.finish(exception)
            raise
        finally:
            stream.suspend(token)

    def _start_span(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Span, Context]:
        current = get_current()
        if _state.tracing:
            try:
                span, inner = start(self._span_name, self._attributes, current, self._kind)
                if self.is_tool:
                    span._input_key, span._output_key = _names.TOOL_ARGUMENTS, _names.TOOL_RESULT
                if not self.options.capture:
                    span._capture = False
                span._record(span._input_key, self._arguments_by_name(args, kwargs))
                return span, inner
            except Exception:
                handle_fault("starting a span")
        return non_recording_span(INVALID_SPAN_CONTEXT), current

    def _answer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return replay's answer, or RUN_LIVE. Not guarded: whatever goes wrong here, the tool must not run."""
        if not ((self.is_tool or self._is_retriever) and _state.replaying):
            return RUN_LIVE
        named = self._arguments_by_name(args, kwargs)
        left_out = {*self._positional[: len(args)], *kwargs} - named.keys()
        read_only = self._is_retriever or self.options.read_only or self.name in _state.read_only_tools
        kind: Any = "tool" if self.is_tool else "retriever"
        return ask(
            ToolCall(self.name, self.function, read_only, recorded(named), args, kwargs, kind, left_out=left_out)
        )

    def _arguments_by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(self._positional, args))  # noqa: B905 (the keyword would cost a third of this method)
        if len(args) > len(self._positional):
            named[self._rest] = args[len(self._positional) :]
        if kwargs:
            named.update(kwargs)
        for name in self._left_out:
            named.pop(name, None)
        for value in named.values():
            if type(value) not in _PLAIN:
                return {name: value for name, value in named.items() if not is_injected(type(value))}  # type: ignore[arg-type]
        return named

    def _finish(self, span: Span, inner: Context, box: list[Any]) -> Any:
        """End the span with the result in `box`, or leave it to end with the stream or coroutine that this is."""
        can_wrap = type(box[0]) in _LAZY and _is_only_reference(box)
        result = box[0]
        if type(result) not in _NEVER_STREAMS and span.is_recording():
            try:
                if can_wrap:
                    if type(result) is CoroutineType:
                        return self._wrap_coroutine(span, inner, result)
                    if _streams.is_unstarted_generator(result):
                        return _streams.wrap_generator(result, Stream(inner, span, self.options.flush))
                    if _responses.is_flask_stream(result):
                        return _responses.ClosingIterator(result, Stream(inner, span, self.options.flush))
                holder = result[0] if type(result) is tuple and result else result  # Flask's (response, status)
                if _responses.wrap_body(holder, lambda: Stream(inner, span, self.options.flush)):
                    return result
            except Exception:
                handle_fault("wrapping a returned stream")
        if span._output_key not in span.attributes:
            span._record(span._output_key, result)
        if self._is_retriever and _names.DOCUMENTS not in span.attributes and type(result) in (list, tuple):
            span.set_documents(result)
        if self._is_retriever and "return" not in getattr(self._body, "__annotations__", ()) and not is_plain(result):
            span.set_attribute(_names.UNTYPED_OBJECTS, True)  # replay could not make them again
        span.end()
        return result

    def _wrap_coroutine(self, span: Span, inner: Context, coroutine: Any) -> Any:
        unstarted = _PendingCoroutine(coroutine, span)
        wrapper: Any = self._await_in_span(span, inner, unstarted.take)
        wrapper.__name__, wrapper.__qualname__ = coroutine.__name__, coroutine.__qualname__
        return wrapper


def _is_only_reference(box: list[Any]) -> bool:
    """Tell whether nothing but this list refers to its one item.

    A returned generator can be traced only by returning a wrapper in its place. That is safe only if no other code
    holds the original, which could compare the two, or lose its generator when the wrapper is dropped. Python offers
    no other way to ask. What one reference counts as differs between versions, so a new object is the yardstick.
    """
    yardstick = [object()]
    return getrefcount(box[0]) <= getrefcount(yardstick[0])


class _PendingCoroutine:
    """Holds a returned coroutine, and closes it and its span if the wrapper is closed before it starts."""

    def __init__(self, coroutine: Any, span: Span) -> None:
        self._coroutine, self._span = coroutine, span

    def take(self) -> Any:
        coroutine, self._coroutine = self._coroutine, None
        return coroutine

    def __del__(self) -> None:
        if self._coroutine is not None:
            self._coroutine.close()
            self._span._record_ending(GeneratorExit())
            self._span.end()


def _replayed(reply: Any) -> Iterator[Any]:
    yield from [reply] if isinstance(reply, str) else reply


async def _replayed_async(reply: Any) -> AsyncIterator[Any]:
    if inspect.isawaitable(reply):
        reply = await reply
    if isinstance(reply, AsyncIterator):
        async for item in reply:
            yield item
    else:
        for item in _replayed(reply):
            yield item


def _body(function: Any) -> Any:
    """Return the function that does the work of a partial or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    is_object = not inspect.isroutine(function) and not inspect.iscoroutinefunction(function)
    return function.__call__ if is_object and inspect.isfunction(type(function).__call__) else function


def _name_of(body: Any) -> str:
    name = getattr(body, "__name__", type(body).__name__)
    return type(body.__self__).__name__ if name == "__call__" else str(name)


def _attributes(options: Options, name: str, body: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = {_names.OPERATION: options.operation} if options.operation else {_names.KIND: "step"}
    if options.operation == "invoke_agent":
        attributes[_names.AGENT_NAME] = name
    elif options.operation == "execute_tool":
        attributes |= {_names.TOOL_NAME: name, _names.TOOL_READ_ONLY: options.read_only}
    attributes |= {_names.REQUEST_MODEL: options.model, _names.PROVIDER: options.provider}
    if inspect.iscode(code := getattr(body, "__code__", None)):
        attributes[_names.CODE_FUNCTION] = f"{body.__module__}.{body.__qualname__}"
        attributes |= {_names.CODE_FILE: code.co_filename, _names.CODE_LINE: code.co_firstlineno}
    return {key: value for key, value in attributes.items() if value is not None}


def _parameters(function: Any, static: bool, options: Options) -> tuple[tuple[str, ...], str, tuple[str, ...]]:
    """Return the names of the positional parameters, of `*args`, and of the arguments that are not recorded."""
    left_out = {options.exclude} if isinstance(options.exclude, str) else set(options.exclude)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError, NameError):  # some built-ins have none; from 3.14 annotations may not resolve yet
        code = getattr(function, "__code__", None)
        positional, rest = (code.co_varnames[: code.co_argcount] if code else ()), "args"
    else:
        positional = tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        if not takes_any and (unknown := sorted(left_out - {p.name for p in parameters})):
            raise TypeError(f"exclude names {unknown[0]!r}, which is not a parameter of {_name_of(function)}")
        if options.operation != "invoke_agent":  # an agent's caller passes its config, and a case has to pass it again
            left_out |= injected_parameters(parameters)
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    in_class = bool(owner) and not owner.endswith("<locals>")
    first = positional[0] if positional and not static else None
    if first == "self" or (first == "cls" and in_class):
        left_out.add(first)
    return positional, rest, tuple(left_out)
