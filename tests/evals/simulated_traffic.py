"""Seeded traffic with a known truth, for the tests of rates and alerts and for benchmarks/estimators.py."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from spanloop_evals._calibration.agreement import calibrate, correct
from spanloop_evals._calibration.labelled import Labelled
from spanloop_evals._evaluation.runner import Result
from spanloop_evals._statistics import drift
from spanloop_evals._statistics.rates import Tally, pass_rate

MINUTES_A_MONTH = 43_200
RECENT_MINUTES, EARLIER_MINUTES = 60, 1440


@dataclass(frozen=True)
class Day:
    """A day of traffic in equal periods, each with its own sample rate and true pass rate."""

    periods: tuple[tuple[float, float], ...] = ((0.2, 0.95), (0.05, 0.85), (0.02, 0.6))
    traces: int = 9000
    spans: int = 1  # the most in a trace; a trace's spans tend to pass or fail together
    tpr: float = 1.0
    tnr: float = 1.0
    labels: int = 0
    stratified: bool = False  # label as many of the judge's failures as of its passes

    @property
    def truth(self):
        return np.mean([rate for _, rate in self.periods])


def estimates(day, rng):
    """The rate as we report it, its correction, and the plain rate of every score that the rule has."""
    probability, rate = np.array(day.periods)[rng.integers(len(day.periods), size=day.traces)].T
    scored = rng.integers(1, day.spans + 1, day.traces)
    good = rng.binomial(scored, rng.beta(rate / 2, (1 - rate) / 2))
    passed = rng.binomial(good, day.tpr) + rng.binomial(scored - good, 1 - day.tnr)
    sampled = rng.random(day.traces) < probability
    # Thumbs-downs come later, mostly for bad answers. They add scores, and a sampled trace keeps its probability.
    thumbed_down = rng.random(day.traces) < np.where(good < scored, 0.2, 0.005)
    rows = Counter(zip(probability[sampled].tolist(), scored[sampled].tolist(), passed[sampled].tolist(), strict=True))
    judged = pass_rate(Tally(*row, units) for row, units in rows.items())
    pooled = pass_rate(
        [
            Tally(1, 1, 1, passed[sampled | thumbed_down].sum()),
            Tally(1, 1, 0, (scored - passed)[sampled | thumbed_down].sum()),
        ]
    )
    calibration = calibrate("judge", "1", _labels(day, rng, good, passed, thumbed_down)) if day.labels else None
    return judged, correct(judged, calibration, "1"), pooled


def _labels(day, rng, good, passed, thumbed_down):
    chance = np.full(day.traces, day.labels / day.traces)
    if day.stratified:
        chance /= 2 * np.where(passed, passed.mean(), 1 - passed.mean())
    drawn = rng.random(day.traces) < chance
    chosen = {n: ("passes" if passed[n] else "failures") if day.stratified else "random" for n in np.flatnonzero(drawn)}
    complaints = np.flatnonzero(thumbed_down & ~drawn & (passed > good))[:20]  # people also label the judge's misses
    return [
        (
            Labelled(
                id=str(n),
                unit=str(n),
                label=bool(good[n]),
                selected_by=how,
                probability=None if how == "filter" else float(chance[n]),
            ),
            Result(evaluator="judge", version="1", outcome="pass" if passed[n] else "fail"),
        )
        for n, how in (chosen | dict.fromkeys(complaints, "filter")).items()
    ]


def coverage(day, runs, seed=0):
    """How often each interval holds the truth. Ours is the corrected one where there are labels."""
    rng = np.random.default_rng(seed)
    results = [estimates(day, rng) for _ in range(runs)]
    ours = [corrected if day.labels else judged for judged, corrected, _ in results]
    given = [estimate for estimate in ours if estimate.value is not None]
    return {
        "given": len(given) / runs,
        "covered": np.mean([each.low <= day.truth <= each.high for each in given]) if given else None,
        "width": np.mean([each.high - each.low for each in given]) if given else None,
        "pooled_covered": np.mean([pooled.low <= day.truth <= pooled.high for *_, pooled in results]),
    }


def scores(rng, per_minute, rate, spans=1):
    """One minute of a rule's scores."""
    sizes = rng.integers(1, spans + 1, rng.poisson(per_minute))
    passed = rng.binomial(sizes, rng.beta(rate / 2, (1 - rate) / 2, len(sizes)))
    return Counter(zip(sizes.tolist(), passed.tolist(), strict=True))


def durations(rng, per_minute, factor=1.0, slow_share=0.02):
    """One minute of log-normal latencies or costs with a Pareto tail, rounded to steps of 10%."""
    n = rng.poisson(per_minute)
    values = factor * rng.lognormal(0, 0.6, n) * np.where(rng.random(n) < slow_share, 5 + 5 * rng.pareto(1.2, n), 1)
    return Counter((1.1 ** np.round(np.log(values) / np.log(1.1))).tolist())


def drop(earlier, recent, ongoing):
    windows = ([Tally(0.05, *row, units) for row, units in window.items()] for window in (earlier, recent))
    return drift.pass_rate_drop(*windows, ongoing=ongoing)


def rise(earlier, recent, ongoing):
    return drift.rise(earlier, recent, ongoing=ongoing)


def alerts(minutes, decide, check_from=0):
    """The minutes at which an incident opens, comparing the last hour with the day before it every minute."""
    history, earlier, recent, ongoing = deque(), Counter(), Counter(), False
    for now, counts in enumerate(minutes):
        history.appendleft(counts)
        recent.update(counts)
        if len(history) > RECENT_MINUTES:
            recent.subtract(history[RECENT_MINUTES])
            earlier.update(history[RECENT_MINUTES])
        if len(history) > RECENT_MINUTES + EARLIER_MINUTES:
            earlier.subtract(history.pop())
        if now >= check_from:
            was, ongoing = ongoing, decide(earlier, recent, ongoing) is not None
            if ongoing and not was:
                yield now


def minutes_to_alert(steady, changed, decide):
    """The alerts in the two hours after a change that follows a steady day."""
    start = RECENT_MINUTES + EARLIER_MINUTES
    minutes = (steady() if now < start else changed() for now in range(start + 120))
    return [now - start + 1 for now in alerts(minutes, decide, check_from=start)]
