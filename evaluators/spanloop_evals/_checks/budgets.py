"""Checks of what a run used. A figure that is unknown, or only a part of the truth, never passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from spanloop_evals._checks.definition import Amount, Count, define_check, factory, fail, inner_span, skip, traces_of
from spanloop_evals._checks.tools import ToolActivity, tool_check
from spanloop_evals._evaluation import Evaluator, Score
from spanloop_evals._traces import Session, Span, Trace

# The amounts that are known, and whether there is more that is not.
_Measure = Callable[[Span | Trace], tuple[list[float | None], bool]]


def _budget(
    claim: str, what: str, limit: float, show: Callable[[float], str], measure: _Measure
) -> Callable[..., Score]:
    def check(trace: Trace | None = None, span: Span | None = None, session: Session | None = None) -> Score:
        inner = inner_span(span, trace)
        measured = [measure(inner)] if inner else [measure(each) for each in traces_of(trace, session)]
        amounts = [amount for parts, _ in measured for amount in parts]
        if all(amount is None for amount in amounts):
            return skip(f"the {what} is unknown")
        used = round(sum(amount or 0 for amount in amounts), 12)
        if used > limit:
            return fail("over_budget", f"the {what} is {show(used)}, over the limit of {show(limit)}", used)
        if any(partial for _, partial in measured):
            return skip(f"the {what} is at least {show(used)}, and unknown for some model calls")
        return Score(True, value=used)

    check.__name__ = claim
    return check


@factory
def max_tool_calls(limit: Count, *, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if at most `limit` tool calls ran, failed ones included."""

    def verdict(run: ToolActivity, _: None) -> Score:
        if (used := len(run.calls)) > limit:
            return fail("over_budget", f"tool calls: {used}, over the limit of {limit} ({run.names()})", used)
        return Score(True, value=used)

    return define_check(tool_check("max_tool_calls", verdict), name, guardrail, limit)


@factory
def max_duration(seconds: Amount, *, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if the span or the trace took at most this long. A session's time is the sum of its traces'."""
    check = _budget("max_duration", "duration", seconds, "{:g} s".format, lambda run: ([run.duration_ms / 1000], False))
    return define_check(check, name, guardrail, seconds)


@factory
def max_tokens(
    limit: Count,
    *,
    of: Literal["total", "input", "output"] = "total",
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if at most `limit` tokens were used, cached ones included."""

    def measure(run: Span | Trace) -> tuple[list[float | None], bool]:
        sides: dict[str, float | None] = {"input": run.input_tokens, "output": run.output_tokens}
        amounts = [amount for side, amount in sides.items() if of in ("total", side)]
        if isinstance(run, Span):
            return amounts, None in amounts
        return amounts, bool(run.calls_without_usage or (run.llm_calls and None in amounts))

    check = _budget("max_tokens", f"{of} token count", limit, "{:,.0f}".format, measure)
    return define_check(check, name, guardrail, limit, of)


@factory
def max_cost(usd: Amount, *, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if the model calls cost at most this many US dollars."""

    def measure(run: Span | Trace) -> tuple[list[float | None], bool]:
        return [run.cost_usd], isinstance(run, Trace) and run.calls_without_cost > 0

    return define_check(_budget("max_cost", "cost", usd, "${:g}".format, measure), name, guardrail, usd)
