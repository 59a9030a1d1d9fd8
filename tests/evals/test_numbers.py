"""Numbers from evaluators: their interval's coverage, and how reports show them."""

import random

import pytest

from spanloop_evals import Case, Score, compare, run_experiment
from spanloop_evals._statistics import Repeated, distribution, distribution_of

SOURCES = {
    "ratings with rare ones": (lambda rng: 1 if rng.random() < 0.05 else 5, 4.8),
    "shares": (lambda rng: rng.betavariate(8, 2), 0.8),
    "skewed amounts": (lambda rng: rng.expovariate(1 / 500), 500),
    "signed": (lambda rng: rng.gauss(-3, 10), -3),
}


@pytest.mark.parametrize("size", [15, 80])
@pytest.mark.parametrize("name", SOURCES)
def test_the_interval_covers_the_mean(name, size):
    (draw, mean), rng = SOURCES[name], random.Random(0)
    intervals = [distribution_of([draw(rng)] for _ in range(size)).interval for _ in range(1000)]
    assert sum(low <= mean <= high for low, high in intervals) >= 920


def test_weights_undo_a_change_of_sample_rate():
    values = [Repeated(1, 10, 0.1), Repeated(5, 100, 1.0)]
    found = distribution(values, values)
    assert (found.mean, found.bins[0].share, found.values) == (3, 0.5, 110)
    assert found.interval[1] - found.interval[0] > 1  # as wide as 36 equal scores would give, and not 110


def test_no_interval_has_zero_width():
    assert distribution_of([[5]] * 3).interval[0] < 3
    assert distribution_of([[250]] * 30).interval is None and distribution_of([[1e12], [3]]).interval is None


def test_reports_and_comparisons_show_the_mean_and_the_low_end():
    def rating(output):
        return Score(True, value=output, reason="<b>")

    cases = [Case(id=f"<i>{n}", input=n) for n in range(40)]
    base, new = (run_experiment(cases, task, [rating]) for task in (lambda n: 4, lambda n: 1 if n < 5 else 5))
    assert "4.5 (3.96 to 4.78)" in str(new) and "12.5% are 1" in str(new) and "12.5% are 1" in new._repr_html_()
    change = compare(base, new)
    assert change.numbers[0].difference == 0.5 and change.verdict == compare(base, base).verdict
    assert "+0.5 (" in change._repr_html_() and "+0.5" in str(change) and "<table>" in change._repr_html_()
    failed = run_experiment(cases[:1], lambda n: 0, [lambda output: False])._repr_html_()
    assert "&lt;i&gt;0" in failed and "<i>" not in failed
