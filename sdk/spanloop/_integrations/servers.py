"""Servers that end a process without running Python's exit handlers, which would lose the spans still waiting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._streams import flush_now, flush_off_loop
from .imports import on_import, wrap_on_import


def flush_when_uvicorn_stops() -> None:
    """Flush after a graceful stop. uvicorn then raises the signal again, which kills the process."""
    wrap_on_import("uvicorn.server", "Server.shutdown", _shut_down_and_flush)


def flush_when_celery_stops() -> None:
    """Flush as each child of Celery's pool stops, since it leaves through `os._exit`."""
    on_import("celery.signals", lambda signals: signals.worker_process_shutdown.connect(_flush))


async def _shut_down_and_flush(shut_down: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> None:
    await shut_down(*args, **kwargs)
    await flush_off_loop()


def _flush(**_signal: Any) -> None:
    flush_now()
