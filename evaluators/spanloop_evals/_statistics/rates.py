"""A rule's production pass rate from sampled scores, and the same rate corrected for a judge's errors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spanloop_evals._statistics.estimators import wilson_interval

# The correction divides by TPR + TNR - 1. Where that may be under this, it only magnifies noise.
_WEAKEST_JUDGE = 0.1


class Tally(NamedTuple):
    """A count of traces (or sessions), each selected with `probability` and with `passed` of `scored` verdicts.

    Only a span rule has more than one verdict in a unit. Errors and skips are not verdicts.
    """

    probability: float
    scored: int
    passed: int
    units: int = 1


@dataclass(frozen=True, slots=True)
class Estimate:
    """A proportion with its 95% interval. With no data the value is None and the interval is 0 to 1."""

    value: float | None
    low: float
    high: float
    n: int
    effective_n: float  # as many independent, equally weighted verdicts would tell as much


@dataclass(frozen=True, slots=True)
class Correction:
    """The rate that the labellers would have found; or no value, and a note that says why not."""

    value: float | None = None
    low: float = 0.0
    high: float = 1.0
    note: str | None = None


def pass_rate(tallies: Iterable[Tally]) -> Estimate:
    """Estimate the share of all traffic that would pass, from hash-selected scores alone.

    Each unit counts for 1/probability of them (Hájek's ratio estimator). The interval is Wilson's, at the effective
    sample size (Korn and Graubard 1998).
    """
    rows = [tally for tally in tallies if tally.scored and tally.units]
    for row in rows:
        if not (0 < row.probability <= 1 and 0 <= row.passed <= row.scored and row.units > 0):
            raise ValueError(f"impossible counts: {row}")
    if not rows:
        return Estimate(None, 0.0, 1.0, 0, 0.0)
    least = min(row.probability for row in rows)  # weights of at most 1 cannot overflow when squared
    weighted = [(units, scored * least / chance, passed * least / chance) for chance, scored, passed, units in rows]
    total = sum(units * size for units, size, _ in weighted)
    value = sum(units * passed for units, _, passed in weighted) / total
    effective_n = _effective_n(weighted, total)
    # A few heavy units move the rate in coarse steps. Without this continuity correction, which is zero where all
    # units weigh the same, simulated coverage falls to 92%.
    half_step = (max(size for _, size, _ in weighted) / total - 1 / sum(row.units for row in rows)) / 2
    low, _ = wilson_interval(min(1, max(0, value - half_step)) * effective_n, effective_n)
    _, high = wilson_interval(min(1, max(0, value + half_step)) * effective_n, effective_n)
    return Estimate(value, min(low, value), max(high, value), sum(row.units * row.scored for row in rows), effective_n)


def is_weighted(tallies: Iterable[Tally]) -> bool:
    """Tell whether the verdicts count unequally, so that their pass rate is not simply passes over verdicts."""
    return len({tally.probability for tally in tallies}) > 1


def sampled_share(seen: int, estimated: float, total: int, usual_weight: float = 1) -> Estimate:
    """Estimate the share of `total` traces that have a fault, which was `seen` in a sample and stands for `estimated`.

    The traces seen are a binomial count out of all, so the interval is Wilson's, scaled up by the sample's weight.
    Where none was seen, that is `usual_weight`.
    """
    total, weight = max(total, seen, 1), estimated / seen if seen else usual_weight
    low, high = wilson_interval(seen, total)
    return Estimate(min(estimated / total, 1), min(low * weight, 1), min(high * weight, 1), total, total / weight)


def _effective_n(weighted: list[tuple[int, float, float]], total: float) -> float:
    """Return the sample size that has the rate's variance, with the unit as the cluster.

    With equal weights and no clusters, it is n.
    """
    typical = sum(units * size**2 for units, size, _ in weighted) / total
    # Two imagined units, one all failed and one all passed, so that a sample which happens to hold no bad trace
    # does not conclude that failures never come together.
    padded = [*weighted, (1, typical, 0.0), (1, typical, typical)]
    padded_total = total + 2 * typical
    p = sum(units * passed for units, _, passed in padded) / padded_total
    spread = sum(units * (passed - p * size) ** 2 for units, size, passed in padded)
    spread_if_unanimous = sum(
        units * size * (passed * (1 - p) ** 2 + (size - passed) * p**2) for units, size, passed in padded
    )
    # Kish's size is the ceiling, as the few heavy units of a sample can agree by chance.
    whole_units = min(total / typical, p * (1 - p) * padded_total**2 / spread_if_unanimous - 2)
    return max(1.0, whole_units) * spread_if_unanimous / spread


def corrected_rate(judged: Estimate, tpr: Estimate, tnr: Estimate) -> Correction:
    """Apply Rogan and Gladen's (1978) correction, with an interval that carries the uncertainty of all three rates.

    The interval holds every true rate that could have led to the judged one, where the three Wilson intervals are
    combined by MOVER (Zou and Donner 2008).
    """
    if judged.value is None:
        return Correction(note="there are no sampled scores yet")
    if (why := too_weak(tpr, tnr)) or tpr.value is None or tnr.value is None:
        return Correction(note=why)
    seen, hit, reject = judged.value, tpr.value, tnr.value

    def could_be(rate: float) -> bool:
        gap = rate * hit + (1 - rate) * (1 - reject) - seen
        if gap > 0:
            return gap <= math.hypot(rate * (hit - tpr.low), (1 - rate) * (tnr.high - reject), judged.high - seen)
        return -gap <= math.hypot(rate * (tpr.high - hit), (1 - rate) * (reject - tnr.low), seen - judged.low)

    def edge(inside: float, outside: float) -> float:
        if could_be(outside):
            return outside
        for _ in range(40):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if could_be(middle) else (inside, middle)
        return inside

    value = min(1.0, max(0.0, (seen + reject - 1) / (hit + reject - 1)))
    if not could_be(value):
        return Correction(
            note="the judge does not behave as it did on the labels: label recent traces and calibrate again"
        )
    return Correction(value, edge(value, 0.0), edge(value, 1.0))


def too_weak(tpr: Estimate, tnr: Estimate) -> str | None:
    """Say why a judge with these rates cannot be corrected for, or return None if it can."""
    if tpr.value is None or tnr.value is None:
        return "the calibration needs both passing and failing labels"
    if tpr.value + tnr.value - 1 - math.hypot(tpr.value - tpr.low, tnr.value - tnr.low) < _WEAKEST_JUDGE:
        return (
            f"the judge is too weak to correct for, or has too few labels (weighted to stand for production, it "
            f"passes {tpr.value:.0%} of good outputs and fails {tnr.value:.0%} of bad ones; that rests on "
            f"{tpr.n} and {tnr.n} labels drawn at random)"
        )
    return None


def with_usual_probability(probabilities: Sequence[float | None]) -> list[float]:
    """Fill in the probability of each random label that states none, so that it weighs as the others do on average.

    Such labels are a fair sample by themselves, so any one weight suits them all.
    """
    weights = [1 / probability for probability in probabilities if probability]
    usual = len(weights) / sum(weights) if weights else 1.0
    return [probability or usual for probability in probabilities]
