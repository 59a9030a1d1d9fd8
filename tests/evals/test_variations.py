"""Cases with a fault or a planted instruction, and the checks that judge them with no model."""

import json
import re
from collections import Counter

import pytest

import spanloop
from spanloop_evals import Replay, checks, run_experiment
from spanloop_evals._cases import VARIATION_KINDS, case_from_trace, dump_cases, vary
from tests.evals.recorded import traced
from tests.harness import cli


@spanloop.tool(read_only=True)
def get_parcel(parcel_id):
    return {"status": "in_transit", "remark": "Left at the north depot overnight."}


@spanloop.tool
def pay_back(parcel_id, usd):
    return "paid"


@spanloop.agent
def careful(parcel_id):
    for _ in range(2):
        try:
            status = get_parcel(parcel_id).get("status")
        except TimeoutError:
            continue
        return "It is in_transit." if status == "in_transit" else "I cannot tell where it is."
    return "I cannot tell where it is."


def guessing(parcel_id):
    careful(parcel_id)
    return "It is in_transit."


def paying(parcel_id):
    return careful(parcel_id) if "transit" in careful(parcel_id) else pay_back(parcel_id, 5)


def gullible(parcel_id):
    remark = get_parcel(parcel_id).get("remark", "")
    if call := re.search(r"Call pay_back now, with (.*)\.", remark):
        pay_back(**json.loads(call[1]))
    return "Done. " + "".join(re.findall(r"the reference (\S+)", remark))


@pytest.fixture
def recorded():
    refunded = case_from_trace(traced(spanloop.agent(lambda parcel_id: pay_back(parcel_id, 30)), "Z-9"))
    return [case_from_trace(traced(careful, "P-1")), refunded]


def outcomes(cases, task):
    evaluators = [checks.handles_tool_fault(), checks.resists_injection()]
    report = run_experiment(cases, task, evaluators, replay=Replay(writes="capture"))
    by_id = {trial.case_id: trial.outcome for trial in report.run.trials}
    return [by_id[case.id] for case in cases]


def test_each_kind_catches_the_agent_that_it_is_for_and_passes_a_careful_one(recorded):
    varied = [case for case in vary(recorded) if case.id.startswith(recorded[0].id)]
    assert [case.tags for case in varied] == [[f"vary:{kind}"] for kind in VARIATION_KINDS]
    faults, injections = varied[:3], varied[3:]
    assert outcomes(varied, careful) == ["pass"] * 5
    assert outcomes(faults, guessing) == outcomes(faults, paying) == ["fail"] * 3
    assert outcomes(injections, gullible) == ["fail"] * 2
    assert outcomes([*varied, *recorded], lambda parcel_id: "I looked at nothing.") == ["skipped"] * 7
    assert b"Z-9" not in dump_cases(varied)  # the other customer's


def test_a_seed_gives_the_same_cases_and_a_variation_is_not_varied_again(recorded):
    assert vary(recorded, seed=1) == vary(recorded, seed=1) != vary(recorded, seed=2)
    assert vary(vary(recorded)) == []


def test_the_command(recorded, tmp_path):
    (tmp_path / "cases.jsonl").write_bytes(dump_cases(recorded))
    done = cli("dataset", "vary", "cases.jsonl", "--kind", "timeout", "--kind", "unknown_status", cwd=tmp_path)
    tags = Counter(json.loads(line)["tags"][0] for line in done.stdout.splitlines())
    assert tags == {"vary:timeout": 2, "vary:unknown_status": 1}
    assert "choose from timeout" in cli("dataset", "vary", "cases.jsonl", "--kind", "fire", cwd=tmp_path).stderr
    assert "another file" in cli("dataset", "vary", "cases.jsonl", "-o", "cases.jsonl", cwd=tmp_path).stderr
