import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop_evals._calibration import agreement
from spanloop_evals._statistics.rates import Tally, corrected_rate, pass_rate
from spanloop_evals.stats import wilson_interval
from tests.evals.simulated_traffic import Day, coverage


def plain(passed, n, probability=1.0):
    return pass_rate([Tally(probability, 1, 1, passed), Tally(probability, 1, 0, n - passed)])


@pytest.mark.parametrize(("passed", "n"), [(0, 1), (1, 1), (7, 10), (50, 50), (1, 10**9)])
def test_at_one_sample_rate_it_is_the_plain_rate_with_wilsons_interval(passed, n):
    rate = plain(passed, n, 0.05)
    assert (rate.value, rate.n) == (passed / n, n)
    assert (rate.low, rate.high) == pytest.approx(wilson_interval(passed, n))


def test_a_score_counts_for_the_traffic_that_it_stands_for():
    rate = pass_rate([Tally(1.0, 1, 1, 900), Tally(0.01, 1, 0, 1)])
    assert (rate.value, rate.n) == (pytest.approx(0.9), 901)
    assert rate.effective_n < 100


def test_spans_that_fail_together_count_as_one():
    together = pass_rate([Tally(1, 10, 10, 80), Tally(1, 10, 0, 20)])
    apart = pass_rate([Tally(1, 10, 7, 30), Tally(1, 10, 8, 40), Tally(1, 10, 9, 30)])
    assert together.value == apart.value == 0.8
    assert together.effective_n == pytest.approx(100) and apart.effective_n > 500


def test_no_scores_give_no_rate_and_impossible_ones_an_error():
    assert (pass_rate([]).value, pass_rate([Tally(0.1, 0, 0, 5)]).high) == (None, 1)
    for tally in (Tally(0, 1, 1), Tally(0.5, 1, 2), Tally(math.nan, 1, 1)):
        with pytest.raises(ValueError, match="impossible"):
            pass_rate([tally])


tallies = st.integers(1, 1000).flatmap(
    lambda n: st.builds(Tally, st.floats(1e-12, 1), st.just(n), st.integers(0, n), st.integers(1, 10**9))
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(tallies, min_size=1, max_size=5))
def test_an_interval_holds_its_value_and_has_a_width(rows):
    rate = pass_rate(rows)
    assert 0 <= rate.low <= rate.value <= rate.high <= 1 and rate.low < rate.high
    fixed = corrected_rate(rate, plain(90, 100), plain(40, 50))
    assert fixed.note if fixed.value is None else 0 <= fixed.low <= fixed.value <= fixed.high <= 1


def test_the_correction_undoes_a_known_bias_and_carries_the_labels_uncertainty():
    judged = plain(82_000, 100_000)  # 70% good, and the judge passes all of those and 40% of the rest
    few, many = (corrected_rate(judged, plain(n, n), plain(n * 6 // 10, n)) for n in (50, 5000))
    assert few.value == many.value == pytest.approx(0.7)
    assert few.low < many.low < 0.7 < many.high < few.high


@pytest.mark.parametrize(
    ("judged", "tpr", "tnr", "note"),
    [
        ((80, 100), (80, 100), (25, 100), "too weak"),
        ((80, 100), (2, 2), (1, 1), "too few labels"),
        ((80, 100), (50, 50), (0, 0), "both passing and failing"),
        ((0, 0), (50, 50), (50, 50), "no sampled scores"),
        ((1000, 1000), (80, 100), (90, 100), "calibrate again"),
    ],
)
def test_where_it_cannot_correct_it_says_why(judged, tpr, tnr, note):
    correction = corrected_rate(plain(*judged), plain(*tpr), plain(*tnr))
    assert correction.value is None and note in correction.note


@pytest.mark.parametrize(
    ("day", "runs"),
    [
        (Day(traces=3000), 1000),
        (Day(traces=1500, spans=12), 1000),
        (Day(traces=3000, tpr=0.97, tnr=0.7, labels=100), 400),
        (Day(traces=3000, tpr=0.97, tnr=0.7, labels=100, stratified=True), 400),
    ],
    ids=["changing sample rate", "span rule", "biased judge", "biased judge, stratified labels"],
)
def test_intervals_cover_the_truth_where_a_plain_rate_does_not(day, runs, monkeypatch):
    monkeypatch.setattr(agreement, "_KAPPA_DRAWS", 40)  # no rate depends on kappa
    found = coverage(day, runs)
    assert found["given"] > 0.95 and found["covered"] >= 0.93 and found["width"] < 0.4
    assert found["pooled_covered"] < 0.5
