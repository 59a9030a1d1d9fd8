"""Estimators, intervals and tests, which runs, live rules and A/B tests share."""

from spanloop_evals._statistics.clustered import chance_of_gain, corrected_level, mean_interval
from spanloop_evals._statistics.drift import chance_of_excess, pass_rate_drop, rise
from spanloop_evals._statistics.estimators import cohens_kappa, pass_at_k, pass_hat_k, wilson_interval
from spanloop_evals._statistics.holdout import in_holdout
from spanloop_evals._statistics.numbers import Bin, Distribution, Repeated, distribution, distribution_of, mean_change
from spanloop_evals._statistics.rates import (
    Correction,
    Estimate,
    Tally,
    corrected_rate,
    is_weighted,
    pass_rate,
    sampled_share,
    too_weak,
    with_usual_probability,
)

__all__ = [
    "Bin",
    "Correction",
    "Distribution",
    "Estimate",
    "Repeated",
    "Tally",
    "chance_of_excess",
    "chance_of_gain",
    "cohens_kappa",
    "corrected_level",
    "corrected_rate",
    "distribution",
    "distribution_of",
    "in_holdout",
    "is_weighted",
    "mean_change",
    "mean_interval",
    "pass_at_k",
    "pass_hat_k",
    "pass_rate",
    "pass_rate_drop",
    "rise",
    "sampled_share",
    "too_weak",
    "wilson_interval",
    "with_usual_probability",
]
