import math
import random

import pytest

from spanloop_evals._ab.comparison import Assigned, Observed, Units, compare_arms
from spanloop_evals.stats import wilson_interval

EVEN = {"a": 0.5, "b": 0.5}


def figures(kind, a, b):
    assigned = [Assigned("a", EVEN, 50), Assigned("b", EVEN, 50)]
    return compare_arms("t", assigned, [Observed(kind, "m", {"a": a, "b": b})]).metrics[0].arms


def user_size(rng):
    """Most users come once or twice, and a few come dozens of times."""
    return min(int(rng.paretovariate(1.3)), 100)


def rated_users(rng, count, rate):
    sizes = [(user_size(rng), rng.betavariate(3 * rate, 3 * (1 - rate))) for _ in range(count)]
    return [Units(size, sum(rng.random() < own for _ in range(size))) for size, own in sizes]


def timed_users(rng, count, mean):
    sizes = [(user_size(rng), rng.lognormvariate(-0.125, 0.5)) for _ in range(count)]
    return [Units(n, sum(mean * own * rng.lognormvariate(-0.32, 0.8) for _ in range(n))) for n, own in sizes]


@pytest.mark.parametrize("counts", [(15, 15), (100, 100), (180, 20)])
@pytest.mark.parametrize(
    ("kind", "users", "truths"), [("score", rated_users, (0.85, 0.7)), ("latency", timed_users, (800, 1000))]
)
def test_intervals_cover_the_truth_when_a_users_traces_are_alike(kind, users, truths, counts):
    rng, rounds = random.Random(1), 500
    covered = [0, 0, 0]
    for _ in range(rounds):
        a, b = figures(kind, *(users(rng, count, truth) for count, truth in zip(counts, truths, strict=True)))
        aims = (a.interval, truths[0]), (b.interval, truths[1]), (b.difference_interval, truths[1] - truths[0])
        covered = [hits + (low <= truth <= high) for hits, ((low, high), truth) in zip(covered, aims, strict=True)]
    assert min(covered) / rounds >= 0.92


def test_identical_arms_get_a_verdict_on_any_metric_at_most_one_time_in_twenty():
    rng, rounds, called = random.Random(2), 400, 0
    for _ in range(rounds):
        observed = [
            Observed(kind, "m", {arm: users(rng, 50, truth) for arm in "abc"})
            for kind, users, truth in [
                ("score", rated_users, 0.8),
                ("errors", rated_users, 0.1),
                ("cost", timed_users, 1),
            ]
        ]
        result = compare_arms("t", [Assigned(arm, {}, 50) for arm in "abc"], observed)
        assert result.comparisons == 6
        called += any(arm.verdict in ("better", "worse") for metric in result.metrics for arm in metric.arms)
    assert called / rounds <= 0.05


def test_a_real_change_is_found_and_named_by_what_is_good():
    rng = random.Random(3)
    rates, times = (
        [rated_users(rng, 1000, rate) for rate in (0.7, 0.85)],
        [timed_users(rng, 1000, ms) for ms in (8, 12)],
    )
    verdicts = [figures(kind, *rates)[1].verdict for kind in ("score", "feedback", "errors")]
    assert verdicts == ["better", "better", "worse"]
    assert (figures("latency", *times)[1].verdict, figures("cost", *times[::-1])[1].verdict) == ("worse", "better")


def test_many_traces_of_a_few_users_decide_nothing():
    _, b = figures("score", [Units(500, 500, 3)], [Units(500, 0, 3)])
    assert (b.difference, b.verdict) == (-1, "inconclusive")
    _, b = figures("latency", [Units(500, 500, 3)], [Units(500, 5000, 3)])
    assert (b.value, b.interval, b.verdict) == (10, None, "inconclusive")


def test_with_one_trace_a_unit_the_intervals_are_wilsons_and_newcombes():
    # Newcombe 1998, example (a): 56/70 - 48/80 is 0.0524 to 0.3339.
    a, b = figures("score", [Units(1, 1, 48), Units(1, 0, 32)], [Units(1, 1, 56), Units(1, 0, 14)])
    assert a.interval == pytest.approx(wilson_interval(48, 80))
    assert b.difference_interval == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_grouped_units_give_the_same_as_listed_ones():
    listed = [Units(2, total) for total in (1, 3) * 6] + [Units(5, 20)]
    grouped = [Units(2, 2, units=12, spread=1), Units(5, 20)]
    a, b = figures("cost", listed, grouped)
    assert (a.value, *a.interval) == pytest.approx((b.value, *b.interval))


def test_rounding_is_no_difference_and_an_arm_without_data_has_no_figure():
    assert figures("cost", [Units(1, 0.3, 50)], [Units(1, 0.1 + 0.2, 50)])[1].verdict == "inconclusive"
    _, b = figures("feedback", [Units(1, 1, 50)], [])
    assert (b.value, b.interval, b.difference, b.verdict) == (None, None, None, "inconclusive")


@pytest.mark.parametrize(
    ("shares", "seen", "uneven"),
    [
        (EVEN, {"a": 520, "b": 480}, False),
        (EVEN, {"a": 600, "b": 400}, True),
        (EVEN, {"a": 30}, True),
        ({"a": 0.9, "b": 0.1}, {"a": 905, "b": 95}, False),
        ({"a": 0.9, "b": 0.1}, {"a": 500, "b": 500}, True),
        ({"a": 0.999, "b": 0.001}, {"a": 30, "b": 1}, False),
        ({}, {"a": 900, "b": 100}, True),
    ],
)
def test_the_split_is_held_against_the_intended_weights(shares, seen, uneven):
    result = compare_arms("t", [Assigned(arm, shares, units) for arm, units in seen.items()], [])
    assert result.uneven_split == uneven == any("Uneven split" in warning for warning in result.warnings)
    assert math.isclose(sum(arm.intended_share for arm in result.arms), 1)


def test_a_ramp_is_no_uneven_split_but_is_pointed_out():
    early = {"a": 0.9, "b": 0.1}
    assigned = [Assigned("a", early, 900), Assigned("b", early, 100)]
    result = compare_arms("t", assigned + [Assigned(arm, EVEN, 500, first_ns=86_400 * 10**9) for arm in "ab"], [])
    assert not result.uneven_split
    assert "since 1970-01-02T00:00:00Z" in result.warnings[0]


def test_the_control_is_chosen_by_name():
    assigned = [Assigned(arm, {}, 5) for arm in ("a", "Control", "A")]
    assert compare_arms("t", assigned, []).control == "Control"
    assert [arm.arm for arm in compare_arms("t", assigned, [], "a").arms] == ["a", "A", "Control"]
    with pytest.raises(ValueError, match="no arm 'x'; its arms are A, Control, a"):
        compare_arms("t", assigned, [], "x")
