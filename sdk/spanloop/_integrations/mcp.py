"""MCP clients. The library's own spans have neither a tool's arguments nor its result, so we add one that has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry.context import attach, get_current
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanKind, StatusCode

from .. import _names, _state
from .._guard import handle_fault
from .._scope import restore
from .._span import Span, non_recording_span
from .._tracing import start
from .imports import wrap_on_import

_SCOPE = InstrumentationScope("spanloop.mcp")  # not the decorators' scope, whose tools replay can intercept


def trace_mcp() -> None:
    wrap_on_import("mcp.client.session", "ClientSession.call_tool", _call_tool)


async def _call_tool(call: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if not _state.tracing:
        return await call(*args, **kwargs)
    span, inner = non_recording_span(INVALID_SPAN_CONTEXT), get_current()
    try:
        given = dict(zip(("name", "arguments"), args, strict=False)) | kwargs
        name = str(given.get("name"))
        attributes = {_names.OPERATION: "execute_tool", _names.TOOL_NAME: name, "mcp.method.name": "tools/call"}
        span, inner = start(f"tools/call {name}", attributes, inner, SpanKind.CLIENT)
        span.instrumentation_scope = _SCOPE
        span._record(_names.TOOL_ARGUMENTS, given.get("arguments") or {})
    except Exception:
        handle_fault("starting the span of an MCP call")
    token = attach(inner)
    try:
        with span:
            result = await call(*args, **kwargs)
            _record_result(span, result)
            return result
    finally:
        restore(token)


def _record_result(span: Span, result: Any) -> None:
    """Record what a model would be shown: the structured result, or else the text, or else the parts."""
    try:
        fields = result.model_dump(by_alias=True, exclude_none=True)  # the wire's names, which no release changes
        parts = fields.get("content", [])
        texts = [part["text"] for part in parts if part.get("type") == "text"]
        content = "\n".join(texts) if len(texts) == len(parts) else parts
        structured = fields.get("structuredContent")
        if isinstance(structured, dict) and structured.keys() == {"result"}:  # how servers wrap what is not an object
            structured = structured["result"]
        span._record(_names.TOOL_RESULT, content if structured is None else structured)
        if fields.get("isError"):
            span.set_attribute(_names.ERROR_TYPE, "tool_error")
            span.set_status(StatusCode.ERROR, "\n".join(texts))
    except Exception:
        handle_fault("reading the result of an MCP call")
