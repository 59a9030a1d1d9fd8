"""What all checks share: validated settings, a version made from them, and the reading of `expected`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any, ParamSpec

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, validate_call

from spanloop_evals._data import preview
from spanloop_evals._evaluation import Evaluator, Score, evaluator, fingerprint
from spanloop_evals._traces import Session, Span, Trace

# Raise a check's when a change can alter its verdict: results of two versions are never pooled. The others are at 1.
_REVISIONS = {"contains": 2, "expected_answer": 2, "expected_facts": 2}
_SHOWN = 5


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _not_blank(texts: list[str]) -> list[str]:
    if not texts or not all(text.strip() for text in texts):
        raise ValueError("give at least one text, and no blank one")
    return texts


def _as_list(value: Any) -> Any:
    return sorted(value) if isinstance(value, (set, frozenset)) else listed(value)


# Validation makes a list of either; the union is for the caller's type checker.
Texts = Annotated[list[str] | str, BeforeValidator(_as_list), AfterValidator(_not_blank)]
Count = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[int, Field(ge=1, strict=True)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]

_Settings = ParamSpec("_Settings")


def factory(make: Callable[_Settings, Evaluator]) -> Callable[_Settings, Evaluator]:
    """Make a check's function validate its settings.

    They come from TOML as well as from Python, so a wrong one must fail at once and be named.
    """
    validated = validate_call(config=ConfigDict(defer_build=True))(make)
    names = list(inspect.signature(make).parameters)

    @wraps(make)
    def checked(*args: _Settings.args, **kwargs: _Settings.kwargs) -> Evaluator:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            problems = {e["loc"][0]: e["msg"].removeprefix("Value error, ") for e in reversed(error.errors())}
            by_position: dict[int | str, str] = dict(enumerate(names))
            listing = "; ".join(f"{by_position.get(at, at)}: {problem}" for at, problem in problems.items())
            raise ValueError(f"{make.__name__}({', '.join(names)}) cannot take its settings. {listing}") from None

    return checked


def define_check(
    check: Callable[..., Score], name: str | None, guardrail: bool, *settings: Any, needs_expected: bool = False
) -> Evaluator:
    version = fingerprint(check.__name__, _REVISIONS.get(check.__name__, 1), settings)
    made = evaluator(name=name, version=version, guardrail=guardrail)(check)
    return replace(made, required=made.required | {"expected"}) if needs_expected else made


def wanted(setting: Any, expected: Any, key: str) -> Any:
    """Return the check's own setting, else the case's. A bare `expected` is the answer."""
    if setting is not None:
        return setting
    if isinstance(expected, dict):
        return expected.get(key)
    return expected if key == "answer" else None


def skip(reason: str) -> Score:
    return Score(None, reason=reason)


def fail(category: str, reason: str, value: float | None = None) -> Score:
    return Score(False, value=value, reason=reason, category=category)


def traces_of(trace: Trace | None, session: Session | None) -> list[Trace]:
    """Return the traces that are judged. A session that comes with a trace is only its background."""
    return [trace] if trace else session.traces if session else []


def inner_span(span: Span | None, trace: Trace | None) -> Span | None:
    """Return the span of a span rule, or None for a root, which stands for its whole trace."""
    return None if span and trace and span.span_id == trace.root_span_id else span


def quoted(values: Iterable[Any]) -> str:
    distinct = list(dict.fromkeys(preview(value, 80) for value in values))
    more = f" and {len(distinct) - _SHOWN} more" if len(distinct) > _SHOWN else ""
    return ", ".join(f'"{value}"' for value in distinct[:_SHOWN]) + more
