"""What each rule has done with the traffic. It is read from the store alone, so any process gives the same account."""

from __future__ import annotations

import time

from pydantic import BaseModel, Field

from spanloop_collector.services import review
from spanloop_collector.services.budgets import has_budget, spent_today
from spanloop_collector.services.pass_rates import tallies
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.rules import figures as rule_figures
from spanloop_collector.store.rules.targets import CONDITIONS, OUTCOMES, funnel
from spanloop_collector.store.rules.versions import DAY_NS, SECOND_NS, RuleVersion, current_rules, progress, watermark
from spanloop_collector.store.traces.filters import END_OF_TIME_NS
from spanloop_evals._evaluation import Level
from spanloop_evals._statistics import Correction, Estimate, pass_rate

DEFAULT_RANGE_NS = DAY_NS


class Funnel(BaseModel):
    """Spans, traces or sessions, as the rule's level has it. `sampled` is the sum of the counts that follow it."""

    model_config = {"serialize_by_alias": True}

    matched: int
    sampled: int
    waiting: int
    passed: int = Field(alias="pass")
    fail: int
    skipped: int
    error: int


class Budget(BaseModel):
    """For the present UTC day."""

    daily_budget: int | None
    daily_budget_usd: float | None
    evaluations: int
    cost_usd: float


class RuleStatus(BaseModel):
    name: str
    level: Level
    evaluator: str
    version: str
    guardrail: bool
    where: dict[str, str]
    dataset: str | None
    sample: float
    rate: float = Field(description="The sample rate in force, which a budget may have lowered")
    funnel: Funnel
    lag_seconds: float = Field(description="How long the oldest settled target has waited for its score")
    blocked: bool
    last_error: str | None
    last_error_ns: int | None
    budget: Budget | None
    pass_rate: Estimate = Field(description="Of this version, from hash-selected scores weighted by their probability")
    corrected: Correction = Field(description="The same, corrected for the errors that a calibration found")


def rule_statuses(
    store: Store, project: str, since_ns: int | None = None, until_ns: int = END_OF_TIME_NS, name: str | None = None
) -> list[RuleStatus]:
    """Over what was first received in the range, which is the last day unless given."""
    if since_ns is None:
        since_ns = min(time.time_ns(), until_ns) - DEFAULT_RANGE_NS
    marks = progress(store, project)
    rules = [rule for rule in current_rules(store, project) if name in (None, rule.rule)]
    return [_status(store, rule, marks, max(since_ns, 0), until_ns) for rule in rules]


def overdue(store: Store, rule: RuleVersion, marks: list[Row]) -> list[tuple[int, str]]:
    """When the targets that have waited longest settled, and their traces. All before the watermark is done."""
    oldest: list[tuple[int, str]] = funnel(store, rule, watermark(marks, rule.rule))["oldest"]
    return oldest


def trouble(rule: RuleVersion, marks: list[Row]) -> tuple[bool, Row | None]:
    """Whether any shard is blocked, and the report with the latest error. Former shard counts do not count."""
    reports = [row for row in marks if row["rule"] == rule.rule and not row["job"]]
    running = [row for row in reports if row["shards"] == reports[0]["shards"]]
    failed = (row for row in running if row["last_error"])
    worst = max(failed, key=lambda row: (row["blocked"], row["last_error_ns"]), default=None)
    return any(row["blocked"] for row in running), worst


def _status(store: Store, rule: RuleVersion, marks: list[Row], since_ns: int, until_ns: int) -> RuleStatus:
    now_ns = time.time_ns()
    counts = funnel(store, rule, since_ns, until_ns)
    sampled = sum(counts[state] for state in ("waiting", *OUTCOMES))
    covers_the_backlog = until_ns >= now_ns and watermark(marks, rule.rule) >= since_ns
    oldest = counts["oldest"] if covers_the_backlog else overdue(store, rule, marks)

    blocked, report = trouble(rule, marks)
    errors = [(report["last_error_ns"], report["last_error"])] if report else []
    if counts["error"] and not blocked:
        errors += [(each.scored_ns, each.reason) for each in rule_figures.latest(store, rule, "error", since_ns, 1)]
    last_error_ns, last_error = max(errors, default=(None, None))

    estimate = pass_rate(tallies(store, rule, since_ns, until_ns) if counts["pass"] + counts["fail"] else [])
    return RuleStatus(
        name=rule.rule,
        level=rule.level,
        evaluator=rule.evaluator,
        version=rule.version,
        guardrail=rule.guardrail,
        where={key: value for key in CONDITIONS if (value := getattr(rule, f"where_{key}"))},
        dataset=rule.dataset or None,
        sample=rule.sample,
        rate=rule.rate,
        funnel=Funnel.model_validate({**counts, "sampled": sampled, "matched": sampled + counts["unsampled"]}),
        lag_seconds=max(now_ns - oldest[0][0], 0) / SECOND_NS if oldest else 0,
        blocked=blocked,
        last_error=last_error,
        last_error_ns=last_error_ns,
        budget=_budget(store, rule, now_ns) if has_budget(rule) else None,
        pass_rate=estimate,
        corrected=review.corrected(store, rule.project, rule.rule, rule.evaluator, rule.version, estimate),
    )


def _budget(store: Store, rule: RuleVersion, now_ns: int) -> Budget:
    evaluations, usd = spent_today(store, rule, now_ns)
    return Budget(
        daily_budget=rule.daily_budget, daily_budget_usd=rule.daily_budget_usd, evaluations=evaluations, cost_usd=usd
    )
