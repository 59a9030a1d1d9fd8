import asyncio
import contextlib
import contextvars
import dataclasses
import datetime
import itertools
import subprocess
import sys
import threading
import time
from collections import Counter

import openai
import pytest
from pydantic import BaseModel, Field

import spanloop
from spanloop.testing import capture
from spanloop_evals import Case, Score, check, checks, evaluator, judge, run_experiment, run_experiment_async
from spanloop_evals._cases.from_trace import case_from_trace
from spanloop_evals._experiments.runs import read_run
from spanloop_evals._experiments.trial_context import raw_span
from spanloop_evals._traces.reading import read_trace
from tests.scripted_model import ScriptedModel, verdict

pytest_plugins = ["pytester"]


def numbers(count):
    return [{"id": str(n), "input": n, "expected": 2 * n} for n in range(count)]


def double(n):
    return 2 * n


def right(output, expected):
    return output == expected


@spanloop.tool(read_only=True)
def look_up(order):
    return {"order": order}


class Query(BaseModel):
    order_id: str = Field(alias="orderId")
    day: datetime.date


@dataclasses.dataclass
class Reply:
    day: datetime.date


@pytest.mark.parametrize("ending", [ValueError("boom"), SystemExit(0), asyncio.CancelledError(), StopIteration()])
def test_crashes_stay_in_the_denominator(ending):
    def task(n):
        if n % 2:
            raise ending
        return 2 * n

    report = run_experiment(numbers(10), task, right)
    assert (report.pass_rate, report.crashed, report.passed) == (0.5, 5, False)


def test_sync_tasks_run_side_by_side_even_from_inside_a_running_loop():
    meeting = threading.Barrier(4, timeout=30)

    def task(n):
        meeting.wait()
        return 2 * n

    async def main():
        arguments = numbers(4), task, right
        return run_experiment(*arguments, concurrency=4), await run_experiment_async(*arguments, trials=2)

    assert [(report.passed, len(report.run.trials)) for report in asyncio.run(main())] == [(True, 4), (True, 8)]


def test_concurrency_is_a_ceiling():
    inside, seen = set(), []

    async def task(n):
        inside.add(n)
        await asyncio.sleep(0.01)
        seen.append(len(inside))
        inside.discard(n)
        return 2 * n

    assert run_experiment(numbers(9), task, right, concurrency=3).passed and max(seen) == 3


def test_tasks_that_hang_time_out():
    release = threading.Event()

    async def sleeps(n):
        await asyncio.sleep(1000)

    async def blocks(n):
        time.sleep(0.1)  # noqa: ASYNC251
        return 2 * n

    case = {"input": 1, "expected": 2, "limits": {"duration_seconds": 0.05}}
    for task in (lambda n: release.wait(), sleeps, blocks):
        report = run_experiment([case], task, right)
        assert (report.pass_rate, report.timed_out, report.categories) == (0, 1, {"over_budget": 1})
    assert run_experiment(numbers(1), sleeps, right, timeout_seconds=0.05).timed_out == 1
    release.set()


def test_inputs_are_restored_and_outputs_become_json():
    def task(query: Query, count: int, /, *rest: datetime.date, seen: list) -> Reply:
        assert (query.order_id, count, rest, seen) == ("A", 7, (query.day,), [])
        seen.append("changed")
        return Reply(query.day)

    given = {"query": {"order_id": "A", "day": "2026-01-02"}, "count": "7", "rest": ["2026-01-02"], "seen": []}
    assert check({"input": given, "expected": {"day": "2026-01-02"}}, task, right, trials=2).passed


def test_an_input_that_does_not_fit_says_so():
    report = run_experiment([{"input": {"query": "x"}}], lambda question: question, right)
    assert "the input has query, but the task takes question" in report.worst_cases[0].reason


def test_streams_are_read_to_the_end():
    def words(n):
        yield from "ab"

    async def async_words(n):
        for word in "ab":
            yield word

    for task in (words, async_words, spanloop.agent(words), spanloop.agent(async_words)):
        check({"input": 1, "expected": "ab"}, task, right)


@pytest.mark.parametrize(
    ("task", "evaluators", "problem"),
    [
        (double, [], "nothing was scored"),
        (double, [lambda output: None], "nothing was scored"),
        (double, [right, lambda output: 1 / output > 0], "1 evaluator error"),
        (lambda n: 2 * n or None, [right], "1 trial failed"),
    ],
)
def test_runs_that_do_not_pass(task, evaluators, problem):
    assert run_experiment(numbers(3), task, evaluators).problems == [problem]


def test_a_guardrail_sees_what_a_crashed_agent_did():
    def task(n):
        look_up(n)
        raise RuntimeError

    assert run_experiment(numbers(1), task, checks.forbidden_tools("look_up", guardrail=True)).guardrail_failures == 1


@spanloop.llm(model="gpt-4o-mini")
def ask(question):
    spanloop.current_span().set_messages(input=[{"role": "system", "content": "Be brief."}])
    spanloop.current_span().set_usage(input_tokens=1000, output_tokens=100)
    return "Shipped"


@spanloop.agent
def answer(question):
    look_up(question)
    return ask(question)


@pytest.mark.parametrize(
    ("limit", "enough"), [("tool_calls", 1), ("llm_calls", 1), ("tokens", 1100), ("cost_usd", 0.001)]
)
def test_limits_are_enforced(limit, enough):
    cases = [{"id": str(n), "input": "A", "expected": "Shipped", "limits": {limit: n}} for n in (0, enough)]
    report = run_experiment(cases, answer, right)
    assert (report.pass_rate, report.categories) == (0.5, {"over_budget": 1})
    assert report.worst_cases[0].reason.startswith(f"limits.{limit}")


def test_the_report_is_bound_to_versions_and_counts_cost():
    case = {"input": "A", "expected": "Shipped", "fixture_version": "orders-v1"}
    report = run_experiment([case], answer, right, trials=2)
    assert report.versions.keys() >= {"dataset", "task", "prompt"}
    assert (report.versions["model"], report.versions["fixture"]) == ("gpt-4o-mini", "orders-v1")
    assert report.versions["tools"].startswith("look_up@")
    assert report.cost.input_tokens == 2000 and report.cost.total_usd == pytest.approx(2 * 0.00021)
    other = run_experiment([case], answer, right, versions={"prompt": "v7", "fixture": "orders-v2"})
    assert other.versions["prompt"] == "v7" and "needs fixture orders-v1" in other.worst_cases[0].reason


def test_a_real_clients_calls_count_and_a_judges_are_kept_apart():
    with ScriptedModel("Shipped") as model, ScriptedModel(verdict(True)) as judging:
        client = openai.OpenAI(base_url=model.base_url, api_key="none")

        def task(question):
            messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
            return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content

        polite = judge("polite", criteria="It is polite.", model="gpt-4o-mini", base_url=judging.base_url)
        report = check({"input": "Where?"}, task, polite, trials=3)
    assert [(trial.llm_calls, trial.input_tokens) for trial in report.run.trials] == [(1, 100)] * 3
    assert report.cost.judges_usd > 0 and "prompt" in report.versions


def live_trace(function, *args):
    with capture() as spans, spanloop.context(user_id="u1", session_id="s1", tags=["vip"], metadata={"plan": "pro"}):
        function(*args)
    return read_trace(map(raw_span, spans))


def test_an_evaluator_sees_what_it_would_see_live():
    def view(trace):
        spans = [(span.name, span.kind, span.input, span.output, span.parent_id is None) for span in trace.spans]
        return trace.name, trace.input, trace.output, trace.user_id, trace.session_id, trace.tags, trace.metadata, spans

    live = live_trace(answer, "A")

    def same(input, output, metadata, trace):
        assert (input, output, metadata, view(trace)) == (live.input, live.output, live.metadata, view(live))
        return trace.origin == "experiment"

    with capture() as spans, spanloop.span("the caller"):
        report = check(case_from_trace(live), answer, evaluator(same, version="1"), trials=3)
    traced = {span.trace_id for span in spans if span.attributes.get("spanloop.run.id") == report.run_id}
    assert len(traced) == 3 and traced == {trial.trace_ids[0] for trial in report.run.trials}


def test_a_span_rules_evaluator_is_given_the_spans_again():
    def found_a(output):
        return output == {"order": "A"}

    live = live_trace(answer, "B")
    case = case_from_trace(live, [{"evaluator": "found_a"}], live.spans[1])
    assert run_experiment([case], answer, found_a).outcomes["fail"] == 1
    assert run_experiment([case], lambda question: answer("A"), found_a).passed


def test_a_conversation_is_judged_whole_unless_it_came_from_a_trace():
    def task(message, fixture):
        fixture.append(message)
        return "Which order?" if len(fixture) == 1 and look_up("user") else look_up(fixture[-1])

    def seen(input, trace, session):
        return Score(True, reason=f"{input} {len(trace.tool_calls)} {len(session.traces)} {trace.output}")

    for source, reason in ((None, "Where? 2 2"), ({"trace_id": "t"}, "A 1 2")):
        report = check(Case(input="Where?", turns=["A"], source=source), task, seen, fixture=list)
        assert report.run.trials[0].results[0].reason == reason + " {'order': 'A'}"


STORE = contextvars.ContextVar("store")
closed = []


def yields(case):
    token = STORE.set(store := [case.id])
    yield store
    STORE.reset(token)
    closed.append(case.id)


async def yields_later(case):
    for store in yields(case):
        yield store


@pytest.mark.parametrize(
    "fixture", [yields, yields_later, contextlib.contextmanager(yields), contextlib.asynccontextmanager(yields_later)]
)
def test_each_trial_has_its_own_environment(fixture):
    def task(n):
        STORE.get().append(str(n))
        return 1 / n

    def stored_once(fixture, input):
        return fixture == [str(input)] * 2

    closed.clear()
    report = run_experiment(numbers(4), task, stored_once, fixture=fixture, trials=2)
    assert (report.outcomes["pass"], report.crashed, sorted(closed)) == (6, 2, list("00112233"))


def test_a_broken_fixture_is_not_the_agents_failure():
    def dirty():
        yield 1
        raise OSError("busy")

    async def hangs():
        await asyncio.sleep(1000)

    for fixture, timeout, reason in ((dirty, 60, "tear down: OSError: busy"), (hangs, 0.05, "set up: TimeoutError")):
        report = run_experiment(numbers(1), double, right, fixture=fixture, timeout_seconds=timeout)
        assert (report.passed, report.outcomes["error"]) == (False, 1) and reason in report.worst_cases[0].reason


def test_reruns_are_kept_apart_from_the_agents_attempts():
    calls = Counter()

    def task(n):
        calls[n] += 1
        if n == 0 and calls[n] == 1:
            raise ConnectionError("reset")
        return 0

    report = run_experiment(numbers(2), task, right, infrastructure_errors=[ConnectionError], max_reruns=2)
    assert calls == {0: 2, 1: 1}
    assert (report.trials, report.reruns, report.first_attempt.rate, len(report.run.trials)) == (2, 1, 0.5, 3)


def test_an_interrupted_run_resumes_without_repeating_a_trial(tmp_path):
    ran, steps, out = [], itertools.count(), tmp_path / "run.jsonl"

    def task(n):
        if next(steps) == 3:
            raise KeyboardInterrupt
        ran.append(n)
        return n

    with pytest.raises(KeyboardInterrupt):
        run_experiment(numbers(6), task, right, out=out, concurrency=1)
    first = read_run(out)
    with out.open("a") as file:
        file.write('{"case_id": "3", "outc')
    report = run_experiment(numbers(6), task, right, out=out, resume=True)
    assert (len(first.trials), sorted(ran), report.reruns) == (3, list(range(6)), 0)
    assert report.run_id == first.run_id and read_run(out) == report.run
    with pytest.raises(ValueError, match=r"changed: task, dataset version, task version"):
        run_experiment(numbers(7), double, right, out=out, resume=True)
    assert read_run(out) == report.run


def test_secrets_stay_out_of_the_run_file(tmp_path):
    key = "sk-" + "a1B2" * 10

    def task(n, api_key):
        return {"said": api_key} if n else int(api_key)

    run_experiment([{"input": {"n": n, "api_key": key}} for n in (0, 1)], task, right, out=tmp_path / "run.jsonl")
    assert key not in (tmp_path / "run.jsonl").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials must"),
        ({"trials": 10**7}, "at most"),
        ({"min_pass_rate": 80}, "from 0 to 1"),
        ({"resume": True}, "name the run file"),
        ({"evaluators": [right, right]}, "two evaluators are called 'right'"),
        ({"infrastructure_errors": [print]}, "exception class"),
        ({"dataset": [{"input": 1}, {"inptu": 1}]}, "case 2: input: Field required"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(options, message):
    with pytest.raises(ValueError, match=message):
        run_experiment(**{"dataset": numbers(1), "task": double, **options})


def test_the_plugin_makes_each_case_a_test(pytester):
    pytester.makefile(".csv", cases="id,input,expected,tags\nup,a,A,x\ndown,b,b,x\nother,c,C,y")
    pytester.makepyfile(
        test_good="""
        import pytest
        from spanloop_evals import check, checks

        @pytest.mark.spanloop_dataset("cases.csv", tags="x")
        def test_agent(case):
            check(case, lambda text: text.upper(), lambda output, expected: output == expected)
        """,
        test_empty="""
        import pytest

        @pytest.mark.spanloop_dataset("cases.csv", tags="none")
        def test_agent(case): ...
        """,
    )
    result = pytester.runpytest_subprocess("--strict-markers", "--continue-on-collection-errors")
    result.assert_outcomes(passed=1, failed=1, errors=1)
    result.stdout.fnmatch_lines(["*no cases that meet the filters*", "*case down: 1 trial failed", "*output: B"])


def test_the_plugin_loads_with_the_standard_library_alone():
    code = "import sys, spanloop_evals._pytest_shim; assert not {'pydantic', 'rich', 'spanloop'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
