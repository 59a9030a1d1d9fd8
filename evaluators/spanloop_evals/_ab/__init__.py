"""A/B tests on live traffic: how their arms are compared."""

from spanloop_evals._ab.comparison import CONTROLS, RATES, AbResult, Assigned, Kind, Observed, Units, compare_arms
from spanloop_evals._ab.document import ab_document, tests_document

__all__ = [
    "CONTROLS",
    "RATES",
    "AbResult",
    "Assigned",
    "Kind",
    "Observed",
    "Units",
    "ab_document",
    "compare_arms",
    "tests_document",
]
