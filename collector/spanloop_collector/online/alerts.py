"""Incidents: opened when an alert condition appears, resolved when it goes, and announced once. Shard 0 keeps them."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Callable, Iterable

from spanloop_collector.online import alert_conditions, webhook
from spanloop_collector.online.alert_conditions import AlertCondition, AlertWindow, Baselines, Topic
from spanloop_collector.online.finder import Finder
from spanloop_collector.online.issue_alerts import ISSUE_KINDS, issue_conditions, issue_messages
from spanloop_collector.online.plan import Plan
from spanloop_collector.online.runner import Shared
from spanloop_collector.store.rules.alerts import Incident, active_projects, put_incident, recent_incidents
from spanloop_collector.store.rules.versions import DAY_NS, SECOND_NS, current_rules
from spanloop_collector.store.traces.outside_scores import projects_scored_since
from spanloop_collector.store.traces.scores import scores_of_traces

log = logging.getLogger(__name__)

MAX_RETRY_SECONDS = 600
_INSERT_NS = 2 * SECOND_NS  # a score can be read this long after the time that it bears

_BUSY_SHARE = 0.03  # of its time, at most, for each kind of check: they slow down as traffic grows
_ISSUES_NS = 60 * SECOND_NS  # how long the incident of a resolved issue may stay open

_Check = tuple[tuple[str, ...], float, Callable[[AlertWindow, Plan], list[AlertCondition]]]  # kinds, seconds apart


class Alerting:
    def __init__(self, shared: Shared, finder: Finder) -> None:
        self._shared, self._finder = shared, finder
        self._issues_checked_ns = 0
        self._store = shared.store
        self._baselines = Baselines()
        self._last: dict[Topic, Incident] | None = None
        self._unsent: list[Incident] = []
        self._next_at: dict[str, float] = {}
        self._retry_at, self._retry_seconds = 0.0, shared.intervals.retry
        self._guarded_ns = time.time_ns()  # when guardrails were last looked at

    def check(self, plan: Plan, only_issues: bool = False) -> None:
        if self._last is None:
            incidents = recent_incidents(self._store, time.time_ns() - DAY_NS)
            self._last = {_topic(each): each for each in incidents}
            self._unsent = [
                each for each in incidents if not each.delivered_ns and (each.delivery_error or not each.resolved_ns)
            ]
        limits, least = plan.config.alerts, self._shared.intervals.alerts
        checks = (
            (("guardrail",), least * (9 if self._shared.idle else 3), self._guardrails),
            (("stalled",), min(max(limits.stalled_seconds / 10, least), 60), self._stalls),
            (("pass_rate", "latency", "cost", "score"), alert_conditions.drift_seconds(limits), self._drifts),
        )
        # Other workers find issues too. This one's own finds are told of at once.
        is_news = self._finder.changed_ns > self._issues_checked_ns or self._store.location.is_shared
        if is_news or time.time_ns() - self._issues_checked_ns > _ISSUES_NS:
            self._run(plan, [(ISSUE_KINDS, least * 3, self._issues)])
        if not only_issues:
            self._run(plan, checks)
        if plan.webhook_url and time.monotonic() >= self._retry_at:
            self._announce(plan.webhook_url)

    def _run(self, plan: Plan, checks: Iterable[_Check]) -> None:
        assert self._last is not None
        limits = plan.config.alerts
        for kinds, seconds, check in checks:
            if (started := time.monotonic()) >= self._next_at.get(kinds[0], 0):
                ongoing = {topic for topic, each in self._last.items() if topic.kind in kinds and not each.resolved_ns}
                self._next_at[kinds[0]] = started + seconds  # a check that fails must not hold up the others
                self._update_incidents(ongoing, check(AlertWindow(self._store, limits, time.time_ns(), ongoing), plan))
                cost = time.monotonic() - started
                self._next_at[kinds[0]] = started + min(max(seconds, cost / _BUSY_SHARE), 5 * seconds)

    def _issues(self, window: AlertWindow, plan: Plan) -> list[AlertCondition]:
        assert self._last is not None
        self._issues_checked_ns = window.now_ns
        return issue_conditions(window, {topic: each.opened_ns for topic, each in self._last.items()})

    def _guardrails(self, window: AlertWindow, plan: Plan) -> list[AlertCondition]:
        # Back to the last check, so that a failure cannot fall between two when the window is short or the store away.
        since_ns = min(window.since_ns, self._guarded_ns - _INSERT_NS)
        found = [
            condition
            for live in plan.rules
            for condition in alert_conditions.guardrail_failures(window, live.stored, since_ns)
        ]
        self._guarded_ns = window.now_ns
        return found

    def _stalls(self, window: AlertWindow, plan: Plan) -> list[AlertCondition]:
        return [condition for rule in current_rules(self._store) for condition in alert_conditions.stall(window, rule)]

    def _drifts(self, window: AlertWindow, plan: Plan) -> list[AlertCondition]:
        since_ns = window.now_ns - alert_conditions.SLOW_WINDOWS * window.window_ns
        projects = active_projects(self._store, since_ns)
        rules = [live.stored for live in plan.rules if live.stored.project in projects]
        found = [condition for rule in rules for condition in alert_conditions.pass_rate_drop(window, rule)]
        for project in projects:
            found += [
                *alert_conditions.rises(window, project, self._baselines),
                *alert_conditions.broken_limits(window, project),
            ]
        for project in projects_scored_since(self._store, since_ns):
            found += alert_conditions.outside_score_drops(window, project)
        return found

    def _update_incidents(self, ongoing: set[Topic], found: Iterable[AlertCondition]) -> None:
        assert self._last is not None
        gone = set(ongoing)
        for condition in found:
            gone.discard(condition.topic)
            if condition.topic not in ongoing:
                self._open(condition, self._last.get(condition.topic))
        for topic in gone:
            self._change(self._last[topic], resolved_ns=time.time_ns())

    def _open(self, condition: AlertCondition, previous: Incident | None) -> None:
        assert self._last is not None
        # Derived from the one before, so that two processes which overlap in a deploy name an incident alike.
        name = repr((*condition.topic, previous and previous.incident_id))
        incident = Incident(
            **condition.topic._asdict(),
            incident_id=hashlib.sha256(name.encode()).hexdigest()[:16],
            summary=condition.summary,
            example_ids=condition.examples(),
            opened_ns=time.time_ns(),
        )
        put_incident(self._store, incident)
        self._last[condition.topic] = incident
        self._unsent.append(incident)
        log.warning("Incident %s: %r", incident.incident_id, incident.summary)

    def _announce(self, url: str) -> None:
        self._unsent = [each for each in self._unsent if time.time_ns() - each.opened_ns < DAY_NS]
        while self._unsent:
            incident = self._unsent.pop(0)
            try:
                failure = webhook.send(url, webhook.message(incident, self._shared.base_url, self._reasons(incident)))
            except Exception:
                self._unsent.append(incident)
                raise
            if failure:
                self._unsent.append(incident)
                self._shared.meters.webhook_failures.inc()
                self._retry_at = time.monotonic() + self._retry_seconds
                self._retry_seconds = min(2 * self._retry_seconds, MAX_RETRY_SECONDS)
                if failure != incident.delivery_error:
                    log.error("Incident %s has not been announced: %s", incident.incident_id, failure)
                    self._change(incident, delivery_error=failure)
                return
            self._retry_seconds = self._shared.intervals.retry
            self._change(incident, delivered_ns=time.time_ns(), delivery_error=None)

    def _reasons(self, incident: Incident) -> dict[str, str | None]:
        """Return why each example failed. It is never stored, since the deletion of a trace would not find it."""
        if incident.kind in ISSUE_KINDS:
            return issue_messages(self._store, incident)
        found = scores_of_traces(self._store, incident.project, incident.example_ids) if incident.rule else {}
        failed = (score for scores in found.values() for score in scores if score.outcome == "fail")
        return {
            score.trace_id: score.reason
            for score in failed
            if score.rule == incident.rule and (score.guardrail or incident.kind != "guardrail")
        }

    def _change(self, incident: Incident, **changes: object) -> None:
        put_incident(self._store, incident.model_copy(update=changes))
        for field, value in changes.items():
            setattr(incident, field, value)


def _topic(incident: Incident) -> Topic:
    return Topic(incident.project, incident.kind, incident.rule, incident.service)
