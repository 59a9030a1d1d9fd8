"""The alerts about issues: one when an issue is first seen in live traffic, and one each time that it comes back."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from spanloop_collector.online.alert_conditions import AlertCondition, AlertWindow, Topic
from spanloop_collector.services.issues.analysis import Analysis
from spanloop_collector.services.issues.model import Cause
from spanloop_collector.services.issues.ranking import Ranking
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.issues.figures import Example, examples
from spanloop_collector.store.rules.alerts import MAX_EXAMPLES, Incident, Kind, active_projects
from spanloop_collector.store.rules.versions import DAY_NS
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_evals._issues import headline

ISSUE_KINDS: tuple[Kind, ...] = ("new_issue", "returned_issue")

_RECENT_NS = DAY_NS  # an issue whose traces are all older, as after an upgrade, is no news


def issue_conditions(window: AlertWindow, opened_ns: Mapping[Topic, int]) -> list[AlertCondition]:
    """Return the open issues that are to be announced, or have been. `opened_ns` has each topic's last incident."""
    projects = {
        *active_projects(window.store, window.now_ns - _RECENT_NS),
        *(topic.project for topic in opened_ns if topic in window.ongoing),
    }
    return [condition for project in sorted(projects) for condition in _of_project(window, project, opened_ns)]


def _of_project(window: AlertWindow, project: str, opened_ns: Mapping[Topic, int]) -> list[AlertCondition]:
    ranking, found = Ranking(window.store, project, shares=False), []
    for issue in ranking.issues("open"):
        cause = ranking.analysis.cause(issue.id)
        if cause.signature is None or issue.id not in ranking.counts:
            continue
        live_ns, kind = ranking.counts[issue.id].live_ns, ISSUE_KINDS[issue.returned]
        topic = Topic(project, kind, issue.id)
        announced_ns = max(opened_ns.get(topic._replace(rule=id), 0) for id in cause.members)
        is_news = live_ns > window.now_ns - _RECENT_NS and (
            announced_ns < cause.status_ns < live_ns if issue.returned else not announced_ns and not cause.status_ns
        )
        # One that was resolved again and came back between two checks closes first, and is announced at the next.
        is_held = topic in window.ongoing and (not issue.returned or announced_ns > cause.status_ns)
        if is_held or (is_news and topic not in window.ongoing):
            # A title may quote a trace, and an incident outlives a deletion.
            summary = (
                f"{'An issue is back' if issue.returned else 'A new issue'}, {issue.id}: {headline(cause.signature)}."
            )
            found.append(AlertCondition(topic, summary, partial(_trace_ids, window.store, project, cause)))
    return found


def issue_messages(store: Store, incident: Incident) -> dict[str, str | None]:
    analysis = Analysis(store, incident.project)
    causes = [cause for cause in analysis.issues if incident.rule in cause.members]
    return {each.trace_id: each.message for cause in causes for each in _newest(store, incident.project, cause, 100)}


def _trace_ids(store: Store, project: str, cause: Cause) -> list[str]:
    return [each.trace_id for each in _newest(store, project, cause, MAX_EXAMPLES)]


def _newest(store: Store, project: str, cause: Cause, limit: int) -> list[Example]:
    return examples(store, project, TraceFilter.model_validate({}), cause.members, limit)
