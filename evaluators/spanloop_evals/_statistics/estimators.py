"""Estimators for pass rates, repeated trials and agreement. Where one is undefined, the answer is None."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from statistics import NormalDist


def wilson_interval(passed: float, n: float, *, confidence: float = 0.95) -> tuple[float, float]:
    """Return the score interval for a proportion (Wilson 1927), as low and high. With no trials it is all of 0 to 1.

    The counts may be fractional, as an effective sample size is.
    """
    _check_counts(passed, n)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    if n == 0:
        return 0.0, 1.0
    centre = (passed + z * z / 2) / (n + z * z)
    half_width = z * math.sqrt(passed * (n - passed) / n + z * z / 4) / (n + z * z)
    return (
        0.0 if passed == 0 else max(0.0, centre - half_width),
        1.0 if passed == n else min(1.0, centre + half_width),
    )


def pass_at_k(n: int, passed: int, k: int) -> float | None:
    """Estimate the chance that any of `k` trials passes, from `passed` of `n`; None with fewer than `k` trials.

    The unbiased estimator of Chen et al. 2021, "Evaluating Large Language Models Trained on Code".
    """
    _check_counts(passed, n)
    all_fail = pass_hat_k(n, n - passed, k)
    return None if all_fail is None else 1 - all_fail


def pass_hat_k(n: int, passed: int, k: int) -> float | None:
    """Estimate the chance that all of `k` trials pass, from `passed` of `n`; None with fewer than `k` trials.

    The unbiased estimator of Yao et al. 2024, "τ-bench", which writes it pass^k.
    """
    _check_counts(passed, n)
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return math.comb(passed, k) / math.comb(n, k) if k <= n else None


def cohens_kappa(a: Iterable[Hashable], b: Iterable[Hashable]) -> float | None:
    """Return two raters' agreement beyond chance (Cohen 1960), from their labels of the same items in the same order.

    None where chance alone explains everything: with no items, or where both raters only ever give one same label.
    """
    first, second = list(a), list(b)
    if len(first) != len(second):
        raise ValueError(f"the raters must label the same items, but gave {len(first)} and {len(second)} labels")
    n = len(first)
    agreed = sum(bool(x == y) for x, y in zip(first, second, strict=True))
    counts = Counter(second)
    by_chance = sum(count * counts[label] for label, count in Counter(first).items())
    return (n * agreed - by_chance) / (n * n - by_chance) if by_chance != n * n else None


def _check_counts(passed: float, n: float) -> None:
    if not 0 <= passed <= n < math.inf:
        raise ValueError(f"passed must lie between 0 and n, but passed is {passed} and n is {n}")
