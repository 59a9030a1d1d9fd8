import itertools
import math

import pytest
from scipy.stats import binomtest

from spanloop_evals import stats
from spanloop_evals._statistics.holdout import in_holdout


@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.999])
@pytest.mark.parametrize("n", [1, 2, 7, 50, 100_000])
def test_wilson_interval_agrees_with_scipy(n, confidence):
    for passed in {0, 1, n // 3, n - 1, n}:
        theirs = binomtest(passed, n).proportion_ci(confidence, method="wilson")
        assert stats.wilson_interval(passed, n, confidence=confidence) == pytest.approx(tuple(theirs), abs=1e-12)


def test_no_trials_rule_nothing_out():
    assert stats.wilson_interval(0, 0) == (0, 1)


@pytest.mark.parametrize(("passed", "n"), [(-1, 5), (6, 5), (math.nan, 5), (1, math.inf)])
def test_impossible_counts_are_refused(passed, n):
    with pytest.raises(ValueError, match="between 0 and n"):
        stats.wilson_interval(passed, n)
    with pytest.raises(ValueError, match="between 0 and n"):
        stats.pass_at_k(n, passed, 1)


def test_pass_k_estimators_equal_the_share_of_all_subsets():
    for n in range(1, 7):
        for passed, k in itertools.product(range(n + 1), range(1, n + 1)):
            subsets = list(itertools.combinations([True] * passed + [False] * (n - passed), k))
            assert stats.pass_at_k(n, passed, k) == pytest.approx(sum(map(any, subsets)) / len(subsets))
            assert stats.pass_hat_k(n, passed, k) == pytest.approx(sum(map(all, subsets)) / len(subsets))


def test_pass_k_is_undefined_with_too_few_trials():
    assert stats.pass_at_k(2, 2, 3) is None
    assert stats.pass_hat_k(0, 0, 1) is None
    with pytest.raises(ValueError, match="at least 1"):
        stats.pass_hat_k(3, 1, 0)


def test_kappa():
    a = ["yes"] * 25 + ["no"] * 25
    b = ["yes"] * 20 + ["no"] * 5 + ["yes"] * 10 + ["no"] * 15
    assert stats.cohens_kappa(a, b) == pytest.approx((0.7 - 0.5) / (1 - 0.5))
    assert stats.cohens_kappa([0, 1, 2], [0, 1, 2]) == 1
    assert stats.cohens_kappa([True, False], [False, True]) == -1
    assert stats.cohens_kappa([True, True], [True, True]) is None
    assert stats.cohens_kappa([], []) is None
    with pytest.raises(ValueError, match="2 and 1 labels"):
        stats.cohens_kappa([1, 0], [1])


def test_the_holdout_never_changes_and_has_its_share():
    assert [n for n in range(20) if in_holdout(f"case-{n}")] == [8, 10, 11, 16, 17, 19]
    assert sum(in_holdout(str(n)) for n in range(10_000)) == pytest.approx(3000, abs=150)
    assert all(in_holdout(str(n), 0.5) for n in range(500) if in_holdout(str(n), 0.2))
