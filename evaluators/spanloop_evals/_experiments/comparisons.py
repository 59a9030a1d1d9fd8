"""The gate's comparison of two runs: its fields, and how it reads as a document."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, Field

from spanloop_evals._cases import CaseIssue
from spanloop_evals._experiments.reports import low_end, share_text
from spanloop_evals._render import Summary, SummaryTable, amount, html, plain_text, with_interval
from spanloop_evals._statistics import Distribution

Verdict = Literal["blocked", "regressed", "inconclusive", "improved", "no_regression"]
Status = Literal["fixed", "broken", "unchanged", "undecided"]


class Difference(BaseModel):
    """New less base, over the paired cases. Rates count every trial; `undecided` cases may have moved either way."""

    name: str
    cases: int
    base_pass_rate: float | None
    new_pass_rate: float | None
    difference: float | None
    interval: tuple[float, float]
    fixed: int
    broken: int
    unchanged: int
    undecided: int
    p_drop: float  # with every undecided trial read in the new run's favour
    p_gain: float  # and read against it
    regressed: bool


class CaseChange(BaseModel):
    id: str
    status: Status
    base_passed: int
    new_passed: int
    trials: int
    reason: str | None


class NumberChange(BaseModel):
    """The values that one evaluator gave to the cases that have some in both runs. They do not decide the verdict."""

    evaluator: str
    base: Distribution
    new: Distribution
    difference: float
    interval: tuple[float, float] | None


class IssueChange(CaseIssue):
    """An issue's paired cases. It is fixed if some did not pass before, and every trial of all of them passes now."""

    status: Literal["fixed", "partly fixed", "not fixed", "worse", "not reproduced"]
    cases: int
    base_passed: int
    new_passed: int


class Mismatches(BaseModel):
    """What was left out of the comparison, or makes it unsound."""

    only_in_base: list[str]
    only_in_new: list[str]
    changed_cases: list[str]
    unscored_cases: list[str]  # every evaluator skipped them in both runs
    evaluators: dict[str, tuple[str | None, str | None]]  # the version in each run


class Comparison(BaseModel):
    verdict: Verdict
    reason: str
    comparable: bool  # false where the runs say nothing of each other
    base_run_id: str
    new_run_id: str
    margin: float
    overall: Difference
    groups: list[Difference]
    cases_needed: int | None
    guardrail_failures: dict[str, list[str]]  # the ids of the cases, by guardrail
    mismatches: Mismatches
    changed_versions: dict[str, tuple[str | None, str | None]]
    notes: list[str]
    cases: list[CaseChange]
    numbers: list[NumberChange] = Field(default_factory=list)
    issues: list[IssueChange] = Field(default_factory=list)

    def exit_code(self, *, require_improved: bool = False, allow_inconclusive: bool = False) -> int:
        if self.verdict == "inconclusive":
            return 0 if allow_inconclusive and self.comparable and not require_improved else 3
        return 0 if self.verdict == "improved" or (self.verdict == "no_regression" and not require_improved) else 1

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def __str__(self) -> str:
        return plain_text(comparison_document(self))

    def _repr_html_(self) -> str:
        return html(comparison_document(self))


def comparison_document(comparison: Comparison) -> Summary:
    parts = [comparison.overall, *sorted(comparison.groups, key=lambda group: not group.regressed)]
    order = {"broken": 0, "undecided": 1, "fixed": 2}
    moved = sorted((case for case in comparison.cases if case.status in order), key=lambda case: order[case.status])
    cases = [
        [c.id, c.status, f"{c.base_passed}/{c.trials}", f"{c.new_passed}/{c.trials}", c.reason or ""] for c in moved
    ]
    overall = comparison.overall
    counts = f"{overall.fixed} fixed, {overall.broken} broken, {overall.unchanged} unchanged"
    if overall.undecided:
        counts += f", {overall.undecided} undecided"
    versions = [[name, old or "-", new or "-"] for name, (old, new) in comparison.changed_versions.items()]
    issues = [
        [one.title, share_text(one), one.status, f"{one.base_passed}/{one.cases}", f"{one.new_passed}/{one.cases}"]
        for one in comparison.issues
    ]
    guardrails = [[name, id] for name, ids in comparison.guardrail_failures.items() for id in ids]
    return Summary(
        f"Verdict: {comparison.verdict}",
        [comparison.reason, f"Cases: {counts}", *fixed_issues(comparison)],
        [
            SummaryTable(
                ["group", "cases", "base", "new", "change in points", "fixed", "broken"], list(map(_change, parts))
            ),
            SummaryTable(
                ["evaluator", "cases", "base mean", "new mean", "change", "base low end", "new low end"],
                list(map(_number_change, comparison.numbers)),
            ),
            SummaryTable(["issue", "of production", "status", "base", "new"], issues),
            SummaryTable(["failed guardrail", "case"], guardrails),
            SummaryTable(["case", "status", "base", "new", "reason"], cases),
            SummaryTable(["version", "base", "new"], versions),
        ],
        comparison.notes,
    )


def fixed_issues(comparison: Comparison) -> list[str]:
    """Say in a line how many issues were fixed, if the cases show any. Their shares can overlap."""
    fixed = [one for one in comparison.issues if one.status == "fixed"]
    line = f"Issues: {len(fixed)} of {len(comparison.issues)} fixed in all of their cases"
    if fixed and all(one.share is not None for one in fixed):
        share = min(sum(one.share or 0 for one in fixed), 1)
        line += f", which {'were up to' if len(fixed) > 1 else 'was'} {share:.1%} of production"
    return [line] if comparison.issues else []


def _change(part: Difference) -> list[str]:
    low, high = part.interval
    change = "-" if part.difference is None else f"{part.difference * 100:+.1f} ({low * 100:+.1f} to {high * 100:+.1f})"
    rates = ["-" if rate is None else f"{rate:.1%}" for rate in (part.base_pass_rate, part.new_pass_rate)]
    name = f"{part.name} (regressed)" if part.regressed else part.name
    return [name, str(part.cases), *rates, change, str(part.fixed), str(part.broken)]


def _number_change(one: NumberChange) -> list[str]:
    means = amount(one.base.mean), amount(one.new.mean), with_interval(one.difference, one.interval, "+")
    return [one.evaluator, str(one.new.units), *means, low_end(one.base), low_end(one.new)]
