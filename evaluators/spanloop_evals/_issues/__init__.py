"""Issues: detectors that need no evaluator to be written, and the grouping of failures."""

from spanloop_evals._issues.detection import EVALUATOR, FREE_OF, detect, expectation, no_issues
from spanloop_evals._issues.findings import DEFAULT_DETECTORS, DETECTORS, ERRORS, Detector, Finding, headline, title_of
from spanloop_evals._issues.grouping import ID_DIGITS, OTHER, Grouper, Place, Signature, Source
from spanloop_evals._issues.patterns import pattern_of, stems

__all__ = [
    "DEFAULT_DETECTORS",
    "DETECTORS",
    "ERRORS",
    "EVALUATOR",
    "FREE_OF",
    "ID_DIGITS",
    "OTHER",
    "Detector",
    "Finding",
    "Grouper",
    "Place",
    "Signature",
    "Source",
    "detect",
    "expectation",
    "headline",
    "no_issues",
    "pattern_of",
    "stems",
    "title_of",
]
