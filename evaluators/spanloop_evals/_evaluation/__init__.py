"""Evaluators: their definition and version, what they see, and the runner that gives their outcome."""

from spanloop_evals._evaluation.definition import Evaluator, Score, evaluator
from spanloop_evals._evaluation.fingerprints import fingerprint
from spanloop_evals._evaluation.loader import (
    LoadError,
    MissingAttributeError,
    as_evaluator,
    load,
    load_evaluator,
    stands_for,
)
from spanloop_evals._evaluation.runner import MAX_REASON_CHARS, EvaluatorError, Outcome, Result, evaluate
from spanloop_evals._evaluation.source_shape import function_shape
from spanloop_evals._evaluation.subjects import (
    EvaluationTarget,
    Level,
    Subject,
    error_without_output,
    needs_earlier_turns,
)
from spanloop_evals._evaluation.threads import call

__all__ = [
    "MAX_REASON_CHARS",
    "EvaluationTarget",
    "Evaluator",
    "EvaluatorError",
    "Level",
    "LoadError",
    "MissingAttributeError",
    "Outcome",
    "Result",
    "Score",
    "Subject",
    "as_evaluator",
    "call",
    "error_without_output",
    "evaluate",
    "evaluator",
    "fingerprint",
    "function_shape",
    "load",
    "load_evaluator",
    "needs_earlier_turns",
    "stands_for",
]
