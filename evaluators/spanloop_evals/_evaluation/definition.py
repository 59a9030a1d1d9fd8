"""An evaluator's definition: a function of named parts of a run, with a version."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, overload

from spanloop_evals._evaluation.fingerprints import fingerprint

PARAMETERS = ("input", "output", "expected", "metadata", "span", "trace", "session", "fixture")


@dataclass(frozen=True, slots=True)
class Score:
    """A verdict with its evidence. `passed=None` skips, with `reason` saying why."""

    passed: bool | None
    _: KW_ONLY
    value: float | None = None
    reason: str | None = None
    category: str | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        """Tell whether it passed, so that `assert check(output)` and `first(output) and second(output)` work."""
        return bool(self.passed)


@dataclass(frozen=True, slots=True)
class Evaluator:
    """What `@evaluator`, `judge` and the built-in checks return."""

    name: str
    version: str
    function: Callable[..., Any]
    guardrail: bool
    parameters: tuple[str, ...]
    required: frozenset[str]  # the parameters without a default

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def _fingerprint_parts(self) -> str:
        return self.version


@overload
def evaluator(
    function: Callable[..., Any],
    /,
    *,
    name: str | None = None,
    version: str | None = None,
    guardrail: bool | None = None,
    depends_on: Iterable[Any] = (),
) -> Evaluator: ...
@overload
def evaluator(
    *,
    name: str | None = None,
    version: str | None = None,
    guardrail: bool | None = None,
    depends_on: Iterable[Any] = (),
) -> Callable[[Callable[..., Any]], Evaluator]: ...
def evaluator(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    version: str | None = None,
    guardrail: bool | None = None,
    depends_on: Iterable[Any] = (),
) -> Evaluator | Callable[[Callable[..., Any]], Evaluator]:
    """Make a function, sync or async, an evaluator. It returns a bool, a `Score`, or None to skip.

    The version, unless given, is a fingerprint of the function and of `depends_on`: the functions that it calls, and
    any other value that decides its verdicts. Given an evaluator, this makes a copy with the options changed.
    """
    for option, text in (("name", name), ("version", version)):
        if text is not None and not (isinstance(text, str) and text):
            raise TypeError(f"an evaluator's {option} must be a string that is not empty, not {text!r}")
    extras = _dependencies(depends_on)

    def define(function: Callable[..., Any]) -> Evaluator:
        if isinstance(function, Evaluator):
            return replace(
                function,
                name=name or function.name,
                version=version or (fingerprint(function, *extras) if extras else function.version),
                guardrail=function.guardrail if guardrail is None else guardrail,
            )
        if not callable(function):
            raise TypeError(f"an evaluator is made from a function, not from {function!r}; pass options by keyword")
        title = name or _name_of(function)
        parameters = _parameters(function, title)
        return Evaluator(
            name=title,
            version=version or fingerprint(function, *extras),
            function=function,
            guardrail=bool(guardrail),
            parameters=tuple(parameter.name for parameter in parameters),
            required=frozenset(parameter.name for parameter in parameters if parameter.default is parameter.empty),
        )

    return define if function is None else define(function)


def _dependencies(depends_on: Any) -> list[Any]:
    if isinstance(depends_on, (list, tuple, Iterator)):
        return list(depends_on)
    return [depends_on]  # one function or text; or a set or mapping, which count whole and in no order


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _parameters(function: Callable[..., Any], title: str) -> list[inspect.Parameter]:
    bound = function.keywords if isinstance(function, functools.partial) else {}
    parameters = [part for part in inspect.signature(function).parameters.values() if part.name not in bound]
    for parameter in parameters:
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if parameter.name not in PARAMETERS or not by_name:
            raise TypeError(
                f"evaluator {title!r} takes {str(parameter)!r}; choose from {', '.join(PARAMETERS)}, by name, "
                "and bind any other parameter with functools.partial"
            )
    return parameters
