"""Estimators for pass rates, repeated trials and agreement. Where one is undefined, the answer is None."""

from spanloop_evals._statistics import cohens_kappa, pass_at_k, pass_hat_k, wilson_interval

__all__ = ["cohens_kappa", "pass_at_k", "pass_hat_k", "wilson_interval"]
