"""Intervals and tests whose unit is the case, since the trials of one case are not independent."""

from __future__ import annotations

import math
from collections.abc import Mapping
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def mean_interval(counts: Mapping[float, float], least: float = 0.0, most: float = 1.0) -> tuple[float, float]:
    """Return a 95% score interval for the mean of values between `least` and `most`, given how often each occurred.

    On passes and failures it is Wilson's (1927) interval, and on paired differences of them Tango's (1998). Values in
    between, such as a case's rate over several trials, get the same multinomial score test. It allows for extremes
    that were not seen, so it never has zero width.
    """
    if not sum(counts.values()):
        return least, most
    return _lower_bound(counts, least), 0.0 - _lower_bound({-value: n for value, n in counts.items()}, -most)


def _lower_bound(counts: Mapping[float, float], least: float) -> float:
    n = sum(counts.values())
    mean = sum(value * count for value, count in counts.items()) / n
    if mean - least < 1e-12:
        return least

    def rejected(guess: float) -> bool:
        # The likeliest distribution with this mean weighs x by 1 / (1 + t(x - guess)), and the score statistic is
        # n t (mean - guess). So compare its t with the one at which the statistic is z squared.
        tilt = _Z**2 / (n * (mean - guess))
        if tilt * (guess - least) >= 1:
            return False
        return sum(count * (x - guess) / (1 + tilt * (x - guess)) for x, count in counts.items()) > 0

    low, high = least, mean
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if rejected(middle) else (low, middle)
    return low


def chance_of_gain(changes: Mapping[int, int]) -> float:
    """Return the exact one-sided p-value of the sign-flip test: how likely so large a sum is by chance.

    `changes` counts the cases by their change in passes. With one trial a case this is McNemar's exact test.
    """
    import numpy as np

    # Entry i is the chance that the changes which come out positive add up to i.
    chances = np.ones(1)
    for change, count in changes.items():
        if size := abs(change):
            log_ways = [-math.lgamma(k + 1) - math.lgamma(count - k + 1) for k in range(count + 1)]
            spread = np.zeros(size * count + 1)
            spread[::size] = np.exp(np.array(log_ways) + math.lgamma(count + 1) - count * math.log(2))
            chances = np.convolve(chances, spread)
    gained = sum(change * count for change, count in changes.items() if change > 0)
    return min(1.0, float(chances[gained:].sum()))


def corrected_level(level: float, changed: list[int]) -> float:
    """Return the level for each of several sign-flip tests, given how many cases changed in each.

    Bonferroni's correction, counting only tests with enough changes ever to be significant (Tarone 1990).
    """
    floors = sorted(0.5**count for count in changed)
    tests = 1
    while tests < len(floors) and floors[tests] <= level / tests:
        tests += 1
    return level / tests
