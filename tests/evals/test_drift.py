from functools import partial

import numpy as np
import pytest
from scipy.stats import fisher_exact

from spanloop_evals._statistics.drift import pass_rate_drop, rise
from spanloop_evals._statistics.rates import Tally
from tests.evals import simulated_traffic as sim


def window(passed, failed, spans=1):
    return [Tally(0.1, spans, spans, passed), Tally(0.1, spans, 0, failed)]


def test_a_drop_is_fishers_exact_test():
    change = pass_rate_drop(window(900, 100), window(60, 40))
    assert (change.earlier, change.recent, change.earlier_n, change.recent_n) == (0.9, 0.6, 1000, 100)
    assert change.p_value == pytest.approx(fisher_exact([[900, 100], [60, 40]], alternative="greater").pvalue)


@pytest.mark.parametrize(
    ("earlier", "recent"),
    [
        (window(900, 100), window(1, 2)),
        (window(900, 100), window(100, 0)),
        (window(900_000, 100_000), window(89_000, 11_000)),
        (window(90, 10, spans=50), window(7, 3, spans=50)),
        ([], window(0, 100)),
        (window(100, 0), []),
    ],
    ids=["too few", "a gain", "sure but slight", "three bad traces", "no past", "no present"],
)
def test_what_is_not_a_drop(earlier, recent):
    assert pass_rate_drop(earlier, recent) is None


def test_an_incident_stays_open_on_less_evidence_than_opens_it():
    assert pass_rate_drop(window(900, 100), window(80, 20)) is None
    assert pass_rate_drop(window(900, 100), window(80, 20), ongoing=True)
    assert pass_rate_drop(window(900, 100), window(89, 11), ongoing=True) is None


def test_a_rise_is_found_in_the_median_or_in_the_tail_but_not_in_one_trace():
    usual = {1.0: 6000, 2.0: 4000}
    assert rise(usual, {2.0: 100}).measure == "p50"
    tail = rise(usual, {1.0: 60, 2.0: 30, 30.0: 10})
    assert (tail.measure, tail.earlier, tail.recent) == ("p95", 2, 30)
    assert rise({0: 1000}, {0.01: 50}).recent == 0.01
    for recent in ({1.0: 10, 1e9: 1}, {1.1: 6000, 2.2: 4000}, {0.1: 1000}, {}):
        assert rise(usual, recent) is None


@pytest.mark.parametrize(
    ("traffic", "before", "after", "decide", "days"),
    [(sim.scores, (2, 0.9), (2, 0.55), sim.drop, 30), (sim.durations, (2,), (2, 2.5), sim.rise, 7)],
    ids=["pass rate", "latency"],
)
def test_steady_traffic_is_quiet_and_a_change_is_announced_once(traffic, before, after, decide, days):
    rng = np.random.default_rng(0)
    steady, changed = partial(traffic, rng, *before), partial(traffic, rng, *after)
    assert list(sim.alerts((steady() for _ in range(days * 1440)), decide)) == []
    assert [len(sim.minutes_to_alert(steady, changed, decide)) for _ in range(3)] == [1, 1, 1]
