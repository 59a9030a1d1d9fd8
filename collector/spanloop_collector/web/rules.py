"""Online rules: what became of the traffic, how far each can be believed, and the alerts."""

from __future__ import annotations

import time
from itertools import cycle
from typing import Annotated, Any, Literal

from fastapi import Form, Response

from spanloop_collector.services import page_rules
from spanloop_collector.services.backfills import backfill_status, cancel_if_running, find_backfill, new_backfill
from spanloop_collector.services.errors import NotFound
from spanloop_collector.services.pass_rates import RatePoint, rate_series
from spanloop_collector.services.rule_status import rule_in_force, rule_statuses
from spanloop_collector.services.tryouts import Tryout
from spanloop_collector.store.review.calibrations import calibration_for, get_calibration
from spanloop_collector.store.review.labels import count_labels, last_change_ns
from spanloop_collector.store.rules.alerts import Incident, list_alerts
from spanloop_collector.store.rules.results import rule_results
from spanloop_collector.store.rules.versions import DAY_NS, RuleVersion, backfills, current_rules, put_backfill
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.filters import time_range
from spanloop_collector.store.traces.previews import previews_by_id
from spanloop_collector.store.traces.scores import StoredScore
from spanloop_collector.store.traces.times import END_OF_TIME_NS
from spanloop_collector.web.charts import Point, Timeline, rate_point
from spanloop_collector.web.context import Administering, PageContext, Reading
from spanloop_collector.web.filtering import Filter, Filtered, PageNumber
from spanloop_collector.web.forms import page_router
from spanloop_collector.web.templating import segment
from spanloop_evals._judge import define
from spanloop_evals._render import counted

router = page_router()

RESULTS_PER_PAGE = 20
MOST_ALERTS = 50
MOST_FINDINGS = 100


@router.get("/rules")
def rules(context: Reading, chosen: Filtered) -> Response:
    chosen = chosen.only().or_recent(browse.scored_extent(context.store, context.project)[1])
    store, project = context.store, context.project
    alerts, made = list_alerts(store, project, MOST_ALERTS), page_rules.histories(store, project).values()
    return context.render(
        "rules.html",
        chosen=chosen,
        rules=rule_statuses(store, project, *time_range(chosen.where), problems=context.online.problems(project)),
        drafts=[versions[-1] for versions in made if not page_rules.running(versions)],
        alerts=alerts,
        failures=_guardrail_failures(context, alerts),
        config_error=context.online.config_error,
    )


def _guardrail_failures(context: PageContext, alerts: list[Incident]) -> dict[str, tuple[list[StoredScore], int]]:
    """Return the latest failure, and their count, for each open alert of a guardrail. An incident stores no reason."""
    rules = {rule.rule: rule for rule in current_rules(context.store, context.project)}
    lead_ns = round(context.online.config.alerts.window_seconds * 10**9)
    return {
        each.incident_id: rule_results(
            context.store, rules[each.rule], each.opened_ns - lead_ns, END_OF_TIME_NS, "fail", 1, 0
        )
        for each in alerts
        if each.kind == "guardrail" and each.rule in rules and not each.resolved_ns
    }


@router.get("/rules/{name}")
def rule_page(context: Reading, name: str, chosen: Filtered, page: PageNumber = 1) -> Response:
    store, project = context.store, context.project
    is_in_the_file = page_rules.is_in_the_file(context.online.config, project, name)
    versions = [] if is_in_the_file else page_rules.saved_versions(store, project, name)
    made = page_rules.running(versions)
    if versions and not made:
        return context.redirect(f"/rules/{segment(name)}/edit")
    rule = rule_in_force(store, project, name)
    extent = browse.scored_extent(store, project)
    chosen = chosen.only("outcome").or_recent(extent[1])
    received = time_range(chosen.where)
    offset = (page - 1) * RESULTS_PER_PAGE
    results, total = rule_results(store, rule, *received, chosen.where.outcome, RESULTS_PER_PAGE, offset)
    labels = count_labels(store, project, name)
    calibrating = _calibrating(context, name) if labels.passed + labels.failed else None
    figures = calibration_for(store, project, name, rule.evaluator, rule.version)  # after that, lest it end in between
    statuses = (backfill_status(store, rule, each) for each in backfills(store, rule)[-5:] if not each.cancelled)
    return context.render(
        "rule.html",
        chosen=chosen,
        rule=rule_statuses(store, project, *received, name, context.online.problems(project))[0],
        made=made,
        labels=labels.passed + labels.failed,
        calibrating=calibrating,
        is_stale=bool(figures and figures.rule and last_change_ns(store, project, name) > figures.at_ns),
        backfills=[each for each in statuses if each.state == "running"],
        chart=pass_rate_chart(context, rule, chosen, extent),
        results=results,
        traces=previews_by_id(store, project, [score.trace_id for score in results]),
        page=page,
        page_size=RESULTS_PER_PAGE,
        total=total,
        calibration=figures and get_calibration(store, project, figures.calibration_id),
        most_findings=MOST_FINDINGS,
    )


def _calibrating(context: PageContext, name: str) -> dict[str, Any] | None:
    if (live := context.online.rule(context.project, name)) is None:
        return None
    tryout = Tryout(context.store, live.source.rule, live.info)
    progress, rubric = tryout.progress(), live.source.rubric
    judge = define(name, rubric, prices=context.online.prices) if rubric else None
    cost = None if progress.is_running else tryout.cost("calibration", judge)
    return {"progress": progress, "cost": cost, "verdicts": len(tryout.of_version(live.info.version))}


@router.post("/rules/{name}/calibrate")
def calibrate(context: Administering, name: str) -> Response:
    if (live := context.online.rule(context.project, name)) is None:
        raise NotFound(f"this collector does not have a rule {name[:64]!r}")
    memory_mb = context.online.config.online.evaluator_memory_mb
    context.online.tryouts.start(live.source, live.info, "calibration", memory_mb, context.editor)
    return context.redirect(f"/rules/{segment(name)}#calibrating")


@router.post("/rules/{name}/backfills")
def start_backfill(
    context: Administering,
    name: str,
    what: Annotated[Literal["sample", "errors"], Form()],
    days: Annotated[int, Form(ge=1, le=3650)],
    percent: Annotated[float, Form(gt=0, le=100)],
    confirmed: Annotated[bool, Form()] = False,
) -> Response:
    """Say what a backfill would cost, and start it once that is confirmed."""
    rule, is_retry = rule_in_force(context.store, context.project, name), what == "errors"
    backfill = new_backfill(
        rule, time.time_ns() - days * DAY_NS, END_OF_TIME_NS, None if is_retry else percent / 100, is_retry
    )
    if confirmed:
        put_backfill(context.store, backfill)
        return context.redirect(f"/rules/{segment(name)}", "The backfill has begun.")
    estimate = backfill_status(context.store, rule, backfill, stored=False)
    return context.render("backfill.html", estimate=estimate, given={"what": what, "days": days, "percent": percent})


@router.post("/rules/{name}/backfills/{backfill_id}/cancel")
def cancel_backfill(context: Administering, name: str, backfill_id: str) -> Response:
    rule = rule_in_force(context.store, context.project, name)
    status = cancel_if_running(context.store, rule, find_backfill(context.store, rule, backfill_id))
    return context.redirect(f"/rules/{segment(name)}", f"The backfill is {status.state}. Its scores stay.")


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
