"""Judges: a rubric and a model, as an evaluator."""

from spanloop_evals._judge.built_in import BUILT_IN, Evidence, Question
from spanloop_evals._judge.client import ModelClient
from spanloop_evals._judge.definition import define, expected_cost, judge, rubric_of, with_prices
from spanloop_evals._judge.evidence import Section
from spanloop_evals._judge.prompt import delimited
from spanloop_evals._judge.reply import BadReplyError, objects
from spanloop_evals._judge.rubric import ModelPrice, Options, Rubric

__all__ = [
    "BUILT_IN",
    "BadReplyError",
    "Evidence",
    "ModelClient",
    "ModelPrice",
    "Options",
    "Question",
    "Rubric",
    "Section",
    "define",
    "delimited",
    "expected_cost",
    "judge",
    "objects",
    "rubric_of",
    "with_prices",
]
