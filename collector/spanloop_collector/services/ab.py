"""Comparing the arms of an A/B test: which units and measures count, and what to warn of."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Annotated, get_args

from pydantic import Field, TypeAdapter, ValidationError

from spanloop_collector.services.errors import NotFound, as_invalid
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.ab import UnitGroup, unit_groups
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_evals._ab import AbResult, Assigned, Kind, Observed, Units, compare_arms
from spanloop_evals._render import counted

_SHARES = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=1)]])
_NAMES = {"feedback": "thumbs_up", "errors": "error_rate", "latency": "duration_ms", "cost": "cost_usd"}


def compare_test(store: Store, project: str, test: str, where: TraceFilter, control: str | None = None) -> AbResult:
    """Compare each arm with the control. A unit that was seen in several arms counts in none of the measures."""
    groups = unit_groups(store, project, test, where)
    assigned = [
        Assigned(group.arm, _shares(group.shares), group.units, group.observations, group.mixed, group.first_ns)
        for group in groups
        if group.measure == "traces"
    ]
    if not assigned:
        raise NotFound(f"no matching trace is in an A/B test called {test!r}")
    in_one_arm = [group for group in groups if not group.mixed]
    with as_invalid():
        result = compare_arms(test, assigned, _observed(in_one_arm), control)
    unjudged: Counter[str] = Counter()
    for group in in_one_arm:
        if group.measure == "unjudged":
            unjudged[group.rule] += group.observations
    for rule, errors in sorted(unjudged.items()):
        result.warnings.append(f"The rule {rule} met {counted(errors, 'evaluator error')}: left out of its rates.")
    unpriced = sum(group.observations for group in in_one_arm if group.measure == "unpriced")
    if unpriced and any(metric.kind == "cost" for metric in result.metrics):
        result.warnings.append(f"The cost of {counted(unpriced, 'trace')} is unknown: left out of the mean.")
    return result


def _observed(groups: Iterable[UnitGroup]) -> list[Observed]:
    """Return each measure by arm. Each version of a rule is its own measure, and cost is one only if there was any."""
    measures: dict[tuple[str, str, str], dict[str, list[Units]]] = defaultdict(lambda: defaultdict(list))
    spent = False
    for group in groups:
        units = Units(group.size, group.mean, group.units, group.variance)
        measures[group.measure, group.rule, group.version][group.arm].append(units)
        spent = spent or (group.measure == "cost" and group.mean != 0)
    return [
        Observed(kind, _name(kind, rule, version), by_arm, None if kind == "category" else version or None)
        for kind in get_args(Kind)
        for (measure, rule, version), by_arm in sorted(measures.items())
        if measure == kind and (spent or kind != "cost")
    ]


def _name(kind: Kind, rule: str, category: str) -> str:
    return {**_NAMES, "number": f"mean of {rule}", "category": f"{rule} is {category}"}.get(kind, rule)


def _shares(text: str) -> dict[str, float]:
    try:
        return _SHARES.validate_json(text)
    except ValidationError:
        return {}
