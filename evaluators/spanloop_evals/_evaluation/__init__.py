"""Evaluators: their definition and version, what they see, and the runner that gives their outcome."""

from spanloop_evals._evaluation.definition import PARAMETERS, Evaluator, Score, evaluator
from spanloop_evals._evaluation.fingerprints import fingerprint
from spanloop_evals._evaluation.loader import LoadError, as_evaluator, load, load_evaluator
from spanloop_evals._evaluation.runner import MAX_REASON_CHARS, EvaluatorError, Outcome, Result, Subject, evaluate
from spanloop_evals._evaluation.source_shape import function_shape
from spanloop_evals._evaluation.threads import call

__all__ = [
    "MAX_REASON_CHARS",
    "PARAMETERS",
    "Evaluator",
    "EvaluatorError",
    "LoadError",
    "Outcome",
    "Result",
    "Score",
    "Subject",
    "as_evaluator",
    "call",
    "evaluate",
    "evaluator",
    "fingerprint",
    "function_shape",
    "load",
    "load_evaluator",
]
