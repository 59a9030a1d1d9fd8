"""The figures of a run. Every planned trial is in every denominator, however it ended."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from spanloop_evals._cases import CaseIssue
from spanloop_evals._experiments.replay.notes import count_answers, count_remedies, replay_notes
from spanloop_evals._experiments.reports import (
    Cost,
    EvaluatorFigures,
    Group,
    IssueCases,
    Rate,
    Report,
    RetryPolicy,
    WeakCase,
)
from spanloop_evals._experiments.runs import Run, RunEvaluator, Trial
from spanloop_evals._render import counted, some_of
from spanloop_evals._statistics import distribution_of, mean_interval, pass_at_k, pass_hat_k

_MOST_ATTEMPTS = 10  # the k shown run to this, and then jump to the number of trials
_WORST_CASES = 10

Slots = list[Trial | None]


def build_report(run: Run) -> Report:
    by_case = run.by_case()
    size = run.trials_per_case
    trials = [trial for slots in by_case.values() for trial in slots if trial]
    passes = {id: count_passes(slots) for id, slots in by_case.items()}
    outcomes = dict.fromkeys(("pass", "fail", "skipped", "error", "unreplayable"), 0)
    outcomes |= Counter(trial.outcome for trial in trials)
    outcomes["missing"] = len(by_case) * size - len(trials)
    errors = sum(result.outcome == "error" for trial in trials for result in trial.results)
    guardrail_failures = sum(bool(failed_guardrails(trial)) for trial in trials if trial.outcome == "fail")
    problems = _problems(run, trials, outcomes, errors, guardrail_failures)
    overall = _rate(count / size for count in passes.values())
    ks = sorted({*range(1, min(size, _MOST_ATTEMPTS) + 1), size})
    at_k = {k: _rate(pass_at_k(size, count, k) or 0.0 for count in passes.values()) for k in ks}
    categories = Counter(
        trial.category or "uncategorized" for trial in trials if trial.outcome in ("fail", "unreplayable")
    )
    return Report(
        run=run,
        **run.model_dump(include={"run_id", "name", "dataset", "task", "replay"}),
        versions=run.all_versions(),
        passed=not problems,
        problems=problems,
        notes=_notes(run, trials),
        cases=len(by_case),
        trials=len(by_case) * size,
        pass_rate=outcomes["pass"] / (len(by_case) * size) if by_case else None,
        interval=overall.interval,
        outcomes=outcomes,
        crashed=sum(trial.ending == "crashed" and trial.outcome == "fail" for trial in trials),
        timed_out=sum(trial.ending == "timed_out" and trial.outcome == "fail" for trial in trials),
        evaluator_errors=errors,
        guardrail_failures=guardrail_failures,
        reruns=len(run.trials) - len(trials),
        first_attempt=_rate(count_passes(slots[:1]) for slots in by_case.values()),
        pass_at_k=at_k,
        pass_hat_k={k: _rate(pass_hat_k(size, count, k) or 0.0 for count in passes.values()) for k in ks},
        retry_policies=[_retry_policy(by_case.values(), k, at_k[k]) for k in ks if by_case and k <= _MOST_ATTEMPTS],
        evaluators=[_evaluator_figures(evaluator, trials) for evaluator in run.evaluators],
        groups=_groups(run, passes),
        categories=dict(categories.most_common()),
        worst_cases=_worst_cases(by_case, passes),
        latency_ms=_percentiles([trial.duration_ms for trial in trials if trial.duration_ms is not None]),
        cost=_cost(trials),
        answers=count_answers(trials),
        remedies=count_remedies(trials),
        issues=[
            IssueCases(**dict(issue), cases=len(ids), passed=sum(passes[id] == size for id in ids))
            for issue, ids in cases_by_issue(run)
        ],
    )


def cases_by_issue(run: Run) -> list[tuple[CaseIssue, list[str]]]:
    """Return each issue with the ids of its cases, the commonest in production first."""
    found: dict[str, tuple[CaseIssue, list[str]]] = {}
    for case in run.cases:
        for issue in case.issues:
            found.setdefault(issue.id, (issue, []))[1].append(case.id)
    return sorted(found.values(), key=lambda each: (-(each[0].share or 0), -len(each[1]), each[0].id))


def count_passes(slots: Iterable[Trial | None]) -> int:
    return sum(trial is not None and trial.outcome == "pass" for trial in slots)


def failed_guardrails(trial: Trial) -> list[str]:
    return [result.evaluator for result in trial.results if result.guardrail and result.outcome == "fail"]


def _rate(values: Iterable[float]) -> Rate:
    each = list(values)
    return Rate(rate=fmean(each) if each else None, interval=mean_interval(Counter(each)), cases=len(each))


def _problems(run: Run, trials: list[Trial], outcomes: dict[str, int], errors: int, guardrails: int) -> list[str]:
    """Return the reasons why the run does not pass."""
    total, problems = sum(outcomes.values()), []
    if not outcomes["pass"] + outcomes["fail"]:
        problems.append("nothing was scored" if total else "there are no cases")
    elif run.min_pass_rate is None and outcomes["skipped"] > total / 2:
        problems.append(f"{outcomes['skipped']:,} of {counted(total, 'trial')} were skipped, so most were not scored")
    if guardrails:
        problems.append(f"{counted(guardrails, 'trial')} failed a guardrail")
    if errors:
        problems.append(counted(errors, "evaluator error"))
    if faults := sum(trial.ending == "infrastructure" for trial in trials):
        problems.append(f"{counted(faults, 'trial')} met an infrastructure fault")
    if outcomes["missing"]:
        problems.append(f"{counted(outcomes['missing'], 'trial')} did not run")
    if run.min_pass_rate is not None:
        if total and outcomes["pass"] / total < run.min_pass_rate:
            problems.append(f"the pass rate is under {run.min_pass_rate:.1%}")
        return problems
    if outcomes["fail"]:
        problems.append(f"{counted(outcomes['fail'], 'trial')} failed")
    if outcomes["unreplayable"]:
        problems.append(f"{counted(outcomes['unreplayable'], 'trial')} could not be replayed")
    return problems


def _notes(run: Run, trials: list[Trial]) -> list[str]:
    notes = [f"{one.name} judged each {one.scope}." for one in run.evaluators if one.scope]
    if skipped := [trial.case_id for trial in trials if trial.outcome == "skipped"]:
        ids = some_of(list(dict.fromkeys(skipped)))
        notes.append(f"Every evaluator skipped {counted(len(skipped), 'trial')}, and a skip is not a pass: {ids}.")
    if inexact := [case.id for case in run.cases if not case.replayable]:
        notes.append(f"{counted(len(inexact), 'case')} ran on a cut or redacted recording: {some_of(inexact)}.")
    notes += replay_notes(run, trials)
    if len(run.trials) > len(trials):
        notes.append(f"{counted(len(run.trials) - len(trials), 'rerun')} after faults: not the agent's attempts.")
    return notes


def _retry_policy(cases: Iterable[Slots], max_attempts: int, success: Rate) -> RetryPolicy:
    """Work out what retrying would achieve and cost.

    It averages over every order of a case's trials, so that it is unbiased as pass@k is.
    """
    attempts, costs, known, priced = [], [], True, False
    for slots in cases:
        spent = {True: 0.0, False: 0.0}
        for trial in slots:
            known = known and trial is not None and (trial.cost_usd is not None or not trial.llm_calls)
            if trial and trial.cost_usd is not None:
                spent[trial.outcome == "pass"] += trial.cost_usd
                priced = True
        size, failed = len(slots), len(slots) - count_passes(slots)
        reached, tried, cost = 1.0, 0.0, 0.0  # `reached` is the chance that the attempts before this one all failed
        for before in range(min(max_attempts, failed + 1)):
            tried += reached
            cost += reached * (spent[True] + spent[False] * (failed - before) / (failed or 1)) / (size - before)
            reached *= (failed - before) / (size - before)
        attempts.append(tried)
        costs.append(cost)
    mean_cost = fmean(costs) if known and priced else None
    return RetryPolicy(
        max_attempts=max_attempts,
        success=success,
        mean_attempts=fmean(attempts),
        mean_cost_usd=mean_cost,
        cost_per_success_usd=mean_cost / success.rate if mean_cost is not None and success.rate else None,
    )


def _evaluator_figures(evaluator: RunEvaluator, trials: list[Trial]) -> EvaluatorFigures:
    outcomes = dict.fromkeys(("pass", "fail", "skipped", "error"), 0)
    verdicts: defaultdict[str, list[bool]] = defaultdict(list)
    last_error = None
    for trial in trials:
        for result in trial.results:
            if result.evaluator == evaluator.name and trial.outcome != "unreplayable":
                outcomes[result.outcome] += 1
                if result.outcome in ("pass", "fail"):
                    verdicts[trial.case_id].append(result.outcome == "pass")
                last_error = result.reason if result.outcome == "error" else last_error
    rate = _rate(fmean(passed) for passed in verdicts.values())
    numbers = distribution_of(values_by_case(evaluator.name, trials).values())
    return EvaluatorFigures(**dict(evaluator), **dict(rate), outcomes=outcomes, last_error=last_error, numbers=numbers)


def values_by_case(evaluator: str, trials: Iterable[Trial]) -> dict[str, list[float]]:
    """Return the numbers that an evaluator gave to each case's trials."""
    values = defaultdict(list)
    for trial in (trial for trial in trials if trial.outcome != "unreplayable"):
        for result in trial.results:
            if result.evaluator == evaluator and result.value is not None and math.isfinite(result.value):
                values[trial.case_id].append(result.value)
    return values


def _groups(run: Run, passes: dict[str, int]) -> list[Group]:
    members = defaultdict(list)
    for case in run.cases:
        for name in case.groups:
            members[name].append(passes[case.id])
    size = run.trials_per_case
    return [
        Group(name=name, trials=len(counts) * size, passed_trials=sum(counts), **dict(_rate(n / size for n in counts)))
        for name, counts in sorted(members.items())
    ]


def explaining_trial(slots: Slots) -> Trial | None:
    """Return the trial that best explains why a case did not pass: the agent's own failure, if there is one."""
    not_passed = [trial for trial in slots if trial and trial.outcome != "pass"]
    return min(not_passed, key=lambda trial: (trial.outcome != "fail", trial.outcome == "skipped"), default=None)


def _worst_cases(by_case: dict[str, Slots], passes: dict[str, int]) -> list[WeakCase]:
    not_passed = [trial for slots in by_case.values() if (trial := explaining_trial(slots))]
    not_passed.sort(key=lambda t: (t.outcome == "skipped", not failed_guardrails(t), passes[t.case_id], t.case_id))
    return [
        WeakCase(
            id=trial.case_id,
            passed_trials=passes[trial.case_id],
            trials=len(by_case[trial.case_id]),
            outcome=trial.outcome,
            reason=trial.reason,
            category=trial.category,
            trace_id=trial.trace_ids[-1] if trial.trace_ids else None,
        )
        for trial in not_passed[:_WORST_CASES]
    ]


def _percentiles(values: list[float]) -> dict[str, float] | None:
    ordered = sorted(values)
    ranks = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
    return {name: ordered[math.ceil(len(ordered) * rank / 100) - 1] for name, rank in ranks.items()} if values else None


def known_sum(values: Iterable[Any]) -> Any:
    """Return the sum of the known values, or None, not zero, where none is known."""
    known = [value for value in values if isinstance(value, int | float)]
    return sum(known) if known else None


def _cost(trials: list[Trial]) -> Cost:
    total = known_sum(trial.cost_usd for trial in trials)
    unknown = sum(trial.cost_usd is None and trial.llm_calls > 0 for trial in trials)
    return Cost(
        total_usd=total,
        per_trial_usd=None if total is None else total / (len(trials) - unknown),
        input_tokens=known_sum(trial.input_tokens for trial in trials),
        output_tokens=known_sum(trial.output_tokens for trial in trials),
        trials_without_cost=unknown,
        judges_usd=known_sum(result.details.get("cost_usd") for trial in trials for result in trial.results),
    )
