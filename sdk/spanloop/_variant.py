"""Assigning the arms of an A/B test."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from opentelemetry import trace
from opentelemetry.context import attach, get_current

from . import _names, _state
from ._guard import handle_fault, warn_once
from ._scope import INHERITED, inherited_in, with_attributes
from ._tracing import current_span
from ._values import clean_text


def variant(test: str, arms: Sequence[str] | Mapping[str, float], *, unit: object) -> str:
    """Pick an arm of an A/B test for a unit, such as a user's id, and record the choice on the trace.

    `arms` is a list of names, or names with weights. A unit gets the same arm in every process, however the arms are
    ordered, and independently in each test. When one arm's weight rises, units move only to that arm.
    """
    shares = _shares(arms)
    if unit is None or unit == "":
        raise ValueError(f"the test {test!r} needs a unit to assign, such as a user's or a session's id")
    test, unit = clean_text(test), clean_text(str(unit))
    # Weighted rendezvous hashing: each arm draws an exponential time with its share as the rate, and the first wins.
    arm = min((arm for arm in shares if shares[arm]), key=lambda arm: -math.log(_draw(test, arm, unit)) / shares[arm])
    if _state.tracing:
        try:
            _record(test, [arm, unit, shares])
        except Exception:
            handle_fault("recording a variant")
    return arm


def _shares(arms: Sequence[str] | Mapping[str, float]) -> dict[str, float]:
    weights = dict(arms) if isinstance(arms, Mapping) else dict.fromkeys(arms, 1.0)
    if isinstance(arms, str) or len(weights) != len(arms) or not all(isinstance(arm, str) for arm in weights):
        raise ValueError(f"arms must be distinct names, in a list or with weights in a dict, not {arms!r}")
    total = sum(weights.values())
    if not 0 < total < math.inf or min(weights.values()) < 0:
        raise ValueError(f"arms need finite weights of 0 or more, and one above 0, not {arms!r}")
    return {arm: weight / total for arm, weight in weights.items()}


def _draw(test: str, arm: str, unit: str) -> float:
    """Return a number in (0, 1). Changing this would reassign the users of every running test."""
    digest = hashlib.sha256(orjson.dumps([test, arm, unit])).digest()
    return (int.from_bytes(digest[:6], "big") + 0.5) / 2**48


def _record(test: str, choice: list[Any]) -> None:
    def added_to(attributes: Any) -> str:
        return orjson.dumps(orjson.loads(attributes.get(_names.VARIANTS, "{}")) | {test: choice}).decode()

    current = get_current()
    span = current_span() if current_span().is_recording() else trace.get_current_span()
    if span.is_recording():
        span.set_attribute(_names.VARIANTS, added_to(getattr(span, "attributes", {})))
    elif INHERITED in current:
        inherited = inherited_in(current)
        # Never detached here: the enclosing `context` block undoes it with its own.
        attach(with_attributes(current, {_names.VARIANTS: added_to(inherited.attributes)}, block=inherited.block))
    else:
        warn_once("spanloop.variant(%r) was not recorded: call it inside a span or a spanloop.context block", test)
