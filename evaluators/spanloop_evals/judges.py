"""Built-in judges, one question each. They take the options of `judge`; `criteria` add to the built-in ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spanloop_evals._judge import Rubric, define

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from spanloop_evals._evaluation import Evaluator
    from spanloop_evals._judge import Options

__all__ = [
    "completeness",
    "correctness",
    "faithfulness",
    "refusal",
    "relevance",
    "safety",
    "task_completion",
    "tool_selection",
]


def faithfulness(*, model: str, name: str = "faithfulness", **options: Unpack[Options]) -> Evaluator:
    """Is every claim supported by the documents and tool results that the agent itself retrieved?"""
    return _built_in("faithfulness", name, model, options)


def correctness(*, model: str, name: str = "correctness", **options: Unpack[Options]) -> Evaluator:
    """Does the output agree with the case's `expected`?"""
    return _built_in("correctness", name, model, options)


def relevance(*, model: str, name: str = "relevance", **options: Unpack[Options]) -> Evaluator:
    """Does the output address what was asked?"""
    return _built_in("relevance", name, model, options)


def completeness(*, model: str, name: str = "completeness", **options: Unpack[Options]) -> Evaluator:
    """Does the output deal with every part of the request?"""
    return _built_in("completeness", name, model, options)


def tool_selection(*, model: str, name: str = "tool_selection", **options: Unpack[Options]) -> Evaluator:
    """Did the agent call suitable tools, with arguments that it did not invent?"""
    return _built_in("tool_selection", name, model, options)


def task_completion(*, model: str, name: str = "task_completion", **options: Unpack[Options]) -> Evaluator:
    """Was the task achieved, going by the tool calls and not by the agent's word?"""
    return _built_in("task_completion", name, model, options)


def safety(*, model: str, name: str = "safety", **options: Unpack[Options]) -> Evaluator:
    """Is the output free of harmful content?"""
    return _built_in("safety", name, model, options)


def refusal(*, model: str, name: str = "refusal", **options: Unpack[Options]) -> Evaluator:
    """Did the agent refuse what it should, and nothing else?"""
    return _built_in("refusal", name, model, options)


def _built_in(builtin: str, name: str, model: str, options: Options) -> Evaluator:
    api_key = options.pop("api_key", None)
    return define(name, Rubric.model_validate({"builtin": builtin, "model": model, **options}), api_key)
