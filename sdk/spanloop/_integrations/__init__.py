"""Tracing frameworks and model clients: one module for each, switched on when the program imports the library.

Importing a library that the program never uses would cost it a second, so nothing here is imported early.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection

from .._carry import instrument_thread_pools
from .._guard import handle_fault
from . import clients, langchain, mcp, openai_agents, others, pydantic_ai, servers, web

_BUILT_IN: dict[str, Callable[[], None]] = {
    "openai": clients.trace_openai,
    "anthropic": clients.trace_anthropic,
    "langchain": langchain.trace_langchain,
    "openai-agents": openai_agents.trace_openai_agents,
    "pydantic-ai": pydantic_ai.trace_pydantic_ai,
    "mcp": mcp.trace_mcp,
    "threads": instrument_thread_pools,
    "web": web.keep_context_in_requests,
    "uvicorn": servers.flush_when_uvicorn_stops,
    "celery": servers.flush_when_celery_stops,
}


@functools.cache
def _integrations() -> dict[str, Callable[[], None]]:
    try:
        return _BUILT_IN | others.integrations(without=_BUILT_IN)
    except Exception:
        handle_fault("looking for installed instrumentors")
        return _BUILT_IN


def chosen(choice: bool | Collection[str]) -> tuple[str, ...]:
    """Return the names of the integrations that `init(instrument=...)` asks for."""
    if isinstance(choice, bool):
        return tuple(_integrations()) if choice else ()
    names = (choice,) if isinstance(choice, str) else tuple(choice)
    if unknown := sorted(set(names) - set(_integrations())):
        raise ValueError(f"cannot instrument {unknown[0]!r}; choose from {', '.join(_integrations())}")
    return names


@functools.cache
def switch_on(name: str) -> None:
    """Switch an integration on, once for the life of the process."""
    try:
        _integrations()[name]()
    except Exception:
        handle_fault(f"instrumenting {name}")
