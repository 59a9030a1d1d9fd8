"""What the collector shows for the runs of programs/awkward_runs.py."""

import json
from pathlib import Path

import pytest

from tests.frameworks.support import run_program, traces_of
from tests.scripted_model import Reply, ScriptedModel, request_results


def do_as_asked(request):
    """Call the tool that the question names, and then answer."""
    first = (request.body.get("messages") or request.body["input"])[0]["content"]
    if first.startswith("call ") and first != "call nothing" and not request_results(request.body):
        return Reply(tool_calls=[(first.removeprefix("call "), {})])
    return "Done."


@pytest.fixture(scope="module")
def traces(module_api):
    """The traces of each run, oldest first."""
    with ScriptedModel(do_as_asked) as model:
        program = Path(__file__).parent / "programs" / "awkward_runs.py"
        assert run_program(program, api=module_api, model=model, service="awkward").stderr == ""
    found = {}
    for row, trace in reversed(traces_of(module_api, "awkward")):
        assert row["input_tokens"] == trace["input_tokens"]
        found.setdefault(*trace["tags"], []).append(trace)
    return found


def figures(trace):
    return trace["llm_calls"], trace["input_tokens"]


def test_two_streams_read_in_turn_are_two_traces(traces):
    assert [(t["input"], *figures(t)) for t in traces["interleaved_streams"]] == [("first", 1, 100), ("second", 1, 100)]


def test_a_stream_left_open_does_not_take_in_later_work(traces):
    left, later = traces["abandoned_stream"]
    assert (later["input"], len(later["spans"]), left["llm_calls"]) == ("unrelated", 1, 0)


@pytest.mark.parametrize(("run", "calls"), [("batch_of_prompts", 2), ("stream_of_events", 1), ("own_model_class", 1)])
def test_other_ways_to_call_a_model_count_once(traces, run, calls):
    assert [figures(trace) for trace in traces[run]] == [(calls, 100 * calls)]


def test_a_model_called_from_a_tool_is_beneath_it_and_counts(traces):
    (trace,) = traces["work_inside_a_tool"]
    (call,) = trace["tool_calls"]
    assert (call["name"], figures(trace), trace["session_id"]) == ("research_agent", (3, 300), "mine")
    assert [span["kind"] for span in trace["spans"] if span["parent_id"] == call["span_id"]] == ["llm"]


def test_waiting_for_a_person_is_not_an_error(traces):
    (trace,) = traces["interrupted"]
    assert (trace["error"], trace["error_spans"]) == (None, 0)


def test_capture_off_holds_for_a_frameworks_spans(traces):
    (trace,) = traces["capture_off"]
    assert figures(trace) == (1, 100) and "private words" not in json.dumps(trace)


def test_a_handoff_is_a_step_between_two_agents(traces):
    (trace,) = traces["handoff"]
    assert [span["agent_name"] for span in trace["spans"] if span["kind"] == "agent"] == [
        "support",
        "triage",
        "billing",
    ]
    assert [(s["input"], s["output"]) for s in trace["spans"] if s["name"] == "handoff to billing"] == [
        ("triage", "billing")
    ]
    assert (trace["tool_calls"], trace["output"], trace["session_id"], figures(trace)) == (
        [],
        "Done.",
        "group",
        (2, 200),
    )


def test_an_mcp_error_result_is_a_failed_call(traces):
    (trace,) = traces["mcp_error"]
    (call,) = trace["tool_calls"]
    assert (call["name"], call["arguments"]) == ("refund", {"order_id": "A"}) and "has shipped" in call["error"]
