"""LangChain and LangGraph, through OpenInference's instrumentor.

The instrumentor works from callbacks, and never makes its spans current. Work done inside a run, by a model client, a
decorated function or an HTTP library, would land beside the run or in another trace, and be counted a second time.
The patches here make a run's span current while its own code runs, and never while the caller's does.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, attach, create_key, get_current

from .._guard import handle_fault
from .._scope import restore
from .._streams import Stream, is_unstarted_generator, wrap_generator
from .clients import MODEL_CALL
from .imports import wrap_on_import
from .openinference import Instrumentor

_STARTING = create_key("spanloop-langchain-starting")  # the model or retriever whose run is about to start

# The methods that start the run of a model or a retriever, and do all of its work before they return or end.
_RUN_METHODS = {
    "langchain_core.language_models.chat_models": ("BaseChatModel", "generate", "stream"),
    "langchain_core.language_models.llms": ("BaseLLM", "generate", "stream"),
    "langchain_core.retrievers": ("BaseRetriever", "invoke"),
}
_START_CALLBACKS = ("on_chat_model_start", "on_llm_start", "on_retriever_start")


def trace_langchain() -> None:
    Instrumentor("langchain", "langchain_core", "spanloop[langchain]", prepare=_patch).register()


def _patch() -> None:
    # Tools, nodes and lambdas each run in a copy of the context, which these two functions set up.
    for module in ("langchain_core.runnables.config", "langgraph._internal._runnable"):
        wrap_on_import(module, "_set_config_context", _enter_copied_context)
    for module, (kind, *methods) in _RUN_METHODS.items():
        for method in methods:
            wrap_on_import(module, f"{kind}.{method}", _keep_context if method == "stream" else _restore_context)
            wrap_on_import(module, f"{kind}.a{method}", _keep_context if method == "stream" else _restore_context_async)
    for callback in _START_CALLBACKS:
        wrap_on_import("langchain_core.callbacks.manager", f"CallbackManager.{callback}", _on_start)
        wrap_on_import("langchain_core.callbacks.manager", f"AsyncCallbackManager.{callback}", _on_start_async)
    for method in ("_iter_v2_events", "_aiter_v2_events"):  # `stream_events` starts the run first, and reads later
        wrap_on_import("langchain_core.language_models.chat_models", f"BaseChatModel.{method}", _read_events_in_run)


def _context_of_run(run_id: Any, runner: Any = None) -> Context:
    """Return the current context, with the span of this run current in it if the run has one."""
    current = get_current()
    try:
        instrumentor = importlib.import_module("openinference.instrumentation.langchain").LangChainInstrumentor()
        span = instrumentor.get_span(run_id) if run_id and instrumentor.is_instrumented_by_opentelemetry else None
        if span is not None:
            # LangChain's own models report their usage. A program's own class may leave that to the client it calls.
            reports = hasattr(runner, "generate") and type(runner).__module__.startswith("langchain_")
            marks = {_STARTING: None, MODEL_CALL: span if reports else None}
            return trace.set_span_in_context(span, Context({**current, **marks}))
    except Exception:
        handle_fault("finding the span of a LangChain run")
    return current


def _enter_copied_context(set_context: Callable[..., Any], _: None, args: Any, kwargs: Any) -> Any:
    config = args[0] if args else kwargs.get("config")
    if isinstance(config, dict):  # never detached: the copy of the context ends with the run
        attach(_context_of_run(getattr(config.get("callbacks"), "parent_run_id", None)))
    return set_context(*args, **kwargs)


def _starting(runner: Any) -> Context:
    return Context({**get_current(), _STARTING: runner})


def _restore_context(method: Callable[..., Any], runner: Any, args: Any, kwargs: Any) -> Any:
    token = attach(_starting(runner))
    try:
        return method(*args, **kwargs)
    finally:
        restore(token)


async def _restore_context_async(method: Callable[..., Any], runner: Any, args: Any, kwargs: Any) -> Any:
    token = attach(_starting(runner))
    try:
        return await method(*args, **kwargs)
    finally:
        restore(token)


def _keep_context(method: Callable[..., Any], runner: Any, args: Any, kwargs: Any) -> Any:
    return _in_context(method(*args, **kwargs), _starting(runner))


def _read_events_in_run(method: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    run_id = getattr(kwargs.get("run_manager"), "run_id", None)
    return _in_context(method(*args, **kwargs), _context_of_run(run_id, model))


def _in_context(generator: Any, context: Context) -> Any:
    return wrap_generator(generator, Stream(context)) if is_unstarted_generator(generator) else generator


def _on_start(callback: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    return _enter_run(callback(*args, **kwargs))


async def _on_start_async(callback: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    return _enter_run(await callback(*args, **kwargs))


def _enter_run(managers: Any) -> Any:
    """Make the run that has just started current, if the method that started it will undo that."""
    if managers and (runner := get_current().get(_STARTING)) is not None:
        first = managers[0] if isinstance(managers, list) else managers  # one for each prompt of a batch
        attach(_context_of_run(getattr(first, "run_id", None), runner))
    return managers
