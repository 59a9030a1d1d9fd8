import json
import re
import signal

import pytest

from tests.harness import Api, cli, free_port, start, wait_for

DEMO = "spanloop_collector.demo"
EVALUATORS = [f"--evaluator={DEMO}.evals:{name}" for name in ("status_is_real", "nothing_invented", "own_orders_only")]


@pytest.mark.slow
def test_the_demo_finds_each_fault_and_its_export_gates_the_fix(tmp_path):
    port, log = free_port(), tmp_path / "demo.log"
    with start("demo", f"--port={port}", "--grpc-port=0", cwd=tmp_path, log=log) as process:
        wait_for(lambda: "until Ctrl-C" in log.read_text() or process.poll() is not None, seconds=170)
        said, api = log.read_text(), Api(f"http://127.0.0.1:{port}")
        assert "scripted stand-in" in said and "holds 1,000 traces" in said and "improved" in said, said
        assert re.search(r"first: passes 0 of (\d+) failure cases, and (\d+) of \2 regression", said), said
        assert re.search(r"fixed: passes (\d+) of \1 failure cases, and (\d+) of \2 regression", said), said
        exported = api.cli("dataset", "export", "support-failures").stdout
        cases = [json.loads(line) for line in exported.splitlines()]
        assert {f["rule"] for case in cases for f in case["source"]["failures"]} == {"status", "invented", "privacy"}
        assert all(case["input"]["question"] and case["recorded_tools"] for case in cases)
        assert api.http.get(cases[0]["source"]["url"]).status_code == 200
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0

    (tmp_path / "cases.jsonl").write_text(exported, encoding="utf-8")
    for version, code in (("first", 1), ("fixed", 0)):
        task = f"--task={DEMO}.agent:{version}"
        assert (
            cli("run", "cases.jsonl", task, *EVALUATORS, "--replay", "--out", version, cwd=tmp_path).returncode == code
        )
    assert cli("compare", "first", "fixed", "--require", "improved", cwd=tmp_path).returncode == 0


def test_a_real_model_that_cannot_be_reached_is_one_line():
    nowhere = f"http://127.0.0.1:{free_port()}/v1"
    ran = cli("demo", "--exit", "--port=0", "--grpc-port=0", "--model=any", f"--base-url={nowhere}")
    assert (ran.returncode, ran.stderr) == (2, f"spanloop: the model at {nowhere}/ failed: Connection error.\n")
