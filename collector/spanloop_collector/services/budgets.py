"""A rule's daily budget: the rate that makes it last the day, and what a shard may still spend."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import NamedTuple

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.figures import Spent, spent
from spanloop_collector.store.rules.targets import funnel
from spanloop_collector.store.rules.versions import (
    DAY_NS,
    HOUR_NS,
    SECOND_NS,
    RuleVersion,
    Shard,
    add_versions,
    current_rules,
    first_in_force,
)

_LEAST_CHANGE = 0.15  # every change of rate is stored for good, so small ones wait
_LEAST_EVIDENCE_NS = 60 * SECOND_NS  # a first burst is spread over this, not over its own moment
_LEAST_HORIZON_NS = 600 * SECOND_NS


class Allowance(NamedTuple):
    evaluations: float = math.inf
    usd: float = math.inf

    @property
    def is_spent(self) -> bool:
        return self.evaluations <= 0 or self.usd <= 0


def has_budget(rule: RuleVersion) -> bool:
    return rule.daily_budget is not None or rule.daily_budget_usd is not None


def spent_today(store: Store, rule: RuleVersion, now_ns: int) -> Spent:
    return spent(store, rule, now_ns - now_ns % DAY_NS)[0]


def allowance(store: Store, rule: RuleVersion, shard: Shard) -> Allowance:
    """Return what a shard may still spend today.

    The whole budget is checked as well as the shard's share, since the shard count may have changed during the day.
    """
    if not has_budget(rule):
        return Allowance()
    now_ns = time.time_ns()
    whole, own = spent(store, rule, now_ns - now_ns % DAY_NS, shard)
    evaluations = usd = math.inf
    if (budget := rule.daily_budget) is not None:
        share = budget * (shard.number + 1) // shard.of - budget * shard.number // shard.of
        evaluations = min(share - own.evaluations, budget - whole.evaluations)
    if (dollars := rule.daily_budget_usd) is not None:
        usd = min(dollars / shard.of - own.usd, dollars - whole.usd)
    return Allowance(evaluations, usd)


def affordable_rate(
    rule: RuleVersion, used: Spent, usd_each: float | None, waiting: int, matched_per_ns: float, now_ns: int
) -> float:
    """Return the rate at which the present traffic would use up the budget at midnight UTC."""
    left = math.inf if rule.daily_budget is None else rule.daily_budget - used.evaluations
    if rule.daily_budget_usd is not None and usd_each:
        left = min(left, (rule.daily_budget_usd - used.usd) / usd_each)
    if left <= 0:
        return 0.0
    expected = matched_per_ns * max(DAY_NS - now_ns % DAY_NS, _LEAST_HORIZON_NS)
    return min(rule.sample, max(left - waiting, 0) / expected) if expected else rule.sample


def adjust_rate(store: Store, rule: RuleVersion, now_ns: int) -> None:
    """Store the rate that the budget can afford. Shard 0 does this for all, so one rate is in force at any time."""
    since_ns = max(now_ns - HOUR_NS, first_in_force(store, rule))
    counts = funnel(store, rule, since_ns)
    lately, _ = spent(store, rule, now_ns - DAY_NS)
    usd_each = lately.usd / lately.evaluations if lately.evaluations else None
    traffic = counts.matched / max(now_ns - since_ns, _LEAST_EVIDENCE_NS)
    rate = affordable_rate(rule, spent_today(store, rule, now_ns), usd_each, counts.waiting, traffic, now_ns)
    rate = min(float(f"{rate:.2g}"), rule.sample) if rate < rule.sample else rate
    worth_storing = abs(rate - rule.rate) > _LEAST_CHANGE * rule.rate or rate == rule.sample != rule.rate
    if worth_storing and rule in current_rules(store, rule.project):  # no reload has come between
        add_versions(store, [replace(rule, rate=rate, since_ns=max(time.time_ns(), rule.since_ns + 1))])
