"""Each framework, in each way of setting it up, gives one whole trace in which every call counts once."""

import json
from pathlib import Path

import pytest

from tests.collector.online.rig import rule, scores, write_config
from tests.frameworks.support import ANSWER, CALLS, RESULTS, cancel_the_order, run_program, traces_of
from tests.scripted_model import ScriptedModel

PROGRAMS = Path(__file__).parent / "programs"
VARIANTS = {"langgraph": 12, "openai_agents": 10, "pydantic_ai": 8}
SETUPS = [
    "two lines",
    *(
        pytest.param(setup, marks=pytest.mark.slow)
        for setup in (
            "beside a host",
            "instrumented before",
            "instrumented after",
            "instrumented after, into another provider",
        )
    ),
]


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("framework", VARIANTS)
def test_every_variant_is_one_whole_trace(framework, setup, module_api):
    service = f"{framework} {setup}"
    with ScriptedModel(cancel_the_order) as model:
        done = run_program(PROGRAMS / f"with_{framework}.py", setup, api=module_api, model=model, service=service)
    assert done.stderr == ""
    listed = traces_of(module_api, service)
    assert len(listed) == VARIANTS[framework] and len(model.requests) == 3 * len(listed)

    for row, trace in listed:
        variant = trace["input"]
        assert (trace["output"], trace["session_id"]) == (ANSWER, f"session of {variant}"), variant
        assert (row["input_tokens"], trace["input_tokens"], trace["llm_calls"]) == (3000, 3000, 3), variant
        assert [(call["name"], call["arguments"]) for call in trace["tool_calls"]] == CALLS, variant
        assert [call["result"] for call in trace["tool_calls"]] == RESULTS, variant
        assert [call["id"] for call in trace["tool_calls"]] == ["call_0", "call_1"], variant
        assert trace["tool_calls"][0]["read_only"] == ("decorated" in variant), variant
        assert (trace["rootless"], trace["error_spans"]) == (False, 0), variant
        assert trace["metadata"].keys() <= {"thread_id"}
        assert len(trace["documents"]) == (framework == "langgraph")
        spans = trace["spans"]
        assert {span["parent_id"] for span in spans} <= {None, *(span["span_id"] for span in spans)}, variant
        assert "agent" in (spans[0]["kind"], spans[1]["kind"]), variant
        if "instrumented" not in setup:
            assert sum(span["kind"] == "llm" for span in spans) == 3, variant

    hosts = json.loads(done.stdout)
    if setup in ("beside a host", "instrumented before"):
        assert {trace["name"] for _, trace in listed} == {"POST /chat"}
        for _, trace in listed:  # the host's backend has the same tree as ours
            tree = {(span["span_id"], span["parent_id"]) for span in trace["spans"]}
            theirs = [span for span in hosts if span["context"]["trace_id"] == f"0x{trace['trace_id']}"]
            assert len(theirs) == len(tree)
            assert {(s["context"]["span_id"][2:], s["parent_id"] and s["parent_id"][2:]) for s in theirs} == tree
            assert sum(span["name"] == "SELECT orders" for span in theirs) == 2
    if setup != "two lines" and setup != "instrumented after":
        assert ("A-1042" in done.stdout) == (setup != "beside a host")  # content only if the host asked for it


def test_a_streaming_graph_behind_fastapi_and_a_span_rule(tmp_path, start_collector):
    config = write_config(tmp_path, rule("calls", "evals:of_span", level="span", where={"kind": "tool"}))
    api = start_collector(config=config)
    with ScriptedModel(cancel_the_order) as model:
        run_program(PROGRAMS / "behind_fastapi.py", api=api, model=model, service="shop")
    ((row, trace),) = traces_of(api, "shop")
    assert (row["name"], row["session_id"], row["user_id"], row["rootless"]) == ("POST /chat", "s1", "u1", False)
    assert (row["question"], row["answer"], row["input_tokens"]) == ("Please cancel order A-1042.", ANSWER, 3000)
    assert [(call["name"], call["arguments"]) for call in trace["tool_calls"]] == CALLS

    scored = {score["span_id"]: score["outcome"] for score in scores(api, "calls", 4)}
    assert [scored.pop(call["span_id"]) for call in trace["tool_calls"]] == ["pass", "pass"]
    assert list(scored.values()) == ["skipped", "skipped"]  # the framework's spans of the same two calls
    assert len(json.loads(api.cli("rules", "try", "calls", "--json", cwd=tmp_path).stdout)) == 2
