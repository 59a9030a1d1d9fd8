"""Calling the async runner from sync code."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")

# Each call takes the loop that the last one left. An agent's module-level client keeps connections that belong to the
# loop on which it first ran, and would fail on another.
_idle_loops: list[asyncio.AbstractEventLoop] = []


def blocking(start: Callable[_Arguments, Coroutine[Any, Any, _Returned]]) -> Callable[_Arguments, _Returned]:
    """Wrap an async function for sync callers. Its loop has a thread, so it works inside a running loop too."""

    @functools.wraps(start, assigned=("__module__", "__doc__"))
    def run_experiment(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Returned:
        ending: concurrent.futures.Future[_Returned] = concurrent.futures.Future()
        try:
            loop = _idle_loops.pop()
        except IndexError:
            loop = asyncio.new_event_loop()
        main = loop.create_task(start(*args, **kwargs))
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(_run, loop, main, ending), name="spanloop-run", daemon=True)
        thread.start()
        try:
            return ending.result()
        finally:
            if not ending.done():  # interrupted: let fixtures tear down
                loop.call_soon_threadsafe(main.cancel)
            thread.join(1 if ending.done() else 30)

    return run_experiment


def _run(loop: asyncio.AbstractEventLoop, main: asyncio.Task[Any], ending: concurrent.futures.Future[Any]) -> None:
    asyncio.set_event_loop(loop)
    loop.set_default_executor(threads := concurrent.futures.ThreadPoolExecutor(thread_name_prefix="asyncio"))
    try:
        ending.set_result(loop.run_until_complete(main))  # before the clean-up, which waits for hung work
    except BaseException as error:
        ending.set_exception(error)
    if left := asyncio.all_tasks(loop):
        for task in left:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*left, return_exceptions=True))
    threads.shutdown(wait=False)
    _idle_loops.append(loop)


@atexit.register
def _close_loops() -> None:
    while _idle_loops:
        _idle_loops.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_loops.clear)
