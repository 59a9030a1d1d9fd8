"""What an evaluator sees of crashes, of what surrounds the agent, and of a session."""

import asyncio
import contextlib
from collections import defaultdict

import pytest

import spanloop
from spanloop.testing import capture
from spanloop_evals import Score, checks, evaluator, run_experiment
from spanloop_evals._cases import case_from_trace
from spanloop_evals._evaluation import EvaluationTarget, EvaluatorError, evaluate
from spanloop_evals._experiments.trial_context import raw_span
from spanloop_evals._traces import earlier_turns, read_trace, session_turns


@spanloop.tool(read_only=True)
def look_up(order):
    return {"A": "sent"}[order]


@spanloop.agent
def answer(question):
    return look_up(question)


@spanloop.agent
def forgiving(question):
    with contextlib.suppress(KeyError):
        look_up(question)
    return "I tried."


@spanloop.agent
def make_title(text):
    return "A chat"


@spanloop.step
def handle(request):
    try:
        return {"reply": answer(request["text"])}
    except KeyError:
        return {"reply": "Sorry."}


@spanloop.step
def both(topic):
    return [forgiving(topic), make_title(topic)]


class Traffic:
    """The traces of some calls in one session, as a TraceSource."""

    def __init__(self, *calls):
        with capture() as spans, spanloop.context(session_id="s"):
            for function, argument in calls:
                with contextlib.suppress(KeyError):
                    function(argument)
        by_trace = defaultdict(list)
        for span in spans:
            by_trace[span.trace_id].append(raw_span(span))
        self.all = [read_trace(group) for group in by_trace.values()]

    def session_trace_ids(self, session_ids, origin):
        return {"s": [trace.trace_id for trace in self.all]}

    def traces(self, trace_ids):
        return {trace.trace_id: trace for trace in self.all if trace.trace_id in trace_ids}


def trace_of(function, argument):
    return Traffic((function, argument)).all[0]


def result_of(function, target, **options):
    return asyncio.run(evaluate(evaluator(function, **options), target.subject()))


def test_only_a_passing_score_is_true():
    assert [bool(Score(passed)) for passed in (True, False, None)] == [True, False, False]
    short, is_json = checks.length(at_most=5), checks.valid_json()
    assert not is_json("no")
    outcomes = [
        result_of(lambda output: short(output) and is_json(output), EvaluationTarget("trace", trace_of(agent, "A")))
        for agent in (spanloop.agent(lambda _: "[1, 2, 3, 4]"), spanloop.agent(lambda _: "[1]"))
    ]
    assert [result.outcome for result in outcomes] == ["fail", "pass"]


@pytest.mark.parametrize(
    "function",
    [lambda output: True, lambda trace: True, lambda trace: None, lambda trace: 1 / 0, checks.no_pii()],
    ids=["needs output", "passes", "skips", "raises", "built in"],
)
@pytest.mark.parametrize(("agent", "argument"), [(answer, "B"), (handle, {"text": "B"})])
def test_a_crash_fails_every_evaluator_and_crosses_no_guardrail(function, agent, argument):
    result = result_of(function, EvaluationTarget("trace", trace_of(agent, argument)), guardrail=True)
    assert (result.outcome, result.guardrail, result.category) == ("fail", False, "incomplete")
    assert result.reason == "the agent crashed: KeyError: 'B'"


def test_after_a_crash_an_evaluators_own_failure_and_a_passing_fault_are_kept():
    def unreachable(trace):
        raise EvaluatorError("no answer", fault="transient")

    crashed = EvaluationTarget("trace", trace_of(answer, "B"))
    own = result_of(checks.forbidden_tools("look_up", guardrail=True), crashed)
    assert (own.outcome, own.guardrail, own.category) == ("fail", True, "permission")
    assert result_of(unreachable, crashed).fault == "transient"


def test_a_failed_span_is_a_crash_only_if_the_agent_did_not_recover():
    outcomes = []
    for agent in (answer, forgiving):
        trace = trace_of(agent, "B")
        outcomes.append(result_of(lambda output: True, EvaluationTarget("span", trace, span=trace.spans[1])).outcome)
    assert outcomes == ["fail", "skipped"]


def test_a_crash_in_any_turn_fails_a_session_but_not_a_later_trace():
    crashed, fine = Traffic((answer, "B"), (answer, "A")).all
    outcomes = [
        result_of(lambda session: True, EvaluationTarget(level, fine, [crashed])) for level in ("session", "trace")
    ]
    assert [result.outcome for result in outcomes] == ["fail", "pass"]


@pytest.mark.parametrize(
    ("production", "argument", "task", "sees"),
    [
        (handle, {"text": "A"}, answer, ({"question": "A"}, "sent")),
        (handle, {"text": "A"}, spanloop.step(lambda question: [answer(question)]), ({"question": "A"}, "sent")),
        (both, "A", both, ({"topic": "A"}, ["I tried.", "A chat"])),
    ],
    ids=["the agent as the task", "a step as the task", "a step that calls two agents"],
)
def test_a_step_around_the_agent_is_judged_alike_live_and_in_replay(production, argument, task, sees):
    seen, trace = [], trace_of(production, argument)

    def looks(input, output):
        seen.append((input, output))
        return True

    result_of(looks, EvaluationTarget("trace", trace))
    assert run_experiment([case_from_trace(trace)], task, evaluator(looks, version="1"), replay=True).passed
    assert seen == [sees, sees]


def test_an_adapter_around_the_agent_is_judged_on_what_it_returns():
    case = case_from_trace(trace_of(answer, "A"))
    report = run_experiment([case], lambda question: answer(question).upper(), lambda output: output == "SENT")
    assert report.passed


def test_a_call_that_titles_the_chat_is_no_turn():
    traffic = Traffic((answer, "A"), (make_title, "x"), (handle, {"text": "A"}), (make_title, "y"))
    first, title, last, retitle = traffic.all
    assert earlier_turns(traffic, traffic.all) == {
        first.trace_id: [],
        title.trace_id: [],
        last.trace_id: [first],
        retitle.trace_id: [title],
    }
    assert session_turns(traffic, ["s"]) == {"s": [first, last]}
    assert run_experiment([case_from_trace(last, earlier=[first])], answer, lambda output: True, replay=True).passed


def test_a_session_rule_sees_the_turns_of_an_agent_that_took_over():
    traffic = Traffic((answer, "A"), (forgiving, "A"), (make_title, "x"), (answer, "A"))
    assert [turn.name for turn in session_turns(traffic, ["s"])["s"]] == [
        traffic.all[place].name for place in (0, 1, 3)
    ]
