"""The top issues; and traffic, errors, latency, cost, feedback and the rules' pass rates over time."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastapi import Response

from spanloop_collector.services.issues.model import SEVERITIES
from spanloop_collector.services.issues.ranking import Ranking
from spanloop_collector.services.outside_scores import outside_figures
from spanloop_collector.services.pass_rates import rule_numbers, tallies
from spanloop_collector.store.rules.versions import RuleVersion, current_rules
from spanloop_collector.store.traces import browse, metrics
from spanloop_collector.store.traces.filters import time_range
from spanloop_collector.store.traces.metrics import TraceFigures, Votes
from spanloop_collector.web.charts import Point, Timeline, rate_point
from spanloop_collector.web.context import PageContext, Reading
from spanloop_collector.web.filtering import Filter, Filtered
from spanloop_collector.web.formats import duration, money
from spanloop_collector.web.forms import page_router
from spanloop_collector.web.rules import pass_rate_chart
from spanloop_evals._render import counted
from spanloop_evals._statistics import Distribution, Estimate, is_weighted, pass_rate

router = page_router()

_MOST_GROUPS = 6
_MOST_RULES = 12


@router.get("/")
def overview(context: Reading, chosen: Filtered) -> Response:
    store, project = context.store, context.project
    extent = browse.extent(store, project)
    if extent is None:
        return context.render("welcome.html", base_url=context.base_url)
    newest_ns = browse.newest_ns(store, project, chosen.where)
    chosen = chosen.or_recent(newest_ns or extent[1])
    timeline, where = Timeline(chosen, extent), chosen.where
    votes = metrics.feedback_series(store, project, where, timeline.bucket_seconds)
    in_force = current_rules(store, project)
    outside = outside_figures(store, project, where)
    return context.render(
        "overview.html",
        chosen=chosen,
        names=browse.recent_names(store, project),
        newest_ns=newest_ns,
        total=next(iter(metrics.series(store, project, where)), None),
        votes={"up": sum(row.up for row in votes), "down": sum(row.down for row in votes)},
        charts=_charts(timeline, metrics.series(store, project, where, timeline.bucket_seconds), votes),
        by_model=metrics.series(store, project, where, group_by="model")[:_MOST_GROUPS],
        rules=_rules(context, chosen, in_force[:_MOST_RULES]),
        issues=Ranking(store, project, where).issues("open") if where.origin == "production" else [],
        severities=SEVERITIES,
        outside=outside[:_MOST_RULES],
        more_outside=len(outside[_MOST_RULES:]),
        more_rules=len(in_force[_MOST_RULES:]),
    )


def _rules(
    context: PageContext, chosen: Filter, rules: list[RuleVersion]
) -> list[tuple[RuleVersion, Estimate, bool, Distribution | None, dict[str, Any]]]:
    extent = browse.scored_extent(context.store, context.project)
    return [
        (
            rule,
            rate := pass_rate(verdicts := tallies(context.store, rule, *time_range(chosen.where))),
            is_weighted(verdicts),
            rule_numbers(context.store, rule, *time_range(chosen.where)) if rate.n else None,
            pass_rate_chart(context, rule, chosen, extent),
        )
        for rule in rules
    ]


def _charts(timeline: Timeline, rows: list[TraceFigures], votes: list[Votes]) -> dict[str, dict[str, Any]]:
    buckets, voted = {row.start_ns or 0: row for row in rows}, {row.start_ns: row for row in votes}
    chart, series = timeline.chart, timeline.series
    percentiles = {"p50": "teal", "p95": "violet", "p99": "pink"}
    return {
        "traffic": chart("count", series("Traces", "bar", "violet", buckets, lambda row: _count(row.traces))),
        "errors": chart("share", series("Errors", "line", "fail", buckets, _error_rate, status="error")),
        "latency": chart(
            "ms", *(series(name, "line", hue, buckets, partial(_latency, name)) for name, hue in percentiles.items())
        ),
        "cost": chart("usd", series("Cost", "bar", "teal", buckets, _cost)),
        "feedback": chart(
            "count",
            series("Thumbs down", "bar", "fail", voted, lambda row: _count(row.down), feedback="down"),
            series("Thumbs up", "bar", "teal", voted, lambda row: _count(row.up), feedback="up"),
        ),
    }


def _count(count: int) -> Point:
    return Point(count, f"{count:,}")


def _error_rate(row: TraceFigures) -> Point:
    return rate_point(row.error_rate, row.error_rate_interval, f"{row.errors:,} of {row.traces:,}")


def _latency(name: str, row: TraceFigures) -> Point:
    ms = getattr(row, f"{name}_ms")
    return Point(ms, f"{duration(ms)} ({counted(row.traces, 'trace')})")


def _cost(row: TraceFigures) -> Point:
    left_out = f" (without {counted(row.unpriced_traces, 'unpriced trace')})" if row.unpriced_traces else ""
    return Point(row.cost_usd, f"{money(row.cost_usd)}{left_out}")
