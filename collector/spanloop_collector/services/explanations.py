"""Why each rule did or did not score a trace."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any, Literal

from pydantic import BaseModel

from spanloop_collector.services.rule_status import rule_health
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import OUTCOMES, TargetState, target_states
from spanloop_collector.store.rules.versions import SECOND_NS, Progress, RuleVersion, current_rules, progress
from spanloop_collector.store.traces.scores import StoredScore, scores_of_traces
from spanloop_evals._evaluation import Level
from spanloop_evals._traces import Trace

State = Literal["scored", "settling", "waiting", "blocked", "unsampled", "unmatched", "inactive", "excluded"]


class Explanation(BaseModel):
    rule: str
    level: Level
    state: State
    why: str
    scores: list[Any]


def explain_trace(store: Store, project: str, trace: Trace) -> list[Explanation]:
    marks = progress(store, project)
    return [_explanation(store, rule, trace, marks) for rule in current_rules(store, project)]


def _explanation(store: Store, rule: RuleVersion, trace: Trace, marks: list[Progress]) -> Explanation:
    subject = trace.session_id if rule.level == "session" else trace.trace_id
    targets = target_states(store, rule, subject) if subject and not trace.origin else []
    holder = next((each.scored_trace_id for each in targets if each.outcome), None)
    found = scores_of_traces(store, rule.project, [holder]).get(holder, []) if holder else []
    scores = [score for score in found if score.rule == rule.rule and not score.is_outside]
    state: State
    if trace.origin:
        state, why = "excluded", f"Its origin is {trace.origin!r}, and only production traffic is evaluated."
    elif not targets:
        state, why = "unmatched", "The rule scores sessions, and this trace is not in one."
    elif waiting := [each for each in targets if each.state == "waiting"]:
        state, why = _waiting(rule, waiting[0], marks)
    elif scores and any(each.state in OUTCOMES for each in targets):
        state, why = "scored", _scored(rule, scores, targets[0])
    else:
        state, why = _passed_over(rule, targets)
    return Explanation(rule=rule.rule, level=rule.level, state=state, why=why, scores=scores)


def _scored(rule: RuleVersion, scores: list[StoredScore], target: TargetState) -> str:
    first = scores[0]
    selected = _selected(first.selected_by, target.draw, first.probability)
    if rule.level != "span":
        return f"{selected} Result: {first.outcome}" + (f" ({first.reason})." if first.reason else ".")
    counts: Counter[str | None] = Counter(score.outcome for score in scores)
    return (
        f"{selected} Results of its spans: {', '.join(f'{counts[each]} {each}' for each in OUTCOMES if counts[each])}."
    )


def _selected(by: str | None, draw: float, probability: float | None) -> str:
    outside = {"error": "Taken because a span failed.", "feedback": "Taken for a thumbs-down."}
    return outside.get(by or "") or f"Sampled: it draws {draw:.4f}, under the rate {probability:g}."


def _waiting(rule: RuleVersion, target: TargetState, marks: list[Progress]) -> tuple[State, str]:
    selected = _selected(target.selected_by, target.draw, target.probability)
    if target.outcome:
        selected += " Spans have arrived since its last score."
    seconds = (target.settles_ns - time.time_ns()) / SECOND_NS
    if seconds > 0:
        cause = "" if target.rooted else " Its root has not arrived, so it waits longer."
        return "settling", f"{selected}{cause} It settles in {seconds:.0f} s, unless another span arrives."
    if (health := rule_health(rule, marks)).blocked:
        return "blocked", f"{selected} The rule is blocked, and will catch up: {health.last_error}"
    unheard = "" if any(each.rule == rule.rule for each in marks) else " No worker has reported on this rule yet."
    return "waiting", f"{selected} It settled {-seconds:.0f} s ago, and is due.{unheard}"


def _passed_over(rule: RuleVersion, targets: list[TargetState]) -> tuple[State, str]:
    target = min(targets, key=lambda each: len(each.wanted))
    if target.history:
        return "inactive", "It is history: it was imported, or arrived days after it ended. A backfill can score it."
    if not target.in_force:
        return "inactive", "The rule was not in force when it was first received. A backfill can score it."
    if target.wanted:
        wanted = " and ".join(f"{key} = {value!r}" for key, value in target.wanted.items())
        if rule.level == "span":
            return "unmatched", f"No span matches the rule; the nearest lacks {wanted}."
        has = ", ".join(repr(value) for values in target.found.values() for value in dict.fromkeys(values) if value)
        return "unmatched", f"The rule wants {wanted}, and this {rule.level} has {has or 'none'}."
    lowered = f", to which the daily budget had lowered {target.sample:g}" if target.rate < target.sample else ""
    return "unsampled", f"Not sampled: it draws {target.draw:.4f}, not under the rate {target.rate:g}{lowered}."
