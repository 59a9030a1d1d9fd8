"""When a change against an earlier window is real enough to alert on, though it is looked for every minute."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from spanloop_evals._statistics.rates import Tally, pass_rate

# A month has 44,640 minutes at most. With a test each of pass rate, latency and cost in every one, this makes
# 0.67 false alerts a month even if no two windows overlapped.
_ALPHA = 5e-6
# An open incident needs far less evidence to stay open, so that one change is not announced again and again.
_ALPHA_ONGOING = 0.05
_QUANTILES = (0.5, 0.95, 0.99)


@dataclass(frozen=True, slots=True)
class Change:
    measure: str  # "pass rate", "p50", "p95" or "p99"
    earlier: float
    recent: float
    earlier_n: int
    recent_n: int
    p_value: float


def pass_rate_drop(
    earlier: Iterable[Tally],
    recent: Iterable[Tally],
    *,
    min_drop: float = 0.02,
    ongoing: bool = False,
    windows: int = 1,
) -> Change | None:
    """Find a significant drop of at least `min_drop`, by Fisher's exact test on the effective counts.

    The two windows must not overlap. `ongoing` says that the last check found a drop; `windows` is how many lengths
    of recent window the caller tries at each check.
    """
    before, now = pass_rate(earlier), pass_rate(recent)
    if before.value is None or now.value is None or before.value - now.value < min_drop / (2 if ongoing else 1):
        return None
    p_value = chance_of_excess(
        round((1 - now.value) * now.effective_n),
        round(now.effective_n),
        round((1 - before.value) * before.effective_n),
        round(before.effective_n),
    )
    if p_value > (_ALPHA_ONGOING if ongoing else _ALPHA / windows):
        return None
    return Change("pass rate", before.value, now.value, before.n, now.n, p_value)


def rise(
    earlier: Mapping[float, int],
    recent: Mapping[float, int],
    *,
    min_rise: float = 0.25,
    ongoing: bool = False,
    windows: int = 1,
) -> Change | None:
    """Find a significant rise, by at least the share `min_rise`, in the median or the tail of latency or of cost.

    Each window maps a value, which may be rounded, to its number of traces. The test counts the traces above a
    quantile of the earlier window, so it assumes no distribution and one huge trace cannot set it off.
    """
    before, now = _Histogram(earlier), _Histogram(recent)
    if not before.n or not now.n:
        return None
    for quantile in _QUANTILES:
        was, is_now = before.quantile(quantile), now.quantile(quantile)
        if is_now <= was * (1 + min_rise / (2 if ongoing else 1)):
            continue
        p_value = chance_of_excess(now.above(was), now.n, before.above(was), before.n)
        if p_value <= (_ALPHA_ONGOING if ongoing else _ALPHA / windows) / len(_QUANTILES):
            return Change(f"p{quantile * 100:g}", was, is_now, before.n, now.n, p_value)
    return None


class _Histogram:
    def __init__(self, counts: Mapping[float, int]) -> None:
        self._values = sorted(counts)
        self._below = list(itertools.accumulate((counts[value] for value in self._values), initial=0))
        self.n = self._below[-1]

    def quantile(self, share: float) -> float:
        return self._values[bisect.bisect_left(self._below, share * self.n) - 1]

    def above(self, value: float) -> int:
        return self.n - self._below[bisect.bisect_right(self._values, value)]


def chance_of_excess(recent_bad: int, recent_n: int, earlier_bad: int, earlier_n: int) -> float:
    """Return the chance that the recent window would get this many of the bad ones, or more, if nothing had changed."""
    from scipy.stats import hypergeom

    return float(hypergeom.sf(recent_bad - 1, recent_n + earlier_n, recent_bad + earlier_bad, recent_n))
