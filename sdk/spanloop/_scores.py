"""Feedback and scores. Each travels as a span of its own, to share the spans' buffer, retries and key."""

from __future__ import annotations

import math
import re
from numbers import Real
from typing import Any

from opentelemetry.context import Context, get_current

from . import _names, _state
from ._guard import warn_once
from ._scope import inherited_in
from ._tracing import new_span


def feedback(trace_id: str | None, passed: bool, *, comment: str | None = None, user_id: object = None) -> None:
    """Record a user's thumbs up or down for a trace, from any process and at any later time. It does not wait.

    The id usually comes back from a browser, so a bad one is logged and not raised.
    """
    if not _state.tracing:
        return
    if not _is_id(trace_id, 32):
        warn_once("spanloop.feedback was ignored: a trace id is 32 hex digits, not %.60r", trace_id)
        return
    if passed not in (True, False):
        warn_once("spanloop.feedback was ignored: passed is True or False, not %.60r", passed)
        return
    if user_id is None:
        user_id = inherited_in(get_current()).attributes.get(_names.USER_ID)
    attributes = {_names.FEEDBACK_TRACE_ID: str(trace_id).lower(), _names.FEEDBACK_PASSED: bool(passed)}
    carrier = new_span("feedback", attributes, Context(), None)
    carrier.set_attribute(_names.FEEDBACK_COMMENT, None if comment is None else str(comment))
    carrier.set_attribute(_names.USER_ID, None if user_id is None else str(user_id))
    carrier.end()


def score(
    trace_id: str | None,
    name: str,
    value: bool | float | str,
    *,
    span_id: str | None = None,
    session_id: str | None = None,
    comment: str | None = None,
) -> None:
    """Attach a boolean, a number or a category to a trace, from any process and at any time. It does not wait.

    `span_id` makes it a score of one span. For a whole session, give `session_id`, and None as the trace. A later value
    under the same name replaces the earlier one. A bad argument is logged and not raised.
    """
    if not _state.tracing:
        return
    if type(value).__module__ == "numpy":  # as metrics libraries return them
        value = value.item()  # type: ignore[union-attr]
    if problem := _problem(trace_id, name, value, span_id, session_id):
        warn_once(f"spanloop.score was ignored: {problem[0]}, not %.60r", problem[1])
        return
    given = {
        _names.SCORE_TRACE_ID: trace_id,
        _names.SCORE_SPAN_ID: span_id,
        _names.SCORE_SESSION_ID: None if session_id is None else str(session_id),
        _names.SCORE_VALUE: value if isinstance(value, (bool, str)) else float(value),
        _names.SCORE_COMMENT: None if comment is None else str(comment),
    }
    carrier = new_span("score", {_names.SCORE_NAME: name}, Context(), None)
    for key, each in given.items():
        carrier.set_attribute(key, each)
    carrier.end()


def _problem(trace_id: Any, name: Any, value: Any, span_id: Any, session_id: Any) -> tuple[str, Any] | None:
    """Return what an argument should be, and that argument."""
    if not _is_id(trace_id, 32) and not (trace_id is None and session_id is not None):
        return "a trace id is 32 hex digits", trace_id
    if span_id is not None and (not _is_id(span_id, 16) or session_id is not None):
        return "a span id is 16 hex digits, and goes without a session id", span_id
    if not isinstance(name, str) or not name.strip():
        return "its name is a text", name
    if not (value.strip() if isinstance(value, str) else isinstance(value, Real) and math.isfinite(value)):
        return "its value is a boolean, a finite number or a text", value
    return None


def _is_id(text: object, digits: int) -> bool:
    return isinstance(text, str) and re.fullmatch(f"(?!0+$)[0-9a-fA-F]{{{digits}}}", text) is not None
