"""A rule's state in one word, with the reason for it and what to do next."""

from __future__ import annotations

from typing import Literal, NamedTuple

from spanloop_collector.services.budgets import allowance, has_budget
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.figures import latest
from spanloop_collector.store.rules.versions import DAY_NS, RuleVersion, Shard
from spanloop_evals._data import preview

State = Literal["working", "behind", "failing", "blocked", "out_of_budget", "paused"]

_BEHIND_SECONDS = 60
_ERRORS_IN_A_ROW = 3


class RuleHealth(NamedTuple):
    blocked: bool = False
    last_error: str = ""
    last_error_ns: int = 0


class RuleState(NamedTuple):
    state: State
    reason: str | None = None
    next_step: str | None = None


def rule_state(store: Store, rule: RuleVersion, health: RuleHealth, lag_seconds: float, now_ns: int) -> RuleState:
    """Return the state as it is now, whatever period a page shows."""
    if not (rule.sample or rule.on_error or rule.on_thumbs_down):
        return RuleState("paused", "It samples no new traffic.", "Turn it on, or give it a sample rate above 0.")
    if health.blocked:
        return RuleState("blocked", _sentence(health.last_error), "Mend that. It then catches up by itself.")
    if has_budget(rule) and allowance(store, rule, Shard()).is_spent:
        step = "It starts again at midnight UTC. Raise its budget to go on sooner."
        return RuleState("out_of_budget", "Today's budget is spent, so it skips what it samples.", step)
    if reason := _why_failing(store, rule, health if lag_seconds else RuleHealth(), now_ns - DAY_NS):
        return RuleState("failing", _sentence(reason), "Mend the evaluator or its model, then retry its errors.")
    if lag_seconds >= _BEHIND_SECONDS:
        reason = f"Its oldest work has waited for {lag_seconds / 60:,.0f} min."
        return RuleState(
            "behind", reason, "Lower its sample rate or raise its concurrency. On a server, see that a worker runs."
        )
    return RuleState("working")


def _why_failing(store: Store, rule: RuleVersion, retrying: RuleHealth, since_ns: int) -> str | None:
    """Return the last error, if errors are all that has come of the rule since its last verdict."""
    errors = latest(store, rule, "error", since_ns, _ERRORS_IN_A_ROW)
    if not errors and not retrying.last_error:
        return None
    verdicts = [*latest(store, rule, "pass", since_ns, 1), *latest(store, rule, "fail", since_ns, 1)]
    verdict_ns = max((each.scored_ns for each in verdicts), default=0)
    if retrying.last_error_ns > max(verdict_ns, since_ns):
        return retrying.last_error
    since = [each for each in errors if each.scored_ns > verdict_ns]
    return since[0].reason or "it gave an error" if len(since) >= (_ERRORS_IN_A_ROW if verdicts else 1) else None


def _sentence(text: str) -> str:
    return preview(text[:1].upper() + text[1:], 500).rstrip(".") + "."
