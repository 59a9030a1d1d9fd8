"""Telling errors from exceptions that end a span normally: cancellation, an early close or a framework's pause."""

from __future__ import annotations

from . import _names, _state

# By top-level package and class name, so that none of these libraries has to be imported. Subclasses count.
_NORMAL_ENDINGS = {
    ("builtins", "GeneratorExit"): _names.CLOSED_EARLY,
    ("builtins", "KeyboardInterrupt"): _names.CANCELLED,
    ("asyncio", "CancelledError"): _names.CANCELLED,
    ("concurrent", "CancelledError"): _names.CANCELLED,
    ("trio", "Cancelled"): _names.CANCELLED,
    ("greenlet", "GreenletExit"): _names.CANCELLED,
    ("builtins", "StopIteration"): _names.CONTROL_FLOW,
    ("builtins", "StopAsyncIteration"): _names.CONTROL_FLOW,
    ("celery", "Retry"): _names.CONTROL_FLOW,
    ("celery", "Ignore"): _names.CONTROL_FLOW,
    ("langgraph", "GraphBubbleUp"): _names.CONTROL_FLOW,
    ("langgraph", "GraphInterrupt"): _names.CONTROL_FLOW,
    ("pydantic_ai", "ApprovalRequired"): _names.CONTROL_FLOW,
    ("pydantic_ai", "CallDeferred"): _names.CONTROL_FLOW,
}


def ending_of(exception: BaseException) -> str | None:
    """Return the value of `spanloop.ending` for an exception, or None if it is an error."""
    if isinstance(exception, SystemExit) and not exception.code:
        return _names.CONTROL_FLOW
    for kind in type(exception).__mro__:
        if ending := _NORMAL_ENDINGS.get((kind.__module__.partition(".")[0], kind.__name__)):
            return ending
        if any(named in _state.control_flow for named in (kind, kind.__name__, f"{kind.__module__}.{kind.__name__}")):
            return _names.CONTROL_FLOW
        if kind.__name__ == "BaseExceptionGroup":
            endings = [ending_of(member) for member in getattr(exception, "exceptions", ())]
            return endings[0] if endings and all(endings) else None
    return None
