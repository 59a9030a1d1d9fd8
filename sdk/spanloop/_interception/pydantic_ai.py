"""Pydantic AI's tools. An agent dispatches all of them, of any toolset, through one combined toolset."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._replay import is_decorated_tool, is_replaying
from .calls import answered_async, tool_call
from .patching import wrap


def intercept() -> None:
    wrap("pydantic_ai.toolsets.combined", "CombinedToolset.call_tool", _call_tool)


async def _call_tool(call_tool: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(("name", "tool_args", "ctx", "tool"), args, strict=False)) | kwargs
    source = given["tool"].source_tool
    if not is_replaying() or source.tool_def.kind == "output" or hasattr(source, "source_tool"):
        return await call_tool(*args, **kwargs)  # the agent's own answer, or a tool of another combined toolset
    schema = getattr(getattr(source, "call_func", None), "__self__", None)
    if is_decorated_tool(function := getattr(schema, "function", None)):
        return await call_tool(*args, **kwargs)
    context = given["ctx"]
    arguments = _models_arguments(context)
    name = context.tool_name or given["name"]  # as the model knows it, with any prefix
    call = tool_call(name, given["tool_args"] if arguments is None else arguments, "pydantic-ai", function)
    return await answered_async(call, lambda: call_tool(*args, **kwargs), lambda reply: reply)


def _models_arguments(context: Any) -> Any:
    """Return the arguments as the model gave them and a trace records them. The tool gets them validated."""
    for message in reversed(context.messages):
        for part in message.parts:
            if part.part_kind == "tool-call" and part.tool_call_id == context.tool_call_id:
                return part.args_as_dict()
    return None
