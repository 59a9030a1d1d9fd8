"""What each rule has done with the traffic. It is read from the store alone, so any process gives the same account."""

from __future__ import annotations

import time
from collections.abc import Mapping

from pydantic import BaseModel, Field

from spanloop_collector.services import review
from spanloop_collector.services.budgets import has_budget, spent_today
from spanloop_collector.services.errors import NotFound
from spanloop_collector.services.pass_rates import rule_numbers, tallies
from spanloop_collector.services.rule_states import RuleHealth, State, rule_state
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules import figures as rule_figures
from spanloop_collector.store.rules.targets import funnel
from spanloop_collector.store.rules.versions import (
    DAY_NS,
    SECOND_NS,
    Progress,
    RuleVersion,
    current_rules,
    progress,
    watermark,
)
from spanloop_collector.store.traces.times import END_OF_TIME_NS
from spanloop_evals._evaluation import Level
from spanloop_evals._statistics import Correction, Distribution, Estimate, is_weighted, pass_rate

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
    where: dict[str, str | list[str]] = Field(description="A key that must have several values, as tag may, has a list")
    dataset: str | None
    sample: float
    rate: float = Field(description="The sample rate in force, which a budget may have lowered")
    funnel: Funnel
    lag_seconds: float = Field(description="How long the oldest settled target has waited for its score")
    state: State = Field(description="At present, whatever the range")
    state_reason: str | None
    next_step: str | None
    blocked: bool
    last_error: str | None
    last_error_ns: int | None
    budget: Budget | None
    pass_rate: Estimate = Field(description="Of this version, from hash-selected scores weighted by their probability")
    weighted: bool = Field(description="The sample rate changed within the range, so the scores count unequally")
    corrected: Correction = Field(description="The same, corrected for the errors that a calibration found")
    numbers: Distribution | None = Field(description="The evaluator's values, if it gives any, weighted likewise")


def rule_statuses(
    store: Store,
    project: str,
    since_ns: int | None = None,
    until_ns: int = END_OF_TIME_NS,
    name: str | None = None,
    problems: Mapping[str, str] | None = None,
) -> list[RuleStatus]:
    """Return each rule's status over what was first received in a range, by default the last day.

    `problems` says, by name, why a rule cannot even be loaded.
    """
    if since_ns is None:
        since_ns = min(time.time_ns(), until_ns) - DEFAULT_RANGE_NS
    marks = progress(store, project)
    rules = [rule for rule in current_rules(store, project) if name in (None, rule.rule)]
    return [_status(store, rule, marks, max(since_ns, 0), until_ns, (problems or {}).get(rule.rule)) for rule in rules]


def rule_in_force(store: Store, project: str, name: str) -> RuleVersion:
    """Return the rule of that name, or raise NotFound with the names of the others."""
    rules = {rule.rule: rule for rule in current_rules(store, project)}
    if name not in rules:
        raise NotFound(f"there is no rule {name!r}; in force are: {', '.join(rules) or 'none'}")
    return rules[name]


def overdue(store: Store, rule: RuleVersion, marks: list[Progress]) -> list[tuple[int, str]]:
    """Return when the targets that have waited longest settled, and their trace ids."""
    return funnel(store, rule, since_ns=watermark(marks, rule.rule)).oldest


def rule_health(rule: RuleVersion, marks: list[Progress]) -> RuleHealth:
    """Return whether any shard of the present shard count is blocked, with its error or else the latest."""
    reports = [each for each in marks if each.rule == rule.rule and not each.job]
    running = [each for each in reports if each.shards == reports[0].shards]
    states = (RuleHealth(each.blocked, each.last_error, each.last_error_ns) for each in running)
    return max(states, key=lambda each: (each.blocked, each.last_error_ns), default=RuleHealth())


def _status(
    store: Store, rule: RuleVersion, marks: list[Progress], since_ns: int, until_ns: int, problem: str | None
) -> RuleStatus:
    now_ns = time.time_ns()
    counts = funnel(store, rule, since_ns, until_ns)
    covers_the_backlog = until_ns >= now_ns and watermark(marks, rule.rule) >= since_ns
    oldest = counts.oldest if covers_the_backlog else overdue(store, rule, marks)

    health, outcomes = RuleHealth(True, problem, now_ns) if problem else rule_health(rule, marks), counts.outcomes
    errors: list[tuple[int, str | None]] = [(health.last_error_ns, health.last_error)] if health.last_error else []
    if outcomes["error"] and not health.blocked:
        errors += [(each.scored_ns, each.reason) for each in rule_figures.latest(store, rule, "error", since_ns, 1)]
    last_error_ns, last_error = max(errors, default=(None, None))

    verdicts = tallies(store, rule, since_ns, until_ns) if outcomes["pass"] + outcomes["fail"] else []
    estimate, lag_seconds = pass_rate(verdicts), max(now_ns - oldest[0][0], 0) / SECOND_NS if oldest else 0
    state = rule_state(store, rule, health, lag_seconds, now_ns)
    return RuleStatus(
        name=rule.rule,
        level=rule.level,
        evaluator=rule.evaluator,
        version=rule.version,
        guardrail=rule.guardrail,
        where=_where(rule),
        dataset=rule.dataset or None,
        sample=rule.sample,
        rate=rule.rate,
        funnel=Funnel(matched=counts.matched, sampled=counts.sampled, waiting=counts.waiting, **outcomes),
        lag_seconds=lag_seconds,
        state=state.state,
        state_reason=state.reason,
        next_step=state.next_step,
        weighted=is_weighted(verdicts),
        blocked=health.blocked,
        last_error=last_error,
        last_error_ns=last_error_ns,
        budget=_budget(store, rule, now_ns) if has_budget(rule) else None,
        pass_rate=estimate,
        corrected=review.corrected(store, rule.project, rule.rule, rule.evaluator, rule.version, estimate),
        numbers=rule_numbers(store, rule, since_ns, until_ns) if estimate.n else None,
    )


def _where(rule: RuleVersion) -> dict[str, str | list[str]]:
    values = {key: [value for name, value in rule.conditions if name == key] for key, _ in rule.conditions}
    return {key: each[0] if len(each) == 1 else each for key, each in values.items()}


def _budget(store: Store, rule: RuleVersion, now_ns: int) -> Budget:
    evaluations, usd = spent_today(store, rule, now_ns)
    return Budget(
        daily_budget=rule.daily_budget, daily_budget_usd=rule.daily_budget_usd, evaluations=evaluations, cost_usd=usd
    )
