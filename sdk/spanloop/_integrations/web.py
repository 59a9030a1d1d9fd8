"""Keeping a `context` block in force where a web framework would lose it, `capture=False` included."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import attach, get_current

from .. import _state
from .._guard import handle_fault
from .._responses import wrap_body
from .._scope import is_in_block, noting_blocks, restore
from .._streams import Stream
from .imports import wrap_on_import

_RESPONSES = {
    "starlette.responses": "StreamingResponse",
    "sse_starlette.sse": "EventSourceResponse",
    "werkzeug.wrappers.response": "Response",
    "django.http.response": "StreamingHttpResponse",
}
_reenter: ContextVar[Callable[[], None] | None] = ContextVar("spanloop-reenter", default=None)


def keep_context_in_requests() -> None:
    for module, kind in _RESPONSES.items():
        wrap_on_import(module, f"{kind}.__init__", _carry_into_body)
    wrap_on_import("fastapi.routing", "solve_dependencies", _solve_dependencies)
    wrap_on_import("fastapi.routing", "_operation", _operation)


def _carry_into_body(initialise: Callable[..., None], response: Any, args: Any, kwargs: Any) -> None:
    """Tie a streamed body to the block in which its response is made. It is read after that block has closed."""
    initialise(*args, **kwargs)
    if _state.tracing and is_in_block(current := get_current()):
        try:
            wrap_body(response, lambda: Stream(current))
        except Exception:
            handle_fault("tracing a streaming response")


async def _solve_dependencies(solve: Callable[..., Any], _: None, args: Any, kwargs: Any) -> Any:
    """Enter again the blocks that dependencies left open. A dependency that is not async ran in another thread."""
    with noting_blocks() as blocks:
        solved = await solve(*args, **kwargs)

    def reenter() -> None:
        for block in blocks:
            if block.is_open:
                kwargs["async_exit_stack"].callback(restore, attach(block.make(get_current())))

    if blocks and "async_exit_stack" in kwargs:
        reenter()
        _reenter.set(reenter)
    return solved


def _operation(operation: Callable[..., Any], _: None, args: Any, kwargs: Any) -> Any:
    """Do so once more after FastAPI's own span around the dependencies, whose end resets the context."""
    span = operation(*args, **kwargs)
    return _then_reenter(span) if kwargs.get("name") == "dependencies" and _state.tracing else span


@contextmanager
def _then_reenter(span: Any) -> Iterator[None]:
    _reenter.set(None)
    with span:
        yield
    if reenter := _reenter.get():
        reenter()
