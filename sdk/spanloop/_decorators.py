"""The five decorators. Each works bare or with options, on any callable, and leaves its signature as it was."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, Protocol, TypeVar, overload

from ._traced import Options, TracedFunction

# Not bound to Callable, because a classmethod object is not callable.
F = TypeVar("F")


class Decorator(Protocol):
    @overload
    def __call__(
        self,
        function: F,
        /,
        *,
        name: str | None = None,
        capture: bool = True,
        flush: bool = False,
        exclude: Collection[str] = (),
    ) -> F: ...
    @overload
    def __call__(
        self, *, name: str | None = None, capture: bool = True, flush: bool = False, exclude: Collection[str] = ()
    ) -> Callable[[F], F]: ...


def _decorator(decorator_name: str, operation: str | None, summary: str) -> Decorator:
    def decorator(
        function: Any = None,
        /,
        *,
        name: str | None = None,
        capture: bool = True,
        flush: bool = False,
        exclude: Collection[str] = (),
    ) -> Any:
        return _apply(function, Options(operation, name, capture, flush, exclude))

    decorator.__name__ = decorator.__qualname__ = decorator_name
    decorator.__doc__ = f"""{summary}

    `name` replaces the function's name. `capture=False` leaves out this span's input, output and error message.
    `flush=True` waits for delivery once the span has ended, for hosts that freeze or kill the process after a call.
    `exclude` names arguments that are neither recorded nor compared during replay.
    """
    return decorator


agent = _decorator("agent", "invoke_agent", "Trace a function as an agent. Its arguments become the input of a case.")
step = _decorator("step", None, "Trace a function as a step of an agent's work.")
retriever = _decorator("retriever", "retrieval", "Trace a search. A list that it returns is recorded as its documents.")


@overload
def tool(
    function: F,
    /,
    *,
    name: str | None = None,
    read_only: bool = False,
    capture: bool = True,
    flush: bool = False,
    exclude: Collection[str] = (),
) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    read_only: bool = False,
    capture: bool = True,
    flush: bool = False,
    exclude: Collection[str] = (),
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    read_only: bool = False,
    capture: bool = True,
    flush: bool = False,
    exclude: Collection[str] = (),
) -> Any:
    """Trace a function as a tool. Unless `read_only=True` it counts as a write, and never runs during replay.

    The other options are those of `agent`.
    """
    if not isinstance(read_only, bool):
        raise TypeError(f"read_only is True or False, not {read_only!r}")
    return _apply(function, Options("execute_tool", name, capture, flush, exclude, read_only=read_only))


@overload
def llm(
    function: F,
    /,
    *,
    name: str | None = None,
    model: str | None = None,
    provider: str | None = None,
    capture: bool = True,
    flush: bool = False,
    exclude: Collection[str] = (),
) -> F: ...
@overload
def llm(
    *,
    name: str | None = None,
    model: str | None = None,
    provider: str | None = None,
    capture: bool = True,
    flush: bool = False,
    exclude: Collection[str] = (),
) -> Callable[[F], F]: ...
def llm(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    model: str | None = None,
    provider: str | None = None,
    capture: bool = True,
    flush: bool = False,
    exclude: Collection[str] = (),
) -> Any:
    """Trace a function as a model call. Inside it, report tokens with `spanloop.current_span().set_usage`.

    The other options are those of `agent`.
    """
    return _apply(function, Options("chat", name, capture, flush, exclude, model=model, provider=provider))


def _apply(function: Any, options: Options) -> Any:
    return functools.partial(_decorate, options=options) if function is None else _decorate(function, options)


def _decorate(function: Any, options: Options, static: bool = False) -> Any:
    if isinstance(function, (classmethod, staticmethod)):
        return type(function)(_decorate(function.__func__, options, static=isinstance(function, staticmethod)))
    if isinstance(function, property) and function.fget is not None:
        return function.getter(_decorate(function.fget, options))
    if isinstance(function, str):
        raise TypeError(f"give a span's name by keyword: name={function!r}")
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"spanloop's decorators take a function or a method, not {function!r}")
    traced = TracedFunction(function, options, static)
    wrapper = functools.wraps(function)(traced.wrapper())
    if traced.is_tool:
        wrapper._spanloop_tool = wrapper  # type: ignore[attr-defined]
    if inspect.isfunction(function):
        # Some schema builders read these and do not follow __wrapped__.
        wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__  # type: ignore[attr-defined]
    elif not hasattr(function, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = traced.name
    for extra in ("cache_info", "cache_clear"):  # functools.cache keeps these on its type, where wraps misses them
        if hasattr(function, extra):
            setattr(wrapper, extra, getattr(function, extra))
    return wrapper
