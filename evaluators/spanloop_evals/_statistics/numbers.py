"""Scores that are numbers: their mean with its interval, and how they are spread."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from spanloop_evals._statistics.clustered import mean_interval

_BINS = 10
_FEWEST_UNITS = 10  # for an interval of numbers whose scale is not known
_STEPS = 500  # the values are rounded to this many parts of their range, which keeps the interval quick


class Repeated(NamedTuple):
    """A value that occurred `times`, each of them selected with `probability`."""

    value: float
    times: int = 1
    probability: float = 1.0


@dataclass(frozen=True, slots=True)
class Bin:
    """The share of the values from `low` to `high`. Where there are few distinct values, each has its own."""

    low: float
    high: float
    share: float


@dataclass(frozen=True, slots=True)
class Distribution:
    """Numbers from `units` traces, sessions or cases. The mean gives each unit the same weight."""

    values: int
    units: int
    mean: float
    interval: tuple[float, float] | None  # 95%; None where the numbers are too few, or too alike, to tell
    lowest: float
    p5: float
    median: float
    highest: float
    bins: list[Bin]


def distribution(values: Iterable[Repeated], unit_means: Iterable[Repeated]) -> Distribution | None:
    """Describe numbers, given each of them and the mean of each unit's. Return None if there are none."""
    each, units = sorted(values), list(unit_means)
    if not each or not units:
        return None
    shares = _shares(each)
    return Distribution(
        values=sum(one.times for one in each),
        units=sum(one.times for one in units),
        mean=math.fsum(value * share for value, share in _shares(units).items()),
        interval=_interval(units, _scale(list(shares))),
        lowest=each[0].value,
        p5=_quantile(shares, 0.05),
        median=_quantile(shares, 0.5),
        highest=each[-1].value,
        bins=_bins(shares),
    )


def distribution_of(by_unit: Iterable[Sequence[float]]) -> Distribution | None:
    """Describe the numbers of units that were all taken, such as the cases of a run."""
    units = [values for values in by_unit if values]
    return distribution((Repeated(x) for values in units for x in values), (Repeated(fmean(each)) for each in units))


def mean_change(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> tuple[float, tuple[float, float] | None]:
    """Return the mean of each unit's change from its old numbers to its new ones, and the 95% interval."""
    changes = [fmean(new) - fmean(old) for old, new in pairs]
    scale = _scale(sorted({value for pair in pairs for values in pair for value in values}))
    reach = scale and (scale[0] - scale[1], scale[1] - scale[0])
    return fmean(changes), _interval([Repeated(change) for change in changes], reach)


def _shares(values: Iterable[Repeated]) -> dict[float, float]:
    weights: dict[float, float] = defaultdict(float)
    for value, times, probability in values:
        weights[value] += times / probability
    total = sum(weights.values())
    return {value: weight / total for value, weight in weights.items()}


def _scale(ordered: Sequence[float]) -> tuple[float, float] | None:
    """Return the usual scale that the values fit: ratings from 1 to 5, or shares from 0 to 1."""
    if ordered[-1] > 1 and set(ordered) <= {1, 2, 3, 4, 5}:
        return 1, 5
    return (0, 1) if ordered[0] >= 0 and ordered[-1] <= 1 else None


def _interval(units: Sequence[Repeated], scale: tuple[float, float] | None) -> tuple[float, float] | None:
    """Return the score interval of the mean, at the effective number of units (Kish 1965).

    It allows for values at the ends of the scale that were not seen. Without a known scale, those ends are taken to
    lie as far beyond the values as the values lie apart, and not across zero from all of them.
    """
    least, most = min(units).value, max(units).value
    if scale is None:
        if least == most or sum(one.times for one in units) < _FEWEST_UNITS:
            return None
        scale = max(2 * least - most, 0 if least >= 0 else -math.inf), 2 * most - least
    start, width = scale[0], scale[1] - scale[0]
    rarest = min(one.probability for one in units)
    weights = [(one.times, rarest / one.probability) for one in units]
    size = sum(times * weight for times, weight in weights) ** 2 / sum(times * weight**2 for times, weight in weights)
    steps: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for value, share in _shares(units).items():
        place = min(max((value - start) / width, 0), 1)
        steps[round(place * _STEPS)].append((place, share * size))
    counts = {sum(x * n for x, n in step) / (total := sum(n for _, n in step)): total for step in steps.values()}
    low, high = mean_interval(counts)
    return start + low * width, start + high * width


def _quantile(shares: Mapping[float, float], level: float) -> float:
    reached = 0.0
    return next((value for value, share in shares.items() if (reached := reached + share) >= level - 1e-9), max(shares))


def _bins(shares: Mapping[float, float]) -> list[Bin]:
    if len(shares) <= _BINS + 1:
        return [Bin(value, value, share) for value, share in shares.items()]
    low, high = (0, 1) if _scale(list(shares)) else (min(shares), max(shares))
    width, sums = (high - low) / _BINS, [0.0] * _BINS
    for value, share in shares.items():
        sums[min(int((value - low) / width + 1e-9), _BINS - 1)] += share
    filled = [place for place, share in enumerate(sums) if share]
    return [Bin(low + n * width, low + (n + 1) * width, sums[n]) for n in range(filled[0], filled[-1] + 1)]
