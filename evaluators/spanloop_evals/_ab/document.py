"""A/B results as documents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spanloop_evals._ab.comparison import RATES, AbResult, Figure, Kind, Metric
from spanloop_evals._render import Summary, SummaryTable, counted, with_interval

_TITLES = {"feedback": "thumbs up", "errors": "error rate", "latency": "mean latency", "cost": "mean cost"}


def tests_document(tests: Sequence[Mapping[str, Any]]) -> Summary:
    rows = [[one["test"], ", ".join(one["arms"]), f"{one['units']:,}", f"{one['traces']:,}"] for one in tests]
    title = counted(len(tests), "A/B test") if tests else "No trace is in an A/B test; spanloop.variant starts one."
    return Summary(title, [], [SummaryTable(["test", "arms", "units", "traces"], rows)])


def ab_document(result: AbResult) -> Summary:
    arms = [
        [arm.arm, f"{arm.units:,}", f"{arm.traces:,}", f"{arm.share:.1%}", f"{arm.intended_share:.1%}"]
        for arm in result.arms
    ]
    method = "Intervals are 95%, clustered by unit."
    if result.comparisons > 1:
        method += f" Verdicts are stricter, as they allow for {result.comparisons} comparisons."
    return Summary(
        f"A/B test {result.test}, against {result.control}",
        [f"Warning: {warning}" for warning in result.warnings],
        [SummaryTable(["arm", "units", "traces", "share", "intended"], arms), *map(_section, result.metrics)],
        [method],
    )


def _section(metric: Metric) -> SummaryTable:
    title = _TITLES.get(metric.kind) or metric.name + (f" ({metric.version})" if metric.version else "")
    # A header is printed as it is, so the rule's name goes in a cell.
    rows = [["" if place else title, *_cells(metric.kind, figure)] for place, figure in enumerate(metric.arms)]
    return SummaryTable(["metric", "arm", "value", "of", "units", "difference", "verdict"], rows)


def _cells(kind: Kind, figure: Figure) -> list[str]:
    value = _amount(kind, figure.value, figure.interval)
    change = _amount(kind, figure.difference, figure.difference_interval, "+") if figure.verdict else ""
    return [figure.arm, value, f"{figure.observations:,}", f"{figure.units:,}", change, figure.verdict or ""]


def _amount(kind: Kind, value: float | None, interval: tuple[float, float] | None, sign: str = "") -> str:
    def number(x: float) -> str:
        return f"{x * 100:{sign}.1f}" if kind in RATES else f"{x:{sign},.{1 if kind == 'latency' else 6}f}"

    if value is None:
        return "-"
    if kind == "number":
        return with_interval(value, interval, sign)
    unit = (" points" if sign else "%") if kind in RATES else " ms" if kind == "latency" else " USD"
    return f"{number(value)}{unit} ({' to '.join(map(number, interval)) if interval else 'too few units'})"
