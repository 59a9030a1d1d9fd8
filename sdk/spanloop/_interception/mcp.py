"""MCP clients. Every transport goes through one session class."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from opentelemetry.context import attach, create_key, get_value, set_value

from .._replay import ReplayError, is_replaying
from .._scope import restore
from .._values import snapshot
from .calls import answered_async, tool_call
from .patching import wrap

_PERMITTED = create_key("spanloop-mcp-call")
_PART_TYPES = ("text", "image", "audio", "resource", "resource_link")
_MAX_RESULT_BYTES = 2**24


def intercept() -> None:
    wrap("mcp.client.session", "ClientSession.call_tool", _call_tool)
    wrap("mcp.client.session", "ClientSession.send_request", _send_request)


async def _call_tool(call_tool: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if not is_replaying():
        return await call_tool(*args, **kwargs)
    given = dict(zip(("name", "arguments"), args, strict=False)) | kwargs

    async def run_live() -> Any:
        token = attach(set_value(_PERMITTED, True))
        try:
            return await call_tool(*args, **kwargs)
        finally:
            restore(token)

    call = tool_call(given["name"], given.get("arguments") or {}, "mcp")
    try:
        return await answered_async(call, run_live, _result)
    except Exception as error:
        if not getattr(error, "is_recorded", False) or type(error).__module__.startswith(("mcp", "anyio", "httpx")):
            raise
        # A server reports its tool's exception in the result, and the client raises nothing.
        return _result({"content": [{"type": "text", "text": str(error)}], "isError": True})


async def _send_request(send: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    """Refuse a tool call that is sent without `call_tool`, as a client does to run it as a task."""
    request = args[0] if args else kwargs.get("request")
    method = getattr(getattr(request, "root", request), "method", None)
    if method == "tools/call" and is_replaying() and not get_value(_PERMITTED):
        raise ReplayError("an MCP tool was called without ClientSession.call_tool, where replay cannot answer it")
    return await send(*args, **kwargs)


def _result(reply: Any) -> Any:
    """Return the result that a server would have sent for a value. A trace keeps the value alone."""
    kind = sys.modules["mcp.types"].CallToolResult
    if isinstance(reply, kind):
        return reply
    if isinstance(reply, dict) and isinstance(reply.get("content"), list) and reply.keys() & {"isError", "is_error"}:
        return kind.model_validate(reply)
    items = reply if isinstance(reply, list) else [] if reply is None else [reply]
    if items and all(isinstance(item, dict) and item.get("type") in _PART_TYPES for item in items):
        return kind.model_validate({"content": items})
    texts = [item if isinstance(item, str) else snapshot(item, _MAX_RESULT_BYTES)[0] for item in items]
    structured = reply if isinstance(reply, dict) else {"result": reply}
    return kind.model_validate(
        {"content": [{"type": "text", "text": t} for t in texts], "structuredContent": structured}
    )
