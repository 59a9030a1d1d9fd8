"""The one runner behind live rules, experiments and pytest: any ending becomes one of four outcomes."""

from __future__ import annotations

import asyncio
import math
import numbers
import pickle
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

from spanloop._scope import origin
from spanloop._values import clean_text
from spanloop_evals._data import placeholder_in
from spanloop_evals._evaluation.definition import Evaluator, Score
from spanloop_evals._evaluation.subjects import Subject
from spanloop_evals._evaluation.threads import call

Outcome = Literal["pass", "fail", "skipped", "error"]
Fault = Literal["transient", "blocked"]

MAX_REASON_CHARS = 10_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    evaluator: str
    version: str
    outcome: Outcome
    guardrail: bool = False
    value: float | None = None
    reason: str | None = None
    category: str | None = None
    # A judge's are: prompt, reply, model, input_tokens, output_tokens, cost_usd, truncated.
    details: dict[str, Any] = field(default_factory=dict)
    fault: Fault | None = None  # of an error: "transient" may pass on a retry, "blocked" needs a person


class EvaluatorError(Exception):
    """Raised by an evaluator that could not reach a verdict and has evidence to keep."""

    def __init__(self, message: str, *, details: dict[str, Any] | None = None, fault: Fault | None = None) -> None:
        super().__init__(message)
        self.details = details or {}
        self.fault = fault


async def evaluate(evaluator: Evaluator, subject: Subject, *, timeout_seconds: float | None = None) -> Result:
    """Run one evaluator on one subject. Only cancellation and KeyboardInterrupt get out.

    A crashed agent fails whatever the evaluator says. At the timeout an async evaluator is cancelled, and a sync one
    is left behind in its thread.
    """
    result = await _own_result(evaluator, subject, timeout_seconds)
    # A fault is left for the caller to retry, since the evaluator may yet find that a guardrail was crossed.
    if result.outcome == "fail" or result.fault:
        return result
    if subject.crash:
        return _without_answer(result, f"the agent crashed: {subject.crash}")
    if subject.returned_none and subject.output is None and "output" in evaluator.required:
        return _without_answer(result, "the agent returned nothing to evaluate")
    return result


def _without_answer(result: Result, reason: str) -> Result:
    """Fail a run that gave no answer, or an agent could get past every check by crashing.

    This is not a guardrail's failure, which says that the agent did something forbidden.
    """
    reason = _shortened(_text(reason))
    return replace(result, outcome="fail", guardrail=False, value=None, reason=reason, category="incomplete")


async def _own_result(evaluator: Evaluator, subject: Subject, timeout_seconds: float | None) -> Result:
    names = [name for name in evaluator.parameters if getattr(subject, name) is not None]
    if missing := sorted(evaluator.required.difference(names)):
        return _result(evaluator, "skipped", reason=f"there is no {' or '.join(missing)} to evaluate")
    # An evaluator that cannot see a value never passes. One that has more to look at may still find a failure.
    unseen = [name for name in ("input", "output") if name in names and placeholder_in(getattr(subject, name))]
    if unseen:
        reason = _not_recorded(unseen[0], getattr(subject, unseen[0]))
        if not evaluator.required.intersection(unseen):
            hidden: dict[str, Any] = dict.fromkeys(unseen)
            result = await _own_result(evaluator, replace(subject, **hidden), timeout_seconds)
            # It is the output that is judged, so a verdict that was reached without the input stands.
            if result.outcome in ("fail", "error") or unseen == ["input"]:
                return result
        return _result(evaluator, "skipped", reason=reason)
    # A task of its own tells our caller's cancellation from one that the evaluator let out.
    task = asyncio.ensure_future(_run(evaluator, subject, names))
    try:
        finished, _ = await asyncio.wait([task], timeout=timeout_seconds)
    finally:
        task.cancel()
    if not finished:
        return _result(evaluator, "error", reason=f"the evaluator gave no verdict within {timeout_seconds:g} s")
    if task.cancelled():
        return _result(evaluator, "error", reason="the evaluator was cancelled from within")
    return task.result()


def _not_recorded(name: str, value: Any) -> str:
    return (
        f"the {name} was recorded only as the placeholder {placeholder_in(value)}; "
        f"record its content with spanloop.current_span().set_{name}(...)"
    )


async def _run(evaluator: Evaluator, subject: Subject, names: list[str]) -> Result:
    try:
        with origin("judge"):  # whatever an evaluator traces is never evaluated in its turn
            returned = await call(evaluator.function, **_copy_of(subject, names))
        score = returned if isinstance(returned, Score) else Score(returned)
        outcome, value = _outcome(score.passed), _value(score.value)
        return _result(evaluator, outcome, score.reason, score.category, score.details, value=value)
    except EvaluatorError as error:
        return _result(evaluator, "error", reason=error, details=error.details, fault=error.fault)
    except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # also sys.exit() and pytest.fail()
        return _result(evaluator, "error", reason=f"{type(error).__name__}: {_text(error)}")


def _copy_of(subject: Subject, names: list[str]) -> dict[str, Any]:
    """Copy the named values, so that no evaluator can change what the next one sees. The fixture is not copied."""
    data = {name: getattr(subject, name) for name in names if name != "fixture"}
    copied: dict[str, Any] = pickle.loads(pickle.dumps(data))  # several times as fast as copy.deepcopy
    return copied | {"fixture": subject.fixture} if "fixture" in names else copied


def _outcome(passed: Any) -> Outcome:
    if passed is None:
        return "skipped"
    if not isinstance(_unboxed(passed), bool):
        raise EvaluatorError(f"the evaluator gave {passed!r:.80}, where True, False or None belongs")
    return "pass" if passed else "fail"


def _value(value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(number := _unboxed(value), (numbers.Real, Decimal)) or not math.isfinite(number):
        raise EvaluatorError(f"the evaluator gave the value {value!r:.80}, which is not a finite number")
    return float(number)


def _result(
    evaluator: Evaluator, outcome: Outcome, reason: Any = None, category: Any = None, details: Any = None, **rest: Any
) -> Result:
    """Return a result that can be stored and sent as strict JSON, whatever the evaluator put in it."""
    details = _as_json(details or {})
    return Result(
        evaluator=evaluator.name,
        version=evaluator.version,
        guardrail=evaluator.guardrail,
        outcome=outcome,
        reason=None if reason is None else _shortened(_text(reason)),
        category=None if category is None else _text(category),
        details=details if isinstance(details, dict) else {"details": details},
        **rest,
    )


def _as_json(value: Any, inside: tuple[int, ...] = ()) -> Any:
    value = _unboxed(value)
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if id(value) in inside or len(inside) > 50:
        return "..."
    if isinstance(value, Mapping):
        return {_text(key): _as_json(part, (*inside, id(value))) for key, part in value.items()}
    if isinstance(value, (list, tuple, Set)):
        return [_as_json(part, (*inside, id(value))) for part in value]
    return _text(value)


def _unboxed(value: Any) -> Any:
    return value.tolist() if type(value).__module__ == "numpy" and hasattr(value, "tolist") else value


def _text(value: Any) -> str:
    try:
        return clean_text(str(value.value if isinstance(value, Enum) else value))
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_REASON_CHARS else text[: MAX_REASON_CHARS - 1] + "…"
