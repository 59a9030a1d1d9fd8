"""The report of a run: its fields, and how it reads as a document."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, Field

from spanloop_evals._cases import CaseIssue
from spanloop_evals._experiments.replay.notes import describe_answers
from spanloop_evals._experiments.runs import Run, RunEvaluator
from spanloop_evals._render import Summary, SummaryTable, amount, counted, html, plain_text, with_interval
from spanloop_evals._statistics import Distribution


class Rate(BaseModel):
    """A mean over cases, with its 95% interval."""

    rate: float | None
    interval: tuple[float, float]
    cases: int


class Group(Rate):
    name: str
    trials: int
    passed_trials: int


class EvaluatorFigures(RunEvaluator, Rate):
    """One evaluator's results. Its rate is over the trials that it passed or failed."""

    outcomes: dict[str, int]
    last_error: str | None
    numbers: Distribution | None = None  # of the values that it gave, if any


class IssueCases(CaseIssue):
    """How the cases of one issue went. A case passes if all of its trials do."""

    cases: int
    passed: int


class RetryPolicy(BaseModel):
    """Try a case until it passes, at most `max_attempts` times. Means are for one case."""

    max_attempts: int
    success: Rate
    mean_attempts: float
    mean_cost_usd: float | None
    cost_per_success_usd: float | None


class WeakCase(BaseModel):
    id: str
    passed_trials: int
    trials: int
    outcome: str
    reason: str | None
    category: str | None
    trace_id: str | None


class Cost(BaseModel):
    total_usd: float | None
    per_trial_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    trials_without_cost: int  # those that called a model whose cost is unknown
    judges_usd: float | None


class Report(BaseModel):
    run: Run = Field(exclude=True, repr=False)
    run_id: str
    name: str | None
    dataset: str | None
    task: str | None
    replay: bool
    versions: dict[str, str]
    passed: bool
    problems: list[str]  # why the run does not pass
    notes: list[str]
    cases: int
    trials: int
    pass_rate: float | None
    interval: tuple[float, float]
    outcomes: dict[str, int]
    crashed: int
    timed_out: int
    evaluator_errors: int
    guardrail_failures: int
    reruns: int
    first_attempt: Rate
    pass_at_k: dict[int, Rate]
    pass_hat_k: dict[int, Rate]
    retry_policies: list[RetryPolicy]
    evaluators: list[EvaluatorFigures]
    groups: list[Group]
    categories: dict[str, int]
    worst_cases: list[WeakCase]
    latency_ms: dict[str, float] | None
    cost: Cost
    answers: dict[str, int] = Field(default_factory=dict)  # under replay, how many calls each source answered
    remedies: dict[str, int] = Field(default_factory=dict)  # how many unreplayable trials each flag would save
    issues: list[IssueCases] = Field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def __str__(self) -> str:
        return plain_text(report_document(self))

    def _repr_html_(self) -> str:
        return html(report_document(self))


def report_document(report: Report) -> Summary:
    overall = Rate(rate=report.pass_rate, interval=report.interval, cases=report.cases)
    counts = {**report.outcomes, "of the failures crashed": report.crashed, "timed out": report.timed_out}
    lines = [
        f"Pass rate {_rate(overall)}: {report.outcomes['pass']:,} of {counted(report.trials, 'trial')}, "
        f"on {counted(report.cases, 'case')}",
        "Trials: " + (", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"),
        *([f"First attempt {_rate(report.first_attempt)}"] if report.trials > report.cases else []),
        *([f"Tool calls: {describe_answers(report.answers)}"] if report.answers else []),
        *_spending(report),
        f"Run {report.run_id}: {report.task} on {report.dataset or 'cases'}{', under replay' if report.replay else ''}",
        "Versions: " + ", ".join(f"{name} {version}" for name, version in report.versions.items()),
    ]
    errors = [f"Last error of {one.name}: {one.last_error}" for one in report.evaluators if one.last_error]
    title = "Passed" if report.passed else f"Failed: {'; '.join(report.problems)}"
    return Summary(title, lines, _report_sections(report), [*errors, *report.notes])


def _spending(report: Report) -> list[str]:
    cost, lines = report.cost, []
    if report.latency_ms:
        lines.append("Latency: " + ", ".join(f"{name} {ms:,.1f} ms" for name, ms in report.latency_ms.items()))
    parts = []
    if cost.total_usd is not None:
        parts.append(f"{_usd(cost.total_usd)}, or {_usd(cost.per_trial_usd)} a trial")
    if cost.input_tokens is not None:
        parts.append(f"{cost.input_tokens:,} tokens in and {cost.output_tokens or 0:,} out")
    if cost.trials_without_cost:
        parts.append(f"unknown for {counted(cost.trials_without_cost, 'trial')}")
    if cost.judges_usd is not None:
        parts.append(f"{_usd(cost.judges_usd)} for judges")
    return [*lines, f"Cost: {'; '.join(parts)}"] if parts else lines


def _report_sections(report: Report) -> list[SummaryTable]:
    evaluators = [[_title(one), one.version, _rate(one), *map(str, one.outcomes.values())] for one in report.evaluators]
    numbers = [[one.name, *_numbers(one.numbers)] for one in report.evaluators if one.numbers]
    issues = [[one.title, share_text(one), f"{one.passed}/{one.cases}"] for one in report.issues]
    repeats = [[str(k), _rate(rate), _rate(report.pass_hat_k[k])] for k, rate in report.pass_at_k.items()]
    retries = [
        [str(p.max_attempts), _rate(p.success), f"{p.mean_attempts:.2f}", _usd(p.cost_per_success_usd)]
        for p in report.retry_policies
    ]
    several = report.trials > report.cases
    groups = [[group.name, _rate(group), f"{group.passed_trials}/{group.trials}"] for group in report.groups]
    worst = [[c.id, f"{c.passed_trials}/{c.trials}", c.outcome, c.reason or ""] for c in report.worst_cases]
    return [
        SummaryTable(["evaluator", "version", "pass rate", "pass", "fail", "skipped", "error"], evaluators),
        SummaryTable(["evaluator", "mean value", "cases", "low end", "p5", "median", "highest"], numbers),
        SummaryTable(["k", "pass@k (any of k)", "pass^k (all of k)"], repeats if several else []),
        SummaryTable(["attempts allowed", "success", "mean attempts", "cost a success"], retries if several else []),
        SummaryTable(["issue", "of production", "cases that pass"], issues),
        SummaryTable(["group", "pass rate", "passed"], groups),
        SummaryTable(["failure category", "trials"], [[name, str(count)] for name, count in report.categories.items()]),
        SummaryTable(["worst cases", "passed", "outcome", "reason"], worst),
    ]


def share_text(issue: CaseIssue) -> str:
    return "-" if issue.share is None else f"{issue.share:.1%}" if issue.share >= 0.001 else "<0.1%"


def low_end(numbers: Distribution) -> str:
    """Say how many of the values are the lowest, which a mean hides."""
    first = numbers.bins[0]
    return f"{first.share:.1%} {'are' if first.low == first.high else 'under'} {amount(first.high)}"


def _numbers(numbers: Distribution) -> list[str]:
    mean, others = with_interval(numbers.mean, numbers.interval), (numbers.p5, numbers.median, numbers.highest)
    return [mean, f"{numbers.units:,}", low_end(numbers), *map(amount, others)]


def _title(evaluator: RunEvaluator) -> str:
    return f"{evaluator.name} (guardrail)" if evaluator.guardrail else evaluator.name


def _rate(rate: Rate) -> str:
    return "-" if rate.rate is None else f"{rate.rate:.1%} ({rate.interval[0]:.1%} to {rate.interval[1]:.1%})"


def _usd(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:,.2f}" if amount >= 1 else f"${amount:.6f}"
