"""Traffic, errors, latency, cost, feedback and the rules' pass rates over time."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from spanloop_collector.services.pass_rates import tallies
from spanloop_collector.store.engine.connection import Row
from spanloop_collector.store.rules.versions import RuleVersion, current_rules
from spanloop_collector.store.traces import browse, metrics
from spanloop_collector.store.traces.filters import time_range
from spanloop_collector.web.charts import Point, Timeline, rate_point
from spanloop_collector.web.context import PageContext, Reading
from spanloop_collector.web.filtering import Filter, Filtered
from spanloop_collector.web.formats import duration, money
from spanloop_collector.web.rules import pass_rate_chart
from spanloop_evals._render import counted
from spanloop_evals._statistics import Estimate, pass_rate

router = APIRouter()

_MOST_GROUPS = 6
_MOST_RULES = 12


@router.get("/")
def overview(context: Reading, chosen: Filtered) -> Response:
    store, project = context.store, context.project
    extent = browse.extent(store, project)
    if extent is None:
        return context.render("welcome.html", base_url=context.base_url)
    chosen = chosen.or_recent(extent[1])
    timeline, where = Timeline(chosen, extent), chosen.where
    votes = metrics.feedback_series(store, project, where, timeline.bucket_seconds)
    in_force = current_rules(store, project)
    return context.render(
        "overview.html",
        chosen=chosen,
        services=browse.recent_services(store, project),
        newest_ns=extent[1],
        total=next(iter(metrics.series(store, project, where)), None),
        votes={side: sum(row[side] for row in votes) for side in ("up", "down")},
        charts=_charts(timeline, metrics.series(store, project, where, timeline.bucket_seconds), votes),
        by_model=metrics.series(store, project, where, group_by="model")[:_MOST_GROUPS],
        rules=_rules(context, chosen, in_force[:_MOST_RULES]),
        more_rules=len(in_force[_MOST_RULES:]),
    )


def _rules(
    context: PageContext, chosen: Filter, rules: list[RuleVersion]
) -> list[tuple[RuleVersion, Estimate, dict[str, Any]]]:
    extent = browse.scored_extent(context.store, context.project)
    return [
        (
            rule,
            pass_rate(tallies(context.store, rule, *time_range(chosen.where))),
            pass_rate_chart(context, rule, chosen, extent),
        )
        for rule in rules
    ]


def _charts(timeline: Timeline, rows: list[Row], votes: list[Row]) -> dict[str, dict[str, Any]]:
    buckets, voted = ({row["start_ns"]: row for row in each} for each in (rows, votes))
    chart, series = timeline.chart, timeline.series
    percentiles = {"p50": "teal", "p95": "violet", "p99": "pink"}
    return {
        "traffic": chart("count", series("Traces", "bar", "violet", buckets, partial(_count, "traces"))),
        "errors": chart("share", series("Errors", "line", "fail", buckets, _error_rate, status="error")),
        "latency": chart(
            "ms", *(series(name, "line", hue, buckets, partial(_latency, name)) for name, hue in percentiles.items())
        ),
        "cost": chart("usd", series("Cost", "bar", "teal", buckets, _cost)),
        "feedback": chart(
            "count",
            series("Thumbs down", "bar", "fail", voted, partial(_count, "down"), feedback="down"),
            series("Thumbs up", "bar", "teal", voted, partial(_count, "up"), feedback="up"),
        ),
    }


def _count(key: str, row: Row) -> Point:
    return Point(row[key], f"{row[key]:,}")


def _error_rate(row: Row) -> Point:
    return rate_point(row["error_rate"], row["error_rate_interval"], f"{row['errors']:,} of {row['traces']:,}")


def _latency(name: str, row: Row) -> Point:
    return Point(row[f"{name}_ms"], f"{duration(row[f'{name}_ms'])} ({counted(row['traces'], 'trace')})")


def _cost(row: Row) -> Point:
    left_out = f" (without {counted(row['unpriced_traces'], 'unpriced trace')})" if row["unpriced_traces"] else ""
    return Point(row["cost_usd"], f"{money(row['cost_usd'])}{left_out}")
