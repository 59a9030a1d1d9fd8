"""Putting a framework's tool call to replay, in a span that records how it was answered."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.context import attach, get_current
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import INVALID_SPAN_CONTEXT

from .. import _names, _state
from .._privacy import recorded
from .._replay import RUN_LIVE, ToolCall, ask, check_permitted, is_part_of_running
from .._scope import restore
from .._span import Span, non_recording_span
from .._tracing import start

_SCOPE = InstrumentationScope("spanloop.replay")


def tool_call(name: str, arguments: Any, via: str, function: Any = None) -> ToolCall:
    """Describe a call by the arguments that the model gave, which hold nothing that the framework injects."""
    by_name = arguments if isinstance(arguments, dict) else {}
    positional = () if isinstance(arguments, dict) else (arguments,)
    read_only = name in _state.read_only_tools
    return ToolCall(name, function, read_only, recorded(arguments), positional, by_name, via=via)


def answered(call: ToolCall, run_live: Callable[[], Any], rebuild: Callable[[Any], Any]) -> Any:
    """Return the real result where replay lets the call run, or else replay's answer in the framework's form."""
    if is_part_of_running(call):
        return run_live()
    with _traced(call) as span:
        reply = ask(call)
        result = run_live() if reply is RUN_LIVE else reply
        span._record(_names.TOOL_RESULT, result)
        return result if reply is RUN_LIVE else rebuild(result)


async def answered_async(call: ToolCall, run_live: Callable[[], Awaitable[Any]], rebuild: Callable[[Any], Any]) -> Any:
    if is_part_of_running(call):
        return await run_live()
    with _traced(call) as span:
        if inspect.isawaitable(reply := ask(call)):
            reply = check_permitted(await reply, call.name, call.read_only)
        result = await run_live() if reply is RUN_LIVE else reply
        span._record(_names.TOOL_RESULT, result)
        return result if reply is RUN_LIVE else rebuild(result)


@contextmanager
def _traced(call: ToolCall) -> Iterator[Span]:
    """Open a span even where the framework is not traced, so that evaluators see every attempt to write."""
    span, inner = non_recording_span(INVALID_SPAN_CONTEXT), get_current()
    if _state.tracing and call.kind == "tool":
        attributes = {_names.OPERATION: "execute_tool", _names.TOOL_NAME: call.name}
        span, inner = start(f"execute_tool {call.name}", attributes, inner)
        span.instrumentation_scope = _SCOPE
        span._record(_names.TOOL_ARGUMENTS, call.arguments)
    token = attach(inner)
    try:
        with span:
            yield span
    finally:
        restore(token)
