"""Judges: a rubric and a model, as an evaluator."""

from spanloop_evals._judge.built_in import BUILT_IN, Question
from spanloop_evals._judge.client import ModelClient
from spanloop_evals._judge.definition import define, judge, rubric_of, with_prices
from spanloop_evals._judge.evidence import Section
from spanloop_evals._judge.prompt import delimited
from spanloop_evals._judge.reply import BadReplyError, objects
from spanloop_evals._judge.rubric import ModelPrice, Options, Rubric

__all__ = [
    "BUILT_IN",
    "BadReplyError",
    "ModelClient",
    "ModelPrice",
    "Options",
    "Question",
    "Rubric",
    "Section",
    "define",
    "delimited",
    "judge",
    "objects",
    "rubric_of",
    "with_prices",
]
