"""LangChain's tools, retrievers and chat histories.

A tool runs as a copy of itself whose body asks replay. So LangChain still validates the arguments, calls its callbacks
and applies the tool's own handling of errors.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._injected import is_injected
from .._replay import ToolCall, is_decorated_tool, is_replaying
from .calls import answered, answered_async, tool_call
from .patching import patch, public_methods, redirect, wrap

_VIA = "langchain"


def intercept() -> None:
    wrap("langchain_core.tools.base", "BaseTool.run", functools.partial(_run_tool, "run"))
    wrap("langchain_core.tools.base", "BaseTool.arun", functools.partial(_run_tool, "arun"))
    wrap("langchain_core.retrievers", "BaseRetriever.invoke", _retrieve)
    wrap("langchain_core.retrievers", "BaseRetriever.ainvoke", _retrieve)
    patch("langchain_core.chat_history", _separate_histories)


def _run_tool(method_name: str, method: Callable[..., Any], tool: Any, args: Any, kwargs: Any) -> Any:
    # As LangChain does, `arun` takes the coroutine where there is one.
    coroutine = getattr(tool, "coroutine", None) if method_name == "arun" else None
    function = coroutine or getattr(tool, "func", None)
    if not is_replaying() or is_decorated_tool(function):
        return method(*args, **kwargs)
    given = args[0] if args else kwargs.get("tool_input")
    call = tool_call(tool.name, _models_arguments(tool, given), _VIA, function or tool._run)

    def rebuild(reply: Any) -> Any:
        if isinstance(reply, dict) and {"update", "goto"} <= reply.keys() and "langgraph.types" in sys.modules:
            reply = _command(reply, kwargs.get("tool_call_id"))
        is_pair = tool.response_format == "content_and_artifact" and not isinstance(reply, tuple)
        return (reply, None) if is_pair else reply

    return method.__func__(_asking_replay(tool, "_run", "_arun", call, rebuild), *args, **kwargs)  # type: ignore[attr-defined]


def _models_arguments(tool: Any, given: Any) -> Any:
    """Return the arguments that the tool's schema shows a model. LangGraph adds others, such as the state."""
    shown = tool.args
    if not isinstance(given, dict):
        return {next(iter(shown)): given} if len(shown) == 1 else given
    hidden = set(getattr(tool.args_schema, "model_fields", ())) - set(shown)
    return {name: value for name, value in given.items() if name not in hidden and not is_injected(type(value))}  # type: ignore[arg-type]


def _command(recorded: dict[str, Any], call_id: str | None) -> Any:
    """Return the `Command` with which a tool updated the graph's state or handed over, for this call's id."""
    update = recorded["update"]
    if isinstance(update, dict) and isinstance(update.get("messages"), list) and update["messages"]:
        fields = [each.get("data", each) if isinstance(each, dict) else each for each in update["messages"]]
        messages = sys.modules["langchain_core.messages"].convert_to_messages(fields)
        if messages[-1].type == "tool":
            messages[-1] = messages[-1].model_copy(update={"tool_call_id": call_id, "id": None})
        update = {**update, "messages": messages}
    return sys.modules["langgraph.types"].Command(
        graph=recorded.get("graph"), update=update, goto=recorded["goto"] or ()
    )


def _retrieve(method: Callable[..., Any], retriever: Any, args: Any, kwargs: Any) -> Any:
    if not is_replaying():
        return method(*args, **kwargs)
    config = (args[1] if len(args) > 1 else kwargs.get("config")) or {}
    name, query = config.get("run_name") or retriever.get_name(), args[0] if args else kwargs.get("input")
    call = replace(tool_call(name, query, _VIA), kind="retriever", read_only=True)
    copy = _asking_replay(retriever, "_get_relevant_documents", "_aget_relevant_documents", call, _documents)
    return method.__func__(copy, *args, **kwargs)  # type: ignore[attr-defined]


def _documents(recorded: list[Any]) -> list[Any]:
    document = sys.modules["langchain_core.documents"].Document
    return [
        document(each.get("content") or "", id=each.get("id"), metadata=each.get("metadata") or {})
        if isinstance(each, dict)
        else document(each)
        if isinstance(each, str)
        else each
        for each in recorded
    ]


def _asking_replay(runner: Any, sync: str, asynchronous: str, call: ToolCall, rebuild: Callable[[Any], Any]) -> Any:
    """Return a copy of a tool or a retriever whose two bodies ask replay. They keep the signatures of the real ones."""
    body, async_body = getattr(runner, sync), getattr(runner, asynchronous)

    @functools.wraps(body)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return answered(call, lambda: body(*args, **kwargs), rebuild)

    @functools.wraps(async_body)
    async def ask_async(*args: Any, **kwargs: Any) -> Any:
        return await answered_async(call, lambda: async_body(*args, **kwargs), rebuild)

    copy = runner.model_copy()
    vars(copy).update({sync: ask, asynchronous: ask_async})
    return copy


def _separate_histories(module: Any) -> None:
    def own_for(history: Any, memory: dict[Any, Any]) -> Any:
        key = _VIA, type(history), getattr(history, "session_id", None) or id(history)
        return memory[key] if key in memory else memory.setdefault(key, module.InMemoryChatMessageHistory())

    base = module.BaseChatMessageHistory
    redirect(base, {"messages", *public_methods(base)}, own_for)
