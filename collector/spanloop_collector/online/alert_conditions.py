"""What is wrong at this moment. Each check yields the conditions that it finds, which `alerts` makes incidents of."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from spanloop_collector.services.pass_rates import tallies
from spanloop_collector.services.rule_status import overdue, rule_health
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules import alerts
from spanloop_collector.store.rules import figures as rule_figures
from spanloop_collector.store.rules.alerts import MAX_EXAMPLES, Histograms, Kind, Measure
from spanloop_collector.store.rules.versions import SECOND_NS, RuleVersion, progress
from spanloop_collector.store.traces.score_counts import OutsideCounts, count_given, worst_given
from spanloop_evals._config import Alerts
from spanloop_evals._render import amount
from spanloop_evals._statistics import Tally, distribution
from spanloop_evals._statistics import pass_rate_drop as find_drop
from spanloop_evals._statistics import rise as find_rise
from spanloop_evals.stats import wilson_interval

EARLIER_WINDOWS = 24  # the baseline is this many windows long
SLOW_WINDOWS = 6  # a rule with few scores shows a drop only over a longer stretch

_RISES: dict[Measure, tuple[Kind, str]] = {"duration_ms": ("latency", "{:,.0f} ms"), "cost_usd": ("cost", "${:.3g}")}


class Topic(NamedTuple):
    """What an incident is about. At most one is open for each."""

    project: str
    kind: Kind
    rule: str = ""
    service: str = ""


class AlertCondition(NamedTuple):
    topic: Topic
    summary: str
    examples: Callable[[], list[str]]  # looked up only for a new incident


@dataclass(frozen=True, slots=True)
class AlertWindow:
    """The stretch of time up to now that the checks examine, with the limits and the incidents that are open."""

    store: Store
    limits: Alerts
    now_ns: int
    ongoing: Container[Topic]

    @property
    def window_ns(self) -> int:
        return round(self.limits.window_seconds * SECOND_NS)

    @property
    def since_ns(self) -> int:
        return self.now_ns - self.window_ns

    @property
    def checks_a_minute(self) -> int:
        """Return how often drift is tested. The tests allow for once a minute, and are made stricter if it is more."""
        return math.ceil(60 / drift_seconds(self.limits))


def drift_seconds(limits: Alerts) -> float:
    return min(max(limits.window_seconds / 20, 1), 60)


def guardrail_failures(window: AlertWindow, rule: RuleVersion, since_ns: int) -> Iterator[AlertCondition]:
    if failures := rule.guardrail and rule_figures.latest(
        window.store, rule, "fail", since_ns, MAX_EXAMPLES, live_guardrail=True
    ):
        examples = [score.trace_id for score in failures]
        yield AlertCondition(
            Topic(rule.project, "guardrail", rule.rule), f"The guardrail {rule.rule} failed.", examples.copy
        )


def stall(window: AlertWindow, rule: RuleVersion) -> Iterator[AlertCondition]:
    topic, marks = Topic(rule.project, "stalled", rule.rule), progress(window.store, rule.project)
    oldest = overdue(window.store, rule, marks)
    seconds = (window.now_ns - oldest[0][0]) / SECOND_NS if oldest else 0
    if seconds > window.limits.stalled_seconds / (2 if topic in window.ongoing else 1):
        health = rule_health(rule, marks)
        cause = f" It is blocked: {health.last_error}" if health.blocked else ""
        summary = f"The rule {rule.rule} has stalled: its oldest work has been due for {_period(seconds)}.{cause}"
        yield AlertCondition(topic, summary, lambda: list(dict.fromkeys(trace_id for _, trace_id in oldest)))


def pass_rate_drop(window: AlertWindow, rule: RuleVersion) -> Iterator[AlertCondition]:
    topic = Topic(rule.project, "pass_rate", rule.rule)
    for windows in (1, SLOW_WINDOWS):
        edge_ns = window.now_ns - windows * window.window_ns
        if not (recent := tallies(window.store, rule, edge_ns, window.now_ns)):
            continue
        earlier = tallies(window.store, rule, edge_ns - EARLIER_WINDOWS * window.window_ns, edge_ns)
        tries = 2 * window.checks_a_minute
        if drop := find_drop(earlier, recent, ongoing=topic in window.ongoing, windows=tries):
            summary = (
                f"The pass rate of {rule.rule} fell from {drop.earlier:.1%} (of {drop.earlier_n:,})"
                f" to {drop.recent:.1%} (of {drop.recent_n:,})"
                f" in the last {_period(windows * window.limits.window_seconds)}."
            )
            yield AlertCondition(topic, summary, partial(_failures, window.store, rule, edge_ns))
            return


def _failures(store: Store, rule: RuleVersion, since_ns: int) -> list[str]:
    return [score.trace_id for score in rule_figures.latest(store, rule, "fail", since_ns, MAX_EXAMPLES)]


def outside_score_drops(window: AlertWindow, project: str) -> Iterator[AlertCondition]:
    """Yield the outside scores that pass less often than before, or whose numbers are low more often."""
    store, found = window.store, set()
    for windows in (1, SLOW_WINDOWS):
        edge_ns = window.now_ns - windows * window.window_ns
        recent = count_given(store, project, edge_ns, window.now_ns)
        start_ns = edge_ns - EARLIER_WINDOWS * window.window_ns
        earlier = {each.name: each for each in count_given(store, project, start_ns, edge_ns)} if recent else {}
        for now in (each for each in recent if each.name in earlier and each.name not in found):
            topic, measures = Topic(project, "score", now.name), _measures(earlier[now.name], now)
            tries = 2 * len(measures) * window.checks_a_minute
            for what, before, after in measures:
                if drop := find_drop(before, after, ongoing=topic in window.ongoing, windows=tries):
                    summary = (
                        f"The share of the score {now.name} that {what} fell from {drop.earlier:.1%}"
                        f" (of {drop.earlier_n:,} sent) to {drop.recent:.1%} (of {drop.recent_n:,})"
                        f" in the last {_period(windows * window.limits.window_seconds)}."
                    )
                    examples = partial(worst_given, store, project, now.name, edge_ns, window.now_ns, MAX_EXAMPLES)
                    found.add(now.name)
                    yield AlertCondition(topic, summary, examples)
                    break


def _measures(earlier: OutsideCounts, recent: OutsideCounts) -> list[tuple[str, list[Tally], list[Tally]]]:
    """Return the shares to watch: of passes, or else of the numbers that reach the earlier median and low end."""
    numbers = distribution(earlier.numbers[1], earlier.numbers[1])
    if numbers is None or any(tally.scored for tally in recent.verdicts):
        return [("passes", earlier.verdicts, recent.verdicts)]

    def reaching(level: float, counts: OutsideCounts) -> list[Tally]:
        return [Tally(1, 1, int(each.value >= level), each.times) for each in counts.numbers[1]]

    levels = dict.fromkeys((numbers.median, numbers.p5))
    return [(f"is at least {amount(level)}", reaching(level, earlier), reaching(level, recent)) for level in levels]


class Baselines:
    """Each project's earlier traffic. That is a day of traces, so it is not read at each check."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, int], tuple[float, Histograms]] = {}

    def of(self, window: AlertWindow, project: str) -> Histograms:
        key = project, window.window_ns
        if key not in self._held or time.monotonic() > self._held[key][0]:
            found = alerts.histograms(
                window.store, project, window.since_ns - EARLIER_WINDOWS * window.window_ns, window.since_ns
            )
            self._held[key] = time.monotonic() + window.limits.window_seconds / 4, found
        return self._held[key][1]


def rises(window: AlertWindow, project: str, baselines: Baselines) -> Iterator[AlertCondition]:
    for (service, measure), recent in alerts.histograms(window.store, project, window.since_ns, window.now_ns).items():
        kind, unit = _RISES[measure]
        topic = Topic(project, kind, service=service or "unknown_service")
        earlier = baselines.of(window, project).get((service, measure), {})
        if rise := find_rise(earlier, recent, ongoing=topic in window.ongoing, windows=window.checks_a_minute):
            summary = (
                f"The {rise.measure} {kind} of a trace in {topic.service} rose from about {unit.format(rise.earlier)}"
                f" (of {rise.earlier_n:,}) to {unit.format(rise.recent)} (of {rise.recent_n:,})"
                f" in the last {_period(window.limits.window_seconds)}."
            )
            yield AlertCondition(topic, summary, _worst(window, project, measure, service))


def broken_limits(window: AlertWindow, project: str) -> Iterator[AlertCondition]:
    """Yield the limits on latency and cost that the project's traffic exceeds.

    An open incident stays open some way below its limit, so that a figure which hovers there is announced once.
    """
    slow_ms, usd, period = window.limits.max_p95_ms, window.limits.max_cost_usd, _period(window.limits.window_seconds)
    if not slow_ms and not usd:
        return
    found = alerts.traffic_totals(window.store, project, window.since_ns, window.now_ns, slow_ms or 0)
    topic, slow, traces = Topic(project, "latency"), found.slow, found.traces
    if slow_ms and slow >= MAX_EXAMPLES:
        share = slow / traces if topic in window.ongoing else wilson_interval(slow, traces, confidence=0.9999)[0]
        if share > 0.05:
            summary = f"{slow:,} of {traces:,} traces took more than {slow_ms:,g} ms in the last {period}."
            yield AlertCondition(topic, summary, _worst(window, project, "duration_ms"))
    topic = Topic(project, "cost")
    if usd and found.usd > usd * (0.8 if topic in window.ongoing else 1):
        summary = f"{traces:,} traces cost ${found.usd:,.2f} in the last {period}, over the limit of ${usd:,g}."
        yield AlertCondition(topic, summary, _worst(window, project, "cost_usd"))


def _worst(window: AlertWindow, project: str, measure: Measure, service: str = "") -> Callable[[], list[str]]:
    return partial(alerts.worst_traces, window.store, project, window.since_ns, window.now_ns, measure, service)


def _period(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 60 else (1, "s")
    return f"{round(seconds / size, 1):g} {unit}"
