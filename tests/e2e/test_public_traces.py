"""Other people's real traces go through the whole loop."""

import json

from tests.harness import SHARED_DATA, needs_shared_data, serving, wait_for

CONFIG = """
[online]
quiet_seconds = 1

[[rules]]
name = "few-calls"
evaluator = "evals:at_most_two_tool_calls"
sample = 1
dataset = "wasteful"
"""
EVALS = """
from spanloop_evals import Score, evaluator

@evaluator
def at_most_two_tool_calls(trace):
    return Score(len(trace.tool_calls) <= 2, reason=f"{len(trace.tool_calls)} tool calls")
"""


@needs_shared_data
def test_they_are_stored_scored_and_their_failures_exported(tmp_path):
    (tmp_path / "spanloop.toml").write_text(CONFIG)
    (tmp_path / "evals.py").write_text(EVALS)
    manifest = json.loads((SHARED_DATA / "traces" / "manifest.json").read_text())
    with serving(tmp_path) as api:
        for name in (name for trace in manifest for name in trace["files"]):
            body = (SHARED_DATA / "traces" / name).read_bytes()
            api.http.post("/v1/traces", content=body, headers={"content-type": "application/json"}).raise_for_status()
        # They are history, which a rule scores only when it is asked to.
        filled = api.cli("backfill", "few-calls", "--since", "3650d", "--yes")
        assert filled.returncode == 0, filled.stderr
        wait_for(lambda: len(api.get("/scores", limit=1000)["items"]) == len(manifest))
        traces = {each["trace_id"]: api.get(f"/traces/{each['trace_id']}") for each in manifest}
        exported = api.cli("dataset", "export", "wasteful").stdout

    assert [len(trace["spans"]) for trace in traces.values()] == [each["spans"] for each in manifest]
    assert {len(trace["scores"]) for trace in traces.values()} == {1}
    wasteful = {
        trace_id: len(trace["tool_calls"]) for trace_id, trace in traces.items() if len(trace["tool_calls"]) > 2
    }
    cases = [json.loads(line) for line in exported.split("\n") if line]
    assert 0 < len(wasteful) < len(traces)
    assert {case["source"]["trace_id"]: len(case["recorded_tools"]) for case in cases} == wasteful
    assert all(case["input"] and case["source"]["failures"][0]["reason"].endswith("tool calls") for case in cases)
    print(f"{sum(len(t['spans']) for t in traces.values())} spans in {len(traces)} traces, {len(cases)} exported")
