"""The OpenAI Agents SDK's tools and sessions."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import orjson

from .._replay import ReplayError, ask, is_decorated_tool, is_replaying, trial_memory
from .calls import answered_async, tool_call
from .patching import patch, redirect, wrap

_VIA = "openai-agents"
_SESSION_METHODS = ("get_items", "add_items", "pop_item", "clear_session")
_RUNS_NOTHING = ("ToolSearchTool",)


def intercept() -> None:
    # Many programs have a package named agents, so this waits for a module that only the SDK has.
    patch("agents.run_context", lambda _: _intercept())


def _intercept() -> None:
    wrap("agents.agent", "Agent.get_all_tools", _get_all_tools)
    for method in ("run", "run_sync", "run_streamed"):
        wrap("agents.run", f"AgentRunner.{method}", _with_own_session)
    patch("agents.memory.session", lambda module: redirect(module.SessionABC, _SESSION_METHODS, _own_session))


async def _get_all_tools(get_all_tools: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    tools = await get_all_tools(*args, **kwargs)
    return [_asking_replay(tool) for tool in tools] if is_replaying() else tools


def _asking_replay(tool: Any) -> Any:
    agents = sys.modules["agents"]
    if not isinstance(tool, agents.FunctionTool):  # hosted, or run by the SDK in a way of its own, as a shell is
        if type(tool).__name__ not in _RUNS_NOTHING:
            ask(replace(tool_call(tool.name, {}, _VIA), kind="uninterceptable"))
        return tool
    if is_decorated_tool(function := getattr(tool, "__wrapped__", None)):
        return tool

    async def invoke(context: Any, text: str) -> Any:
        try:
            arguments = orjson.loads(text or "{}")
        except ValueError:
            arguments = text
        call = tool_call(tool.name, arguments, _VIA, function)
        try:
            return await answered_async(call, lambda: tool.on_invoke_tool(context, text), lambda reply: reply)
        except ReplayError:
            raise
        except Exception as error:  # the model is told of it, as it would be if the tool itself had raised
            handle = agents.tool.maybe_invoke_function_tool_failure_error_function
            if (told := await handle(function_tool=tool, context=context, error=error)) is None:
                raise
            return told

    asking = copy.copy(tool)
    asking.on_invoke_tool = invoke
    return asking


def _with_own_session(run: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """Give a run the trial's own session, also in place of a conversation that OpenAI stores."""
    stored = kwargs.get("conversation_id")
    if (kwargs.get("session") is not None or stored) and (memory := trial_memory()) is not None:
        kwargs = {**kwargs, "conversation_id": None, "session": _own_session(stored or kwargs["session"], memory)}
    return run(*args, **kwargs)


def _own_session(session: Any, memory: dict[Any, Any]) -> _Session:
    try:
        name = session if isinstance(session, str) else session.session_id
    except ValueError:  # a conversation that OpenAI stores has no id until its first run
        name = "new"
    own: _Session = memory.setdefault((_VIA, name), _Session(name, getattr(session, "session_settings", None)))
    return own


class _Session:
    """A session in memory, by the SDK's protocol."""

    def __init__(self, session_id: str, settings: Any) -> None:
        self.session_id, self.session_settings = session_id, settings
        self._items: list[Any] = []

    async def get_items(self, limit: int | None = None) -> list[Any]:
        return copy.deepcopy(self._items if limit is None else self._items[max(len(self._items) - limit, 0) :])

    async def add_items(self, items: list[Any]) -> None:
        self._items += copy.deepcopy(items)

    async def pop_item(self) -> Any:
        return self._items.pop() if self._items else None

    async def clear_session(self) -> None:
        self._items.clear()
