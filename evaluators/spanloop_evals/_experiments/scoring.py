"""Scoring what the agent did on a case, whether a trial ran it or production did."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spanloop_evals._cases import FORMAT, Case
from spanloop_evals._evaluation import EvaluationTarget, Result, Subject, evaluate
from spanloop_evals._experiments.figures import known_sum
from spanloop_evals._experiments.runs import Trial
from spanloop_evals._experiments.scopes import ScopedEvaluator
from spanloop_evals._traces import Session, Trace, top_span

_WORST_FIRST = ("fail", "error", "pass", "skipped")


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentWork:
    """What the agent did on a case."""

    turns: Sequence[Trace]
    trace: Trace  # what evaluators get as `trace`
    # What only the caller knows of the whole run, such as the task's return value. It wins over the traces.
    known: dict[str, Any] = dataclasses.field(default_factory=dict)
    fixture: Any = None


async def score(
    evaluators: Sequence[ScopedEvaluator], case: Case, work: AgentWork, timeout_seconds: float | None
) -> list[Result]:
    """Return one result for each evaluator: the worst of those on the spans, trace or session that it judges."""
    results = []
    for scoped in evaluators:
        subjects = [_subject(target, case, work) for target in _targets(scoped, case, work)]
        each = [await evaluate(scoped.evaluator, subject, timeout_seconds=timeout_seconds) for subject in subjects]
        results.append(_worst(scoped, each))
    return results


def _targets(scoped: ScopedEvaluator, case: Case, work: AgentWork) -> list[EvaluationTarget]:
    """Return what rules of the evaluator's scopes would judge, had this been live traffic."""
    evaluator, scopes, trace, earlier = scoped.evaluator, scoped.scopes, work.trace, work.turns[:-1]
    # Only a case from production has production's tags, and one that the evaluator failed there was in its scope.
    if case.source and case.source.trace_id and all(one.evaluator != evaluator.name for one in case.source.failures):
        scopes = [scope for scope in scopes if set(scope.tags) <= set(case.tags)]
    levels = {scope.level for scope in scopes}
    judged = {span.span_id for scope in scopes for span in scope.spans_in(trace)}
    spans = [span for span in trace.spans if span.span_id in judged]
    targets = [EvaluationTarget("span", trace, earlier, span) for span in spans]
    if "session" in levels and "trace" not in evaluator.required:
        targets.append(EvaluationTarget("session", trace, earlier))
    elif "session" in levels:
        levels.add("trace")
    if "trace" in levels:
        targets.append(
            EvaluationTarget("trace", trace, earlier, top_span(trace) if "span" in evaluator.required else None)
        )
    return targets


def _subject(target: EvaluationTarget, case: Case, work: AgentWork) -> Subject:
    """Return what a live rule would see, and what the case adds to it."""
    subject = target.subject()
    added = {"expected": case.expected, "metadata": subject.metadata | case.context.metadata, "fixture": work.fixture}
    if target.level != "span":
        added |= work.known
    if not from_production(case):
        # A case that a person wrote is always a session, though it names none.
        added["session"] = Session(session_id=work.trace.session_id or work.trace.trace_id, traces=list(work.turns))
        if target.level != "span":
            added["input"] = [case.input, *case.turns][-1] if target.level == "session" else case.input
    return dataclasses.replace(subject, **added)


def from_production(case: Case) -> bool:
    return case.source is not None and case.source.trace_id is not None


def _worst(scoped: ScopedEvaluator, results: list[Result]) -> Result:
    if not results:
        name, version = scoped.evaluator.name, scoped.evaluator.version
        reason = f"there is no {scoped.description} to evaluate"
        return Result(evaluator=name, version=version, outcome="skipped", reason=reason)
    worst = min(results, key=lambda result: (_WORST_FIRST.index(result.outcome), not result.guardrail))
    # A judge's prompt repeats the trace, and would be most of the run file.
    details = {key: value for key, value in worst.details.items() if key != "prompt"}
    costs = [cost for one in results if isinstance(cost := one.details.get("cost_usd"), int | float)]
    return dataclasses.replace(worst, details=details | {"cost_usd": sum(costs)} if costs else details)


def conclude(trial: Trial) -> None:
    """Set the outcome of a trial whose task ran its course, from its results."""
    outcomes = {result.outcome for result in trial.results}
    trial.outcome = next((outcome for outcome in ("fail", "error", "pass") if outcome in outcomes), "skipped")
    if trial.outcome != "pass":
        decisive = sorted((r for r in trial.results if r.outcome == trial.outcome), key=lambda r: not r.guardrail)
        reasons = [f"{result.evaluator}: {result.reason or result.outcome}" for result in decisive]
        trial.reason = "; ".join(reasons) or "there is no evaluator"
        trial.category = next((result.category for result in decisive if result.category), None)


def conclude_crashed(trial: Trial, error: str) -> None:
    trial.outcome, trial.ending, trial.category = "fail", "crashed", "incomplete"
    trial.reason = f"the task raised {error}"


def record_usage(trial: Trial, turns: Sequence[Trace]) -> None:
    """Fill in the trial's traces, tool calls, tokens and cost."""
    trial.trace_ids = [turn.trace_id for turn in turns]
    trial.tools = [call.name for turn in turns for call in turn.tool_calls]
    trial.llm_calls = sum(turn.llm_calls for turn in turns)
    trial.input_tokens = known_sum(turn.input_tokens for turn in turns)
    trial.output_tokens = known_sum(turn.output_tokens for turn in turns)
    trial.cost_usd = known_sum(turn.cost_usd for turn in turns)


def exceeded_limits(case: Case, trace: Trace) -> list[Result]:
    """Return a result for each limit that was exceeded, or that could not be checked. Keeping to one is no score."""
    tokens = (trace.input_tokens or 0) + (trace.output_tokens or 0)
    measured = {
        "tool_calls": (len(trace.tool_calls), 0),
        "llm_calls": (trace.llm_calls, 0),
        "tokens": (tokens, trace.calls_without_usage),
        "cost_usd": (trace.cost_usd or 0, trace.calls_without_cost),
    }
    results = []
    for name, (used, unknown) in measured.items():
        if (limit := getattr(case.limits, name)) is None:
            continue
        base = Result(evaluator=f"limits.{name}", version=str(FORMAT), outcome="error", value=used)
        if used > limit:
            reason = f"{used:g} is over the limit of {limit:g}"
            results.append(dataclasses.replace(base, outcome="fail", reason=reason, category="over_budget"))
        elif unknown:
            results.append(dataclasses.replace(base, reason="it cannot be checked: a model call's figure is unknown"))
    return results
