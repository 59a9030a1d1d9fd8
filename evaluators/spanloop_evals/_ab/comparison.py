"""An A/B test's arms, compared. The unit that was assigned is the cluster, since its traces are not independent."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Literal, NamedTuple

from pydantic import BaseModel

from spanloop_evals._render import counted
from spanloop_evals._statistics import Tally, pass_rate, wilson_interval

# A "number" is the mean of a rule's or an outside score's values. "outside" is an outside score's pass rate.
Kind = Literal["score", "outside", "number", "category", "feedback", "errors", "latency", "cost"]
ArmVerdict = Literal["better", "worse", "higher", "lower", "inconclusive"]

RATES = ("score", "outside", "category", "feedback", "errors")
CONTROLS = ("control", "baseline", "current", "default", "original", "production", "old")  # names of an arm
MAX_ARMS = 50

_UNDIRECTED = ("number", "category")  # nothing says whether more of these is better
_LEVEL = 0.05
_UNEVEN_LEVEL = 0.001  # usual for this check, which is made at every look and should rarely cry wolf
_FEWEST_UNITS = 10  # under this, the spread between units says too little for an interval of a mean, or a verdict


class Units(NamedTuple):
    """A group of units that each have `size` observations. Their sums have the mean `total` and variance `spread`."""

    size: int
    total: float
    units: int = 1
    spread: float = 0.0


class Assigned(NamedTuple):
    """Units that were first seen in an arm while the intended shares were these."""

    arm: str
    shares: Mapping[str, float]  # empty where the producer did not say
    units: int
    traces: int = 0
    mixed: bool = False  # they were later seen in another arm
    first_ns: int = 0


class Observed(NamedTuple):
    kind: Kind
    name: str
    by_arm: Mapping[str, Sequence[Units]]
    version: str | None = None


class Arm(BaseModel):
    arm: str
    units: int
    traces: int
    share: float
    intended_share: float


class Figure(BaseModel):
    """An arm's rate or mean for each observation, and its difference from the control's. Intervals are 95%."""

    arm: str
    value: float | None
    interval: tuple[float, float] | None
    observations: int
    units: int
    difference: float | None = None
    difference_interval: tuple[float, float] | None = None
    verdict: ArmVerdict | None = None  # None for the control


class Metric(BaseModel):
    kind: Kind
    name: str
    version: str | None  # of a rule's evaluator
    arms: list[Figure]


class AbResult(BaseModel):
    test: str
    control: str
    arms: list[Arm]
    metrics: list[Metric]
    comparisons: int  # the verdicts are corrected for this many
    uneven_split: bool
    split_p_value: float
    mixed_units: int
    warnings: list[str]


def compare_arms(
    test: str, assigned: Sequence[Assigned], observed: Iterable[Observed], control: str | None = None
) -> AbResult:
    """Compare each arm with the control. `observed` leaves out the units that were seen in more than one arm."""
    names = sorted({one.arm for one in assigned} | {arm for one in assigned for arm, w in one.shares.items() if w > 0})
    if len(names) > MAX_ARMS:
        raise ValueError(f"the test {test!r} has {len(names):,} arms, and up to {MAX_ARMS} can be compared")
    if control is None:
        control = next((name for usual in CONTROLS for name in names if name.casefold() == usual), names[0])
    if control not in names:
        raise ValueError(f"the test {test!r} has no arm {control!r}; its arms are {', '.join(names)}")
    names.sort(key=lambda name: name != control)
    arms, p_value = _split(names, assigned)
    estimates = [(one, [_estimate(one.by_arm.get(name, ()), one.kind) for name in names]) for one in observed]
    comparisons = sum(
        base.has_enough_units and other.has_enough_units for _, (base, *others) in estimates for other in others
    )
    level = _LEVEL / max(comparisons, 1)
    mixed = sum(one.units for one in assigned if one.mixed)
    return AbResult(
        test=test,
        control=control,
        arms=arms,
        metrics=[
            Metric(kind=one.kind, name=one.name, version=one.version, arms=_figures(one.kind, names, each, level))
            for one, each in estimates
        ],
        comparisons=comparisons,
        uneven_split=p_value < _UNEVEN_LEVEL,
        split_p_value=p_value,
        mixed_units=mixed,
        warnings=_warnings(arms, p_value, mixed, assigned),
    )


def _split(names: list[str], assigned: Sequence[Assigned]) -> tuple[list[Arm], float]:
    """Return each arm's size, and the chance of so uneven a split by exact binomial tests (Bonferroni-corrected)."""
    from scipy.special import bdtr

    total = sum(one.units for one in assigned)
    arms, least = [], 1.0
    for name in names:
        own = [one for one in assigned if one.arm == name]
        seen = sum(one.units for one in own)
        intended = (
            sum(one.units * (one.shares.get(name, 0) if one.shares else 1 / len(names)) for one in assigned) / total
        )
        intended = min(intended, 1.0)
        least = min(least, bdtr(seen, total, intended), bdtr(total - seen, total, 1 - intended))
        units, traces = (sum(getattr(one, key) for one in own if not one.mixed) for key in ("units", "traces"))
        arms.append(Arm(arm=name, units=units, traces=traces, share=seen / total, intended_share=intended))
    # With two arms the second test repeats the first.
    return arms, min(1.0, 2 * float(least) * (len(names) if len(names) > 2 else 1))


def _warnings(arms: list[Arm], p_value: float, mixed: int, assigned: Sequence[Assigned]) -> list[str]:
    warnings = []
    if p_value < _UNEVEN_LEVEL:
        shares = ", ".join(f"{arm.arm} {arm.share:.1%} (meant {arm.intended_share:.1%})" for arm in arms)
        warnings.append(
            f"Uneven split: {shares}. An arm may be losing traces, or the filter may depend on the arm; "
            "do not trust the verdicts until you know why."
        )
    if mixed:
        warnings.append(f"{counted(mixed, 'unit')} seen in more than one arm: left out of every measure.")
    began: dict[tuple[tuple[str, float], ...], int] = {}
    for one in sorted(assigned, key=lambda one: one.first_ns):
        began.setdefault(tuple(sorted(one.shares.items())), one.first_ns)
    if len(began) > 1:
        since = datetime.fromtimestamp(max(began.values()) // 10**9, timezone.utc)
        warnings.append(
            "The weights changed, so the arms hold different mixes of earlier and later traffic. "
            f"Compare since {since:%Y-%m-%dT%H:%M:%SZ}."
        )
    if len(arms) == 1:
        warnings.append("Only one arm has been seen, so there is nothing to compare.")
    return warnings


@dataclass(frozen=True, slots=True)
class _Estimate:
    is_rate: bool
    value: float | None = None
    observations: int = 0
    units: int = 0
    size: float = 0.0  # the effective number of observations for a rate, and of units for a mean
    error: float = 0.0  # a mean's standard error
    is_skewed: bool = True

    @property
    def has_enough_units(self) -> bool:
        return self.units >= _FEWEST_UNITS

    def interval(self, level: float = _LEVEL) -> tuple[float, float] | None:
        if self.value is None:
            return None
        if self.is_rate:
            return wilson_interval(self.value * self.size, self.size, confidence=1 - level)
        if not self.has_enough_units:
            return None
        from scipy.special import stdtrit

        margin = float(stdtrit(max(self.size - 1, 1), 1 - level / 2)) * self.error
        if not self.is_skewed:
            return self.value - margin, self.value + margin
        # Times and costs have a long right tail, so the interval is symmetric on the log scale.
        factor = math.exp(min(margin / self.value if self.value else 0, 20))
        return self.value / factor, self.value * factor


def _estimate(groups: Sequence[Units], kind: Kind) -> _Estimate:
    groups = [group for group in groups if group.size]
    n, units = sum(g.units * g.size for g in groups), sum(g.units for g in groups)
    if not n:
        return _Estimate(kind in RATES)
    if kind in RATES:
        rate = pass_rate(Tally(1, g.size, round(g.total), g.units) for g in groups)
        return _Estimate(True, rate.value, n, units, rate.effective_n)
    mean = sum(g.units * g.total for g in groups) / n
    if units == 1:
        return _Estimate(False, mean, n, units)
    # The jackknife over units: unlike the delta method, it does not shrink when a few units hold most of the traffic.
    variance = sum(g.units * (g.spread + (g.total - mean * g.size) ** 2) / (n - g.size) ** 2 for g in groups)
    kish = n**2 / sum(g.units * g.size**2 for g in groups)
    error = math.sqrt(variance * (units - 1) / units)
    if kind == "number":  # equal ratings are common, and do not rule out that the next one is quite different
        return _Estimate(
            False, mean, n, units, kish, error if error > 1e-9 * abs(mean) else (abs(mean) or 1) / units, False
        )
    return _Estimate(False, mean, n, units, kish, error)


def _difference(base: _Estimate, other: _Estimate, level: float = _LEVEL) -> tuple[float, float] | None:
    """Return the interval of the difference, by MOVER (Zou and Donner 2008). For rates, that is Newcombe's interval."""
    old, new = base.interval(level), other.interval(level)
    if old is None or new is None or base.value is None or other.value is None:
        return None
    change = other.value - base.value
    return (
        change - math.hypot(other.value - new[0], old[1] - base.value),
        change + math.hypot(new[1] - other.value, base.value - old[0]),
    )


def _figures(kind: Kind, names: list[str], estimates: list[_Estimate], level: float) -> list[Figure]:
    base = estimates[0]
    figures: list[Figure] = []
    for name, one in zip(names, estimates, strict=True):
        figure = Figure(
            arm=name, value=one.value, interval=one.interval(), observations=one.observations, units=one.units
        )
        if figures:
            figure.verdict = "inconclusive"
        if figures and one.value is not None and base.value is not None:
            figure.difference, figure.difference_interval = one.value - base.value, _difference(base, one)
            low, high = _difference(base, one, level) or (0, 0)
            if (
                base.has_enough_units
                and one.has_enough_units
                and (low > 0 or high < 0)
                and not math.isclose(one.value, base.value)
            ):
                figure.verdict = _verdict(kind, is_higher=low > 0)
        figures.append(figure)
    return figures


def _verdict(kind: Kind, is_higher: bool) -> ArmVerdict:
    if kind in _UNDIRECTED:
        return "higher" if is_higher else "lower"
    return "better" if is_higher == (kind in ("score", "outside", "feedback")) else "worse"
