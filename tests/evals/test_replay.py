import asyncio
import dataclasses
import datetime
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

import spanloop
from spanloop.testing import capture
from spanloop_evals import Replay, checks, run_experiment
from spanloop_evals._cases.from_trace import case_from_trace
from spanloop_evals._experiments.trial_context import raw_span
from spanloop_evals._traces.reading import read_trace

ran = []


@pytest.fixture(autouse=True)
def _nothing_ran():
    ran.clear()


@dataclasses.dataclass
class Order:
    id: str
    due: datetime.date


class NoSuchOrder(LookupError):
    def __init__(self, id, shop):
        super().__init__(f"{shop} has no {id}")


@spanloop.tool(read_only=True)
def get_order(id: str, full: bool = False) -> "Order | None":
    ran.append("get_order")
    if id == "gone":
        raise NoSuchOrder(id, "the shop")
    return {"A": Order(id, datetime.date(2026, 1, 2))}[id]


@spanloop.tool(read_only=True)
def orders() -> Iterator[Order]:
    ran.append("orders")
    yield Order("A", datetime.date(2026, 1, 2))


@spanloop.tool
def refund(id, note=""):
    ran.append("refund")
    return "live"


class Mail:
    @spanloop.tool
    async def send(self, to: str) -> datetime.date:
        ran.append("send")
        return datetime.date(2026, 3, 4)


def call(name, result=None, **arguments):
    return {"name": name, "arguments": arguments, "result": result}


def trial_of(task, *recorded, replay=True, **options):
    case = {"input": {}, "recorded_tools": list(recorded)}
    return run_experiment([case], task, lambda trace: True, replay=replay, **options).run.trials[0]


def test_a_recorded_run_replays_with_its_types_and_errors():
    @spanloop.agent
    async def agent():
        said = [get_order("A").due.year, next(iter(orders())).due.day, (await Mail().send("me")).month, refund("A")]
        for id in ("gone", "B"):
            try:
                get_order(id)
            except (NoSuchOrder, KeyError) as error:
                said.append(f"{type(error).__name__}: {error}")
        return said

    with capture() as spans:
        said = asyncio.run(agent())
    case = case_from_trace(read_trace(map(raw_span, spans)))
    ran.clear()
    report = run_experiment([case], agent, checks.write_count(2), replay=True, trials=2)
    assert report.passed and [trial.output for trial in report.run.trials] == [said, said] and ran == []
    assert said[-2:] == ["NoSuchOrder: the shop has no gone", "KeyError: 'B'"]


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        ({"error": "TimeoutError: slow"}, "TimeoutError: slow"),
        ({"error": "NoSuchOrder: x"}, "NoSuchOrder: x"),
        ({"error": "Note: it broke"}, "RuntimeError: Note: it broke"),
        ({"error": "x", "error_type": "never.imported.Fault"}, "Fault: x"),
        ({"error": "x", "error_type": "os.system"}, "system: x"),
    ],
)
def test_errors_written_by_hand(error, raised):
    trial = trial_of(lambda: refund("A"), {"name": "refund", "arguments": {"id": "A"}, **error})
    assert (trial.outcome, trial.reason) == ("fail", f"the task raised {raised}")


def test_repeats_are_answered_in_order_whatever_the_spelling_of_the_call():
    recorded = call("refund", 1, id="A"), call("refund", 2, id="B"), call("refund", 3, id="A", note="")
    assert trial_of(lambda: [refund(id="B"), refund("A", note=""), refund("A")], *recorded).output == [2, 1, 3]
    assert trial_of(lambda: [refund("B"), refund("B")], *recorded).outcome == "unreplayable"


@pytest.mark.parametrize(
    ("recorded", "given", "outcome"),
    [
        ("[REDACTED]", {"any": "thing"}, "pass"),
        ({"to": ["mail [REDACTED] now"]}, {"to": ["mail a@b.c now"]}, "pass"),
        ("mail [REDACTED] now", "call a@b.c now", "unreplayable"),
        (1, 1.0, "pass"),
        (1, True, "unreplayable"),
    ],
)
def test_what_matches(recorded, given, outcome):
    assert trial_of(lambda: refund(given), call("refund", id=recorded)).outcome == outcome


def test_an_unanswered_call_is_recorded_even_if_the_agent_catches_it():
    def task():
        try:
            return refund("B")
        except Exception:
            return "all is well"

    report = run_experiment(
        [{"input": {}, "recorded_tools": [call("refund", id="A")]}], task, checks.valid_json, replay=True
    )
    assert (report.passed, report.outcomes["fail"], report.categories, ran) == (False, 0, {"environment": 1}, [])
    assert report.run.trials[0].unanswered[0]["arguments"] == {"id": "B"}


def test_a_result_that_no_longer_fits_is_not_the_agents_fault():
    assert trial_of(lambda: get_order("A"), call("get_order", {"id": "A"}, id="A")).outcome == "unreplayable"


@pytest.mark.parametrize("matcher", [[], ["id"], lambda old, new: old["id"] == new["id"]])
def test_a_matcher_answers_a_reworded_call_and_its_retry(matcher):
    replay = Replay(matchers={"refund": matcher})
    trial = trial_of(lambda: [refund("A", "new"), refund("A", "again")], call("refund", 1, id="A"), replay=replay)
    assert trial.output == [1, 1]


def test_a_broken_matcher_is_reported():
    trial = trial_of(lambda: refund("B"), call("refund", id="A"), replay=Replay(matchers={"refund": ["idd"]}))
    assert trial.outcome == "unreplayable" and "KeyError: 'idd'" in trial.reason


def test_stubs_answer_new_calls():
    async def send(to):
        return "2027-05-06"

    async def task():
        return [get_order("Z").due.year, (await Mail().send("me")).month, refund("A"), refund("B")]

    stubs = {"get_order": {"id": "Z", "due": "2027-01-01"}, "send": send, "refund": lambda id: f"stub {id}"}
    trial = trial_of(task, call("refund", "recorded", id="A"), replay=Replay(stubs=stubs))
    assert (trial.output, ran) == ([2027, 5, "recorded", "stub B"], [])


def test_only_reads_may_run_live():
    trial = trial_of(lambda: [get_order("A"), refund("A")], replay=Replay(live_reads=["get_order", "refund"]))
    assert (trial.outcome, ran) == ("unreplayable", ["get_order"])


def test_a_fixture_cannot_write_through_a_tool():
    trial = trial_of(lambda: 1, fixture=lambda: refund("A"))
    assert (trial.ending, ran) == ("infrastructure", [])


def in_raw_thread(work):
    results = []

    def keep():
        try:
            results.append(work())
        except Exception as error:
            results.append(error)

    thread = threading.Thread(target=keep)
    thread.start()
    thread.join()
    return results[0]


def in_pool(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize("elsewhere", [in_raw_thread, in_pool])
def test_calls_from_other_threads_reach_their_own_trial(elsewhere, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    meeting, met = threading.Barrier(3, timeout=30), set()

    def task(n):
        if n < 3 and n not in met:
            met.add(n)
            meeting.wait()
        return elsewhere(lambda: refund("A"))

    def its_own(input, output, trace):
        return output == input and [call.result for call in trace.tool_calls] == [input]

    cases = [{"input": n, "recorded_tools": [call("refund", n, id="A")]} for n in range(5)]
    report = run_experiment(cases, task, its_own, replay=True, concurrency=3)
    assert (report.pass_rate, ran) == (1, [])
    assert (report.reruns > 0) == (elsewhere is in_raw_thread)


def test_an_unrecorded_write_from_a_raw_thread_never_runs():
    assert (trial_of(lambda: str(in_raw_thread(lambda: refund("A")))).outcome, ran) == ("unreplayable", [])


@pytest.mark.parametrize("how", ["timed out", "timed out, then a new thread", "left behind"])
def test_what_outlives_the_run_still_cannot_write_and_the_rest_can(how):
    release, finished, attempts = threading.Event(), threading.Event(), []

    def late():
        release.wait(30)
        try:
            attempts.append(in_raw_thread(lambda: refund("A")) if "new thread" in how else refund("A"))
        except Exception as error:
            attempts.append(error)
        finished.set()

    if how == "left behind":
        trial_of(lambda: threading.Thread(target=late).start())
    else:
        trial_of(late, timeout_seconds=0.2)
    assert refund("B") == "live"
    assert trial_of(lambda: refund("C"), replay=False).output == "live"
    release.set()
    assert finished.wait(30) and "during replay" in str(attempts[0]) and ran == ["refund"] * 2
