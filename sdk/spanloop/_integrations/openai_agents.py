"""The OpenAI Agents SDK, through OpenInference's instrumentor, which is one of the SDK's trace processors."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from opentelemetry.context import get_current
from wrapt import wrap_function_wrapper

from .. import _names, _state
from .._guard import handle_fault, warn_once
from .._scope import context, inherited_in
from .openinference import Instrumentor


def trace_openai_agents() -> None:
    _instrumentor.register()


def _patch() -> None:
    wrap_function_wrapper("agents", "Runner.run", _in_session_async)
    for method in ("run_sync", "run_streamed"):
        wrap_function_wrapper("agents", f"Runner.{method}", _in_session)
    wrap_function_wrapper("agents.tracing.provider", "DefaultTraceProvider.set_processors", _keep_our_processor)


def _in_session(run: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    with _session_of_run(kwargs):
        return run(*args, **kwargs)


async def _in_session_async(run: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    with _session_of_run(kwargs):
        return await run(*args, **kwargs)


def _session_of_run(arguments: dict[str, Any]) -> AbstractContextManager[None, None]:
    """Return a block that gives a run's spans the session that the program gave the run, unless they have one."""
    if not _state.tracing:
        return nullcontext()
    try:
        agents = importlib.import_module("agents")
        config = arguments.get("run_config")
        settings = config if isinstance(config, dict) else getattr(config, "__dict__", {})
        if settings.get("tracing_disabled") or getattr(agents.tracing.get_trace_provider(), "is_disabled", bool)():
            warn_once(
                "spanloop sees no agents or tools while the OpenAI Agents SDK's tracing is disabled. "
                "To keep traces from going to OpenAI, call agents.set_trace_processors([]) instead."
            )
        session_id = (
            arguments.get("conversation_id")
            or getattr(arguments.get("session"), "session_id", None)
            or settings.get("group_id")
            or getattr(agents.get_current_trace(), "group_id", None)
        )
        if session_id and _names.SESSION_ID not in inherited_in(get_current()).attributes:
            return context(session_id=session_id)
    except ValueError:  # a conversation that OpenAI stores has no id until its first run
        pass
    except Exception:
        handle_fault("reading the session of an agent's run")
    return nullcontext()


def _keep_our_processor(set_processors: Callable[..., None], _: Any, args: Any, kwargs: Any) -> None:
    """Register our processor again after the program replaces the list, as it does to stop uploads to OpenAI."""
    set_processors(*args, **kwargs)
    try:
        _instrumentor.restart()
    except Exception:
        handle_fault("instrumenting agents")


_instrumentor = Instrumentor(
    "openai-agents",
    "agents",
    "spanloop[openai-agents]",
    options={"exclusive_processor": False},  # the program's own processors stay
    is_library=lambda module: hasattr(module, "set_trace_processors"),  # many programs have a package named agents
    prepare=_patch,
)
