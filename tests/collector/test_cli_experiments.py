import json
import signal
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest

from spanloop_evals._experiments.runs import read_run, write_run
from tests.evals.runs import run_of
from tests.harness import cli, wait_for

# A shell starts background jobs with SIGINT ignored.
INTERRUPTIBLE = """
import signal
from spanloop_collector.launch import main
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""
AGENT = """
import asyncio, os, pathlib, time
import spanloop

print("importing")

@spanloop.tool
def refund(order):
    pathlib.Path("refunded").touch()

def old(question):
    print("thinking")
    return "no"

def new(question):
    return refund(question)

def stalls(question):
    if question == "q3" and os.environ.get("STALL"):
        pathlib.Path("stalled").touch()
        time.sleep(100)
    return "done"

async def hangs(question):
    await asyncio.to_thread(time.sleep, 1000)

def right(output, expected):
    return output == expected["answer"]

DONE = "done"
"""
OPTIONS = "golden.csv --column query=input.question --evaluator shop:right"


@pytest.fixture
def spanloop(tmp_path, monkeypatch):
    monkeypatch.delenv("SPANLOOP_ENDPOINT", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.py").write_text(AGENT)
    rows = "".join(f"q{n};done;{'odd' * (n % 2)}\n" for n in range(8))
    (tmp_path / "golden.csv").write_text("Query;Expected answer;Tags\n" + rows)
    return lambda line: cli(*line.split())


def test_from_a_failing_run_to_a_proven_fix(spanloop, tmp_path):
    base = spanloop(f"run {OPTIONS} --task shop:old --trials 2 --out base.jsonl --json --junit out/junit.xml")
    report = json.loads(base.stdout)
    assert (base.returncode, report["cases"], report["trials"], report["pass_rate"]) == (1, 8, 16, 0)
    assert "with ';' between" in base.stderr
    assert ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite").get("failures") == "8"

    new = spanloop(f"run {OPTIONS} --task shop:new --trials 2 --out new.jsonl --stub refund=shop:DONE")
    assert new.returncode == 0 and "Pass rate 100.0%" in new.stdout and not (tmp_path / "refunded").exists()

    gate = spanloop("compare base.jsonl new.jsonl --require improved --markdown gate.md --json")
    assert (gate.returncode, json.loads(gate.stdout)["verdict"]) == (0, "improved")
    assert "8 fixed" in (tmp_path / "gate.md").read_text()
    assert spanloop("compare new.jsonl base.jsonl").returncode == 1


def test_a_stored_dataset_runs_and_its_runs_are_stored_traced_and_compared(spanloop, api):
    cases = [{"input": {"question": f"q{n}"}, "expected": {"answer": "done"}} for n in range(6)]
    api.post("/datasets/orders/cases", {"cases": cases})
    options = f"--evaluator shop:right --endpoint {api.url} --json"
    base = json.loads(spanloop(f"run orders --task shop:old {options}").stdout)
    api.post("/datasets/orders/cases", {"cases": [{"input": "added later"}]})
    new = json.loads(spanloop(f"run orders@{base['versions']['dataset']} --task shop:stalls {options}").stdout)
    assert (new["cases"], new["pass_rate"]) == (6, 1) and api.get(f"/runs/{new['run_id']}/report") == new
    assert api.get(f"/traces/{base['worst_cases'][0]['trace_id']}")["output"] == "no"
    assert "Verdict: improved" in spanloop(f"compare {base['run_id']} {new['run_id']} --endpoint {api.url}").stdout
    absent = spanloop(f"run refunds --task shop:old {options}")
    assert absent.returncode == 2 and "refunds is not a file" in absent.stderr


PAYING = """
import spanloop

@spanloop.tool
def refund(amount): ...

@spanloop.tool
def credit(amount): ...

@spanloop.agent
def pay(refunded, credited):
    refund(refunded), credit(credited)
    return "Done."

def capped(input):
    return input["amount"] <= 100
"""
RULE = """
[[rules]]
name = "{0}s"
evaluator = "paying:capped"
level = "span"
where = {{ service = "shop", version = "1", kind = "tool", name = "{0}" }}
"""


@pytest.mark.parametrize(
    ("flags", "failures"),
    [
        ("--rule refunds", {"capped": 1}),
        ("--rule refunds --rule credits", {"refunds": 1, "credits": 2}),
        ("--evaluator paying:capped", {"capped": 3}),
    ],
)
def test_a_span_rule_judges_its_spans_in_cases_that_it_never_failed(spanloop, tmp_path, flags, failures):
    (tmp_path / "paying.py").write_text(PAYING)
    (tmp_path / "spanloop.toml").write_text(RULE.format("refund") + RULE.format("credit"))
    (tmp_path / "passed.csv").write_text("input.refunded:json,input.credited:json\n1,1\n500,1\n1,500\n2,500\n")
    assert spanloop(f"run passed.csv --task paying:pay {flags} --out run.jsonl").returncode == 1
    results = [result for trial in read_run("run.jsonl").trials for result in trial.results]
    assert {result.outcome for result in results} == {"pass", "fail"}
    assert Counter(result.evaluator for result in results if result.outcome == "fail") == failures


def test_a_broken_config_does_not_stop_a_run_that_names_no_rule(spanloop, tmp_path):
    (tmp_path / "spanloop.toml").write_text("[[rules")
    result = spanloop(f"run {OPTIONS} --task shop:stalls")
    assert result.returncode == 0 and "spanloop.toml is not valid TOML" in result.stderr


def test_an_inconclusive_gate_exits_3_unless_allowed(spanloop):
    write_run(run_of(["P"] * 5), "few.jsonl")
    assert spanloop("compare few.jsonl few.jsonl").returncode == 3
    assert spanloop("compare few.jsonl few.jsonl --allow-inconclusive").returncode == 0


def test_a_hung_thread_does_not_hang_the_command(spanloop):
    result = spanloop(f"run {OPTIONS} --task shop:hangs --tag odd --timeout 0.2")
    assert result.returncode == 1 and "4 timed out" in result.stdout


def test_a_filter_that_leaves_nothing_fails(spanloop):
    result = spanloop(f"run {OPTIONS} --task shop:stalls --tag even")
    assert result.returncode == 1 and "there are no cases" in result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.jsonl --task shop:old", "cannot read absent.jsonl"),
        ("run golden.csv --task shop:olf", "did you mean 'old'"),
        ("run golden.csv --task shop:old --out golden.csv", "is the dataset"),
        ("compare golden.csv golden.csv", "not a run"),
    ],
)
def test_usage_errors_exit_2(spanloop, line, message):
    result = spanloop(line)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_resumes(spanloop, tmp_path, monkeypatch, stop):
    line = f"run {OPTIONS} --task shop:stalls --concurrency 1 --out run.jsonl --resume"
    with monkeypatch.context() as patch:
        patch.setenv("STALL", "1")
        process = subprocess.Popen([sys.executable, "-c", INTERRUPTIBLE, *line.split()], stderr=subprocess.DEVNULL)
    wait_for(lambda: (tmp_path / "stalled").exists() or process.poll() is not None)
    process.send_signal(getattr(signal, stop))
    assert process.wait(60) != 0 and len(read_run("run.jsonl").trials) == 3
    assert spanloop(line).returncode == 0 and len(read_run("run.jsonl").trials) == 8
