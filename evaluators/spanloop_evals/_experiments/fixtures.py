"""A trial's own environment, from any kind of function that can set one up and tear it down."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from spanloop_evals._cases import Case
from spanloop_evals._evaluation import call


@contextlib.asynccontextmanager
async def environment(fixture: Callable[..., Any], case: Case, timeout_seconds: float | None) -> AsyncIterator[Any]:
    """Set up the fixture and give what it returns or yields. It is torn down whatever happens."""
    # Sync steps run in threads, but in one context, whose variables the task and the evaluators then inherit.
    context = contextvars.copy_context()
    given = {"case": case.model_copy(deep=True)} if "case" in inspect.signature(fixture).parameters else {}
    leave: Callable[[], Any] | None = None
    with _deadline(timeout_seconds):
        made = value = await _in_context(context, fixture, **given)
        if inspect.isawaitable(made):
            made = value = await made
        if inspect.isgenerator(made) or inspect.isasyncgen(made):
            steps: Any = made
            wrap: Any = contextlib.contextmanager if inspect.isgenerator(made) else contextlib.asynccontextmanager
            made = wrap(lambda: steps)()
        if isinstance(made, contextlib.AbstractAsyncContextManager):
            value, leave = await made.__aenter__(), lambda: made.__aexit__(None, None, None)
        elif isinstance(made, contextlib.AbstractContextManager):
            value = await _in_context(context, made.__enter__)
            leave = lambda: call(context.run, made.__exit__, None, None, None)  # noqa: E731
    try:
        yield value
    finally:
        if leave:
            with _deadline(timeout_seconds):
                await leave()


async def _in_context(context: contextvars.Context, function: Callable[..., Any], /, **kwargs: Any) -> Any:
    before = dict(context)
    # Boxed, so that a coroutine is awaited by the caller, after the variables are in place.
    (returned,) = await call(lambda: [context.run(function, **kwargs)])
    for variable, value in context.items():
        if variable not in before or before[variable] is not value:
            variable.set(value)
    return returned


@contextlib.contextmanager
def _deadline(seconds: float | None) -> Iterator[None]:
    """Raise TimeoutError after so many seconds, like `asyncio.timeout`, which Python 3.10 lacks.

    `wait_for` would lose the variables that an async fixture sets.
    """
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    passed: list[bool] = []
    timer = loop.call_later(seconds, lambda: passed.append(task.cancel())) if seconds and task else None
    try:
        yield
    except asyncio.CancelledError:
        if not passed:
            raise
        raise TimeoutError(f"it took more than {seconds:g} s") from None
    finally:
        if timer:
            timer.cancel()
