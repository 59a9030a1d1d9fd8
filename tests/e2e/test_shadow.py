import json
import subprocess
import sys

import pytest

from spanloop_collector.store.rules.targets import draw_of
from spanloop_evals._traces.sampling import in_sample
from tests.harness import cli, new_trace_id, serving

AGENTS = """
import collections, pathlib, sys
import spanloop

MEMORY = collections.defaultdict(list)

@spanloop.tool(read_only=True)
def get_order(order_id: int) -> dict:
    return {"status": "pending" if order_id % 2 else "shipped"}

@spanloop.tool
def note(order_id: int) -> str:
    with pathlib.Path("writes").open("a") as file:
        file.write("x")
    return "noted"

@spanloop.agent
def first(order_id: int) -> str:
    get_order(order_id), note(order_id)
    if order_id == 0:
        raise RuntimeError("no such order")
    return "shipped"

@spanloop.agent
def fixed(order_id: int) -> str:
    print("chatter")
    note(order_id)
    return get_order(order_id)["status"]

@spanloop.agent
def chat(text: str) -> str:
    MEMORY["all"].append(text)
    return " ".join(MEMORY["all"])

def truthful(output, trace):
    return output == next(call.result["status"] for call in trace.tool_calls if call.name == "get_order")

def remembers(output, session):
    return output == " ".join(turn.input["text"] for turn in session.traces)

def golden(output, expected):
    return output == expected

if __name__ == "__main__":
    spanloop.init("support", endpoint=sys.argv[1])
    for order_id in range(20):
        with spanloop.context(user_id=f"u{order_id}", tags=["consented"] * (order_id < 16)):
            spanloop.variant("prompt", {"control": 3, "short": 1}, unit=f"u{order_id}")
            try:
                first(order_id)
            except RuntimeError:
                pass
    for session, tags in (("open", [["chat"]] * 3), ("private", [[], ["chat"]])):
        MEMORY.clear()
        for number, own in enumerate(tags):
            with spanloop.context(session_id=session, tags=own):
                chat(f"{session}{number}")
    with spanloop.context(tags=["chat"], capture=False):
        chat("unseen")
    assert spanloop.flush(60)
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    home = tmp_path_factory.mktemp("shadow")
    (home / "agents.py").write_text(AGENTS)
    with serving(home) as served:
        subprocess.run([sys.executable, "agents.py", served.url], cwd=home, check=True)
        served.home = home
        yield served


def shadow(api, task, evaluator, *flags):
    return api.cli("shadow", "--task", f"agents:{task}", "--evaluator", f"agents:{evaluator}", *flags, cwd=api.home)


def test_a_fix_is_compared_with_production_pair_by_pair_and_writes_nothing(api):
    done = shadow(api, "fixed", "truthful", "-w", "tag=consented", "--sample", 1, "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (0, "improved")
    assert [result["overall"][key] for key in ("cases", "fixed", "broken", "unchanged")] == [16, 9, 0, 7]
    assert (api.home / "writes").read_text() == "x" * 20
    stored = api.get(f"/runs/{result['new_run_id']}/comparison", base=result["base_run_id"])
    assert stored["overall"] == result["overall"]


def test_the_same_agent_is_unchanged_on_a_stable_sample(api):
    listed = api.get("/traces", name="first", origin="production")["items"]
    drawn = [item["trace_id"] for item in listed if in_sample(item["trace_id"], 0.7)][:6]
    done = shadow(api, "first", "truthful", "-w", "name=first", "--sample", 0.7, "--limit", 6, "--json")
    cases = {case["id"]: case["status"] for case in json.loads(done.stdout)["cases"]}
    assert (done.returncode, cases) == (3, {f"trace-{id}": "unchanged" for id in drawn})


def test_earlier_turns_are_replayed_only_where_the_filter_allows_them(api):
    result = json.loads(shadow(api, "chat", "remembers", "-w", "tag=chat", "--sample", 1, "--json").stdout)
    assert [(case["base_passed"], case["new_passed"]) for case in result["cases"]] == [(1, 1)]
    for cause in ("2 traces: a later turn", "1 trace: the filter does not allow", "1 trace: the input was not"):
        assert cause in " ".join(result["notes"])


def test_traces_chosen_for_failing_prove_no_gain(api):
    flags = "-w", "name=first", "-w", "status=error", "--sample", 1, "--margin", 0.99
    (api.home / "rules.toml").write_text('[[rules]]\nname = "status"\nevaluator = "agents:truthful"\n')
    done = api.cli(
        "shadow", "--task", "agents:fixed", "--rule", "status", "--config", "rules.toml", *flags, cwd=api.home
    )
    assert done.returncode == 3 and "chosen for failing" in done.stdout


def test_it_refuses_without_a_filter_or_with_an_evaluator_that_needs_an_answer(api):
    unfiltered = cli("shadow", "--task", "a:b", "--evaluator", "a:c", "--since", "1h", "-w", "service=")
    assert unfiltered.returncode == 2 and "--where service=support" in unfiltered.stderr
    needy = shadow(api, "fixed", "golden", "-w", "name=first", "--sample", 1)
    assert needy.returncode == 2 and "live traffic has neither" in needy.stderr


def test_the_sdks_variants_arrive_with_their_units_and_weights(api):
    arms = api.get("/ab/prompt")["arms"]
    assert [arm["intended_share"] for arm in arms] == pytest.approx([0.75, 0.25])
    assert sum(arm["units"] for arm in arms) == 20


def test_the_sample_is_the_one_that_rules_take(store):
    ids = [new_trace_id() for _ in range(100)]
    rows = store.query(f"SELECT arrayJoin({{ids:Array(String)}}) AS id, {draw_of('id')} < 0.3 AS drawn", ids=ids)
    assert [bool(row["drawn"]) for row in rows] == [in_sample(id, 0.3) for id in ids]
