import asyncio
import enum
import functools
import json
import math
import subprocess
import sys
import threading
from dataclasses import asdict
from decimal import Decimal

import numpy as np
import pytest

from spanloop_evals import Score, Span, Trace, evaluator
from spanloop_evals._evaluation.runner import MAX_REASON_CHARS, EvaluatorError, evaluate
from spanloop_evals._evaluation.subjects import Subject


def run(function, subject=None, **options):
    return asyncio.run(evaluate(evaluator(function, version="1"), subject or Subject(output="hello"), **options))


def raising(error):
    def function(output):
        raise error

    return function


@pytest.mark.parametrize(
    ("returned", "outcome"),
    [
        (True, "pass"),
        (False, "fail"),
        (None, "skipped"),
        (np.True_, "pass"),
        (Score(np.float64(1) > 2, value=np.float32(0.5)), "fail"),
        (Score(True, value=Decimal("0.5")), "pass"),
        (Score(None, reason="not a refund"), "skipped"),
        (1, "error"),
        (0.9, "error"),
        ("false", "error"),
        (math.nan, "error"),
        (np.array([True, False]), "error"),
        (Score(True, value=math.inf), "error"),
        (Score(True, value="3"), "error"),
    ],
)
def test_only_a_real_verdict_is_a_verdict(returned, outcome):
    result = run(lambda output: returned)
    assert result.outcome == outcome
    json.dumps(asdict(result), allow_nan=False)


class UnprintableError(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize(
    "error",
    [ValueError("no"), SystemExit(1), StopIteration(), asyncio.CancelledError(), UnprintableError(), BaseException()],
)
def test_whatever_an_evaluator_raises_is_an_error(error):
    assert run(raising(error)).outcome == "error"


def test_an_evaluator_error_keeps_its_evidence():
    result = run(raising(EvaluatorError("bad key", details={"reply": "x"}, fault="blocked")))
    assert (result.outcome, result.reason, result.fault) == ("error", "bad key", "blocked")
    assert result.details == {"reply": "x"}


def test_a_missing_part_skips_with_a_reason_unless_it_has_a_default():
    result = run(lambda output, expected: True)
    assert (result.outcome, result.reason) == ("skipped", "there is no expected to evaluate")
    assert run(lambda output, expected="hello": output == expected).outcome == "pass"
    assert run(lambda output: output == "", Subject(output="")).outcome == "pass"


def test_every_kind_of_awaitable_is_awaited():
    async def longer(output, limit=3):
        return len(output) > limit

    class Longer:
        async def __call__(self, output):
            return await longer(output)

    for function in (functools.partial(longer, limit=1), Longer(), lambda output: longer(output)):
        assert run(function).outcome == "pass"


def test_a_result_is_always_strict_json_in_utf8():
    loop = []
    loop.append(loop)
    details = {1: {"\ud83e"}, "n": np.int64(3), "nan": math.nan, "loop": loop}
    category = enum.Enum("Category", {"WRONG": "factual"}).WRONG
    result = run(lambda output: Score(False, reason=["a", 1], category=category, details=details))
    assert (result.reason, result.category) == ("['a', 1]", "factual")
    assert result.details == {"1": ["\ufffd"], "n": 3, "nan": "nan", "loop": ["..."]}
    assert run(raising(ValueError("half \ud83e, whole 🦀"))).reason == "ValueError: half \ufffd, whole 🦀"
    assert len(run(lambda output: Score(True, reason="x" * 10**6)).reason) == MAX_REASON_CHARS


def test_an_evaluator_cannot_change_what_the_next_one_sees():
    span = Span(trace_id="t", span_id="s", output={"items": [1]})
    subject = Subject(output=span.output, span=span, trace=Trace(trace_id="t", spans=[span]), fixture=threading.Lock())

    def vandal(output, span, trace, metadata, fixture):
        same = trace.spans[0] is span and fixture is subject.fixture
        output["items"].clear()
        trace.spans.clear()
        metadata["seen"] = True
        return same

    assert run(vandal, subject).outcome == "pass"
    assert (subject.output, subject.trace.spans, subject.metadata) == ({"items": [1]}, [span], {})


def test_cancellation_reaches_the_evaluator_and_the_caller():
    async def main():
        started, ended = asyncio.Event(), asyncio.Event()

        async def slow(output):
            started.set()
            try:
                await asyncio.sleep(600)
            finally:
                ended.set()

        task = asyncio.create_task(evaluate(evaluator(slow), Subject(output="x")))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await ended.wait()

    asyncio.run(main())


def test_a_hung_evaluator_times_out_and_lets_the_process_exit():
    program = """
import asyncio, threading
from spanloop_evals import evaluator
from spanloop_evals._evaluation import Subject, evaluate
hung = evaluator(lambda output: threading.Event().wait())
print(asyncio.run(evaluate(hung, Subject(output=1), timeout_seconds=0.05)).reason)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert (done.stdout, done.stderr) == ("the evaluator gave no verdict within 0.05 s\n", "")


@pytest.mark.parametrize("function", [lambda answer: True, lambda output, /: True, lambda **output: True])
def test_an_unknown_parameter_fails_at_definition(function):
    with pytest.raises(TypeError, match="choose from input, output"):
        evaluator(function)


def test_options_are_checked():
    with pytest.raises(TypeError, match="by keyword"):
        evaluator("polite")
    with pytest.raises(TypeError, match="version must be a string"):
        evaluator(version=2)


def test_an_evaluator_can_be_renamed_without_a_new_version():
    first = evaluator(lambda output: True, guardrail=True)
    second = evaluator(first, name="other")
    assert (second.name, second.version, second.guardrail) == ("other", first.version, True)
    assert not evaluator(first, guardrail=False).guardrail
