"""Awkward traces get the same evaluation live, in `rules try`, `calibrate`, `run`, `shadow` and pytest."""

import json
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest

from spanloop_evals import compare
from tests.harness import wait_for
from tests.sdk.sink import Sink, run

APP = """
import spanloop

@spanloop.tool(read_only=True)
def get_order(order_id):
    if order_id == "crash":
        raise KeyError(order_id)
    return {"status": "lost" if order_id == "late" else "sent"}

@spanloop.llm(model="our-model")
def ask(question):
    spanloop.current_span().set_usage(input_tokens=5000 if question == "dear" else 10, output_tokens=10)
    return "It is"

@spanloop.agent
def answer(question):
    status = get_order(question)["status"]
    words = [ask(question), " rudely " if question in ("second turn", "wrapped") else " ", status]
    if question == "nothing":
        return None
    return (word for word in words) if question == "stream" else "".join(words)

@spanloop.step
def handle(request):
    return {"reply": answer(request["text"])}

@spanloop.agent
def make_title(text):
    return "A chat"
"""
TRAFFIC = """
import contextlib
from app import answer, handle, make_title

spanloop.init("shop")
with spanloop.context(tags=["chat"], metadata={"plan": "free"}):
    for question in ("plain", "dear", "late", "nothing"):
        answer(question)
    with contextlib.suppress(KeyError):
        answer("crash")
    list(answer("stream"))
    handle({"text": "wrapped"})
for question in ("first turn", "second turn"):
    with spanloop.context(session_id="s1"):
        with spanloop.context(tags=["chat"]):
            answer(question)
        make_title("It is")
"""
EVALS = """
import json, pathlib

def note(rule, question, **seen):
    with pathlib.Path(__file__).with_name("seen.jsonl").open("a") as file:
        file.write(json.dumps([rule, question, seen]) + "\\n")

def polite(input, output):
    note("polite", input["question"], input=input, output=output)
    return "rudely" not in output

def found(trace, metadata, input=None, output=None, session=None):
    calls = [[call.name, call.arguments, call.result, call.error] for call in trace.tool_calls]
    turns = session and [[turn.input, turn.output] for turn in session.traces]
    ending = [trace.input, trace.output, trace.error, trace.cost_usd]
    note("found", input["question"], output=output, metadata=metadata, calls=calls, turns=turns, ending=ending)
    return all(call.result != {"status": "lost"} for call in trace.tool_calls)

def lookup(input, output):
    note("lookup", input["order_id"], input=input, output=output)
    return output["status"] == "sent"

def chat(session, input, output):
    note("chat", input["question"], output=output, turns=[[turn.input, turn.output] for turn in session.traces])
    return all("rudely" not in turn.output for turn in session.traces)
"""
CONFIG = """
online = { quiet_seconds = 0.1, session_quiet_seconds = 0.2 }
prices = { our-model = { input = 1000, output = 1000 } }
rules = [
  { name = "polite", evaluator = "evals:polite", sample = 1, where.tag = "chat", dataset = "impolite" },
  { name = "found", evaluator = "evals:found", sample = 1, where.tag = "chat" },
  { name = "lookup", evaluator = "evals:lookup", sample = 1, level = "span", where.kind = "tool" },
  { name = "chat", evaluator = "evals:chat", sample = 1, level = "session" },
  { name = "max_cost", evaluator = "max_cost", options.usd = 1, guardrail = true, sample = 1, where.tag = "chat" },
]
"""
PYTEST = """
import json, pytest
from app import answer
from spanloop_evals import check

@pytest.mark.spanloop_dataset("cases.jsonl")
@pytest.mark.parametrize("rule", ["polite", "found", "lookup", "chat", "max_cost"])
def test_case(case, rule):
    question = [case.input, *case.turns][-1]["question"]
    outcome = "fail"
    try:
        check(case, answer, rule, replay=True)
        outcome = "pass"
    finally:
        with open("outcomes.jsonl", "a") as file:
            file.write(json.dumps([rule, question, outcome]) + "\\n")
"""
QUESTIONS = ["plain", "dear", "late", "nothing", "crash", "stream", "wrapped", "first turn", "second turn"]
FAILURES = {
    "polite": {"crash", "nothing", "wrapped", "second turn"},
    "found": {"crash", "late"},
    "lookup": {"crash", "late"},
    "max_cost": {"crash", "dear"},
}
OUTCOMES = {
    **{(rule, one): "fail" if one in failed else "pass" for rule, failed in FAILURES.items() for one in QUESTIONS},
    ("chat", "second turn"): "fail",
}
RULES = [*FAILURES, "chat"]
RULE_FLAGS = [word for rule in RULES for word in ("--rule", rule)]


def take_seen(directory):
    """Return what the evaluators have seen since the last call, by rule and question."""
    seen = defaultdict(list)
    for line in (directory / "seen.jsonl").read_text().splitlines():
        rule, question, values = json.loads(line)
        seen[rule, question].append(values)
    (directory / "seen.jsonl").write_text("")
    return seen


@pytest.fixture(scope="module")
def live(tmp_path_factory, start_module_collector):
    directory = tmp_path_factory.mktemp("shop")
    for name, text in {"app.py": APP, "evals.py": EVALS, "spanloop.toml": CONFIG, "test_shop.py": PYTEST}.items():
        (directory / name).write_text(text)
    with Sink() as sink:
        run(TRAFFIC, sink.url, directory)
    spans = sink.spans()
    asked = [(one.trace_id, json.loads(one.attributes.get("spanloop.input", "{}"))) for one in spans]
    questions = {id: given["question"] for id, given in asked if "question" in given}
    (late,) = [one for one in spans if questions.get(one.trace_id) == "late" and "get_order" in one.name]

    api = start_module_collector(config=directory / "spanloop.toml")

    def scores():
        return api.get("/scores", limit=1000)["items"]

    api.send(*(one.proto for one in spans if one is not late), service="shop")
    wait_for(lambda: len(scores()) == len(OUTCOMES) - 1)
    api.send(late.proto, service="shop")
    wait_for(lambda: [score["revision"] for score in scores() if score["trace_id"] == late.trace_id] == [3] * 4)

    api.post("/datasets/all/traces", {"trace_ids": list(questions)})
    assert api.cli("dataset", "export", "all", "--out", directory / "cases.jsonl").returncode == 0
    seen = {key: values[-1] for key, values in take_seen(directory).items()}
    return SimpleNamespace(api=api, directory=directory, questions=questions, scores=scores(), seen=seen)


def assert_same_as_live(live, outcomes, but=()):
    assert {key: outcomes.get(key) for key in OUTCOMES if key[1] not in but} == {
        key: outcome for key, outcome in OUTCOMES.items() if key[1] not in but
    }
    seen = take_seen(live.directory)
    for key, values in live.seen.items():
        assert key[1] in but or (seen[key] and seen[key] == [values] * len(seen[key])), key


def outcomes_in(live, trials):
    return {
        (result["evaluator"], live.questions[trial["case_id"].removeprefix("trace-")]): result["outcome"]
        for trial in trials
        for result in trial["results"]
    }


def test_live_rules(live):
    assert {(one["rule"], live.questions[one["trace_id"]]): one["outcome"] for one in live.scores} == OUTCOMES
    assert live.seen["polite", "wrapped"] == {"input": {"question": "wrapped"}, "output": "It is rudely sent"}
    assert live.seen["polite", "stream"]["output"] == "It is sent"
    turns = [[{"question": "first turn"}, "It is sent"], [{"question": "second turn"}, "It is rudely sent"]]
    assert live.seen["chat", "second turn"]["turns"] == live.seen["found", "second turn"]["turns"] == turns
    assert live.api.get("/rules/polite")["pass_rate"]["value"] == pytest.approx(5 / 9)
    cases = live.api.get("/datasets/impolite/cases")["items"]
    assert {live.questions[case["source"]["trace_id"]] for case in cases} == FAILURES["polite"]
    # A crash fails the guardrail's rule, but crosses no guardrail.
    assert [
        live.questions[one["trace_id"]] for one in live.scores if one["guardrail"] and one["outcome"] == "fail"
    ] == ["dear"]


def test_rules_try(live):
    outcomes = {
        (rule, live.questions[result["trace_id"]]): result["outcome"]
        for rule in RULES
        for result in json.loads(live.api.cli("rules", "try", rule, "--json", cwd=live.directory).stdout)
    }
    assert len(outcomes) == len(OUTCOMES)
    assert_same_as_live(live, outcomes)


def test_run(live):
    command = ["run", "all", "--task", "app:answer", *RULE_FLAGS, "--replay", "--out", "run.jsonl", "--json"]
    done = live.api.cli(*command, cwd=live.directory)
    report = json.loads(done.stdout)
    assert (done.returncode, report["crashed"], report["guardrail_failures"]) == (1, 1, 1)
    assert_same_as_live(live, outcomes_in(live, live.api.get(f"/runs/{report['run_id']}")["trials"]))
    path = live.directory / "run.jsonl"
    assert list(compare(path, path).guardrail_failures) == ["max_cost"]


def test_calibrate_judges_production_though_a_replay_is_in_the_same_session(live):
    live.api.cli("run", "all", "--task", "app:make_title", cwd=live.directory)
    wait_for(lambda: live.api.get("/traces", origin="experiment", session_id="s1")["items"])
    labels = [
        {
            **{key: score[key] for key in ("rule", "trace_id", "span_id")},
            "session_id": score["session_id"] if score["level"] == "session" else None,
            "passed": score["outcome"] == "pass",
        }
        for score in live.scores
    ]
    live.api.post("/labels", {"labels": labels})
    for rule in RULES:
        figures = json.loads(live.api.cli("calibrate", rule, "--no-save", "--json", cwd=live.directory).stdout)
        overall = figures["overall"]
        assert (overall["n"], overall["agreement"]["value"]) == (sum(key[0] == rule for key in OUTCOMES), 1), rule
    assert_same_as_live(live, OUTCOMES)


def test_shadow(live):
    command = ["shadow", "--task", "app:answer", *RULE_FLAGS, "--where", "service=shop", "--sample", "1", "--json"]
    comparison = json.loads(live.api.cli(*command, cwd=live.directory).stdout)
    assert (comparison["overall"]["cases"], comparison["overall"]["unchanged"]) == (8, 8)
    production, candidate = (live.api.get(f"/runs/{comparison[side]}") for side in ("base_run_id", "new_run_id"))
    assert outcomes_in(live, production["trials"]) == outcomes_in(live, candidate["trials"])
    assert_same_as_live(live, outcomes_in(live, candidate["trials"]), but=["first turn"])


def test_pytest(live):
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_shop.py"], cwd=live.directory, capture_output=True)
    lines = map(json.loads, (live.directory / "outcomes.jsonl").read_text().splitlines())
    assert_same_as_live(live, {(rule, question): outcome for rule, question, outcome in lines})
