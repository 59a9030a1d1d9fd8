"""Online rules: what became of the traffic, how far each can be believed, and the alerts."""

from __future__ import annotations

from itertools import cycle
from typing import Any

from fastapi import APIRouter, Response

from spanloop_collector.services.pass_rates import RatePoint, rate_series
from spanloop_collector.services.rule_status import rule_in_force, rule_statuses
from spanloop_collector.store.review.calibrations import calibration_for, get_calibration
from spanloop_collector.store.rules.alerts import list_alerts
from spanloop_collector.store.rules.results import rule_results
from spanloop_collector.store.rules.versions import RuleVersion
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.filters import time_range
from spanloop_collector.store.traces.previews import previews_by_id
from spanloop_collector.web.charts import Point, Timeline, rate_point
from spanloop_collector.web.context import PageContext, Reading
from spanloop_collector.web.filtering import Filter, Filtered, PageNumber
from spanloop_collector.web.templating import segment
from spanloop_evals._render import counted

router = APIRouter()

RESULTS_PER_PAGE = 20
MOST_ALERTS = 50
MOST_FINDINGS = 100


@router.get("/rules")
def rules(context: Reading, chosen: Filtered) -> Response:
    chosen = chosen.only().or_recent(browse.scored_extent(context.store, context.project)[1])
    return context.render(
        "rules.html",
        chosen=chosen,
        rules=rule_statuses(context.store, context.project, *time_range(chosen.where)),
        alerts=list_alerts(context.store, context.project, MOST_ALERTS),
        config_error=context.online.config_error,
    )


@router.get("/rules/{name}")
def rule_page(context: Reading, name: str, chosen: Filtered, page: PageNumber = 1) -> Response:
    store, project = context.store, context.project
    rule = rule_in_force(store, project, name)
    extent = browse.scored_extent(store, project)
    chosen = chosen.only("outcome").or_recent(extent[1])
    received = time_range(chosen.where)
    offset = (page - 1) * RESULTS_PER_PAGE
    results, total = rule_results(store, rule, *received, chosen.where.outcome, RESULTS_PER_PAGE, offset)
    figures = calibration_for(store, project, name, rule.evaluator, rule.version)
    return context.render(
        "rule.html",
        chosen=chosen,
        rule=rule_statuses(store, project, *received, name)[0],
        chart=pass_rate_chart(context, rule, chosen, extent),
        results=results,
        traces=previews_by_id(store, project, [score.trace_id for score in results]),
        page=page,
        page_size=RESULTS_PER_PAGE,
        total=total,
        calibration=figures and get_calibration(store, project, figures.calibration_id),
        most_findings=MOST_FINDINGS,
    )


def pass_rate_chart(context: PageContext, rule: RuleVersion, chosen: Filter, extent: tuple[int, int]) -> dict[str, Any]:
    """Return a chart with a line for each version. It goes by receipt time, as do the results that a point links to."""
    timeline = Timeline(chosen.only(), extent, f"/rules/{segment(rule.rule)}", "#results")
    versions: dict[str, dict[int, RatePoint]] = {rule.version: {}}
    for point in rate_series(context.store, rule, *time_range(chosen.where), timeline.bucket_seconds):
        versions.setdefault(point.version, {})[point.start_ns] = point
    names = ["Pass rate"] if len(versions) == 1 else [f"version {version}" for version in versions]
    lines = zip(names, cycle(("violet", "grey", "teal", "pink")), versions.values(), strict=False)
    return timeline.chart("share", *(timeline.series(name, "line", hue, points, _point) for name, hue, points in lines))


def _point(point: RatePoint) -> Point:
    rate = point.pass_rate
    return rate_point(rate.value, (rate.low, rate.high), counted(rate.n, "score"))
