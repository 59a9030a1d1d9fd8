"""Users' blocking code, awaited from a thread that cannot keep the process alive."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

THREAD_NAME = "spanloop-call"
_IDLE_SECONDS = 1.0
_Inbox = queue.SimpleQueue[Callable[[], None]]
_idle: list[_Inbox] = []  # starting a thread costs more than the rest of a quick evaluation, so they are reused
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function without blocking the loop, and await whatever awaitable it returns.

    Python joins an executor's threads at exit, so one hung call there would hang the process: calls run in daemons.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    loop = asyncio.get_running_loop()
    ending: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(returned: Any, raised: BaseException | None) -> None:
        if not ending.cancelled():
            ending.set_result((returned, raised))

    def work() -> None:
        returned, raised = None, None
        try:
            returned = function(*args, **kwargs)
        except BaseException as error:
            raised = error
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody waits
            loop.call_soon_threadsafe(deliver, returned, raised)

    _submit(functools.partial(contextvars.copy_context().run, work))
    returned, raised = await ending
    if raised is not None:
        raise raised
    return await returned if inspect.isawaitable(returned) else returned


def _submit(job: Callable[[], None]) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name=THREAD_NAME, daemon=True).start()
    inbox.put(job)


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            with contextlib.suppress(ValueError):  # it was taken just now, so a job is on its way
                _idle.remove(inbox)
                return
        else:
            _idle.append(inbox)
