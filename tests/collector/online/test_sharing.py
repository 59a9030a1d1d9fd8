"""Many rules share one search and one process, evaluators have limits, and a complete trace need not wait."""

import logging

import spanloop
from spanloop_collector.online import process
from spanloop_collector.store.rules import targets
from tests.collector.online import rig
from tests.harness import wait_for
from tests.scripted_model import ScriptedModel, verdict

GREEDY = """
def greedy(output):
    if output == "leak":
        held = []
        while True:
            held.append(b"x" * 2**24)
    if output == "shout":
        for _ in range(20_000):
            print("x" * 1000)
    return True
"""


def test_twenty_rules_share_searches_and_processes_and_a_crash_costs_only_its_own_rule(
    start_collector, tmp_path, monkeypatch
):
    names, answered, due = [f"rule-{number}" for number in range(20)], [], targets.due
    monkeypatch.setattr(targets, "due", lambda *given: answered.append(len(found := due(*given))) or found)
    rules = [rig.rule(name, "evals:wild", where={"service": "calm"}) for name in names]
    api = start_collector(config=rig.write_config(tmp_path, *rules, rig.only("wild", "evals:wild")))
    rig.send(api, "fine", service="calm")
    first = [rig.scores(api, name, 1)[0] for name in names]
    assert len({score["value"] for score in first}) < 5 and max(answered) > 10  # its value is the process's id

    rig.send(api, "crash", service="wild")
    rig.send(api, "fine", service="calm")
    assert "exit code 7" in rig.scores(api, "wild", 1)[0]["reason"]
    assert {score["outcome"] for name in names for score in rig.scores(api, name, 2)} == {"pass"}
    assert api.store.query("SELECT count() AS rows FROM scores") == [{"rows": 41}]


def test_an_evaluator_that_leaks_or_shouts_is_held_to_its_limits(start_collector, tmp_path, caplog):
    caplog.set_level(logging.INFO, process.__name__)
    (tmp_path / "evals.py").write_text(GREEDY)
    online = rig.QUICK + "evaluator_memory_mb = 200\n"
    api = start_collector(config=rig.write_config(tmp_path, rig.rule("greedy", "evals:greedy"), online=online))
    ids = rig.send(api, "leak", "shout", "fine")
    found = {score["trace_id"]: score for score in rig.scores(api, "greedy", 3)}
    assert [found[id]["outcome"] for id in ids] == ["error", "pass", "pass"]
    assert "passed 200 MiB" in found[ids[0]]["reason"]
    assert "print too much" in caplog.text and len(caplog.text) < 4 * process.OUTPUT_BYTES_A_MINUTE


def test_a_trace_that_the_sdk_declares_complete_is_scored_at_once_except_by_a_judge(start_collector, tmp_path):
    @spanloop.agent
    def answer(hands_over):
        with spanloop.span("step"):
            if hands_over:
                spanloop.headers()
        return spanloop.current_span().trace_id

    with ScriptedModel(verdict(True)) as model:
        tables = rig.rule("good"), rig.judge(model), rig.rule("polite", "polite")
        api = start_collector(config=rig.write_config(tmp_path, *tables, online="[online]\nquiet_seconds = 600\n"))
        spanloop.init(endpoint=api.url, instrument=False)
        try:
            open_ended, complete = answer(True), answer(False)
        finally:
            spanloop.shutdown()
        assert [score["trace_id"] for score in rig.scores(api, "good", 1)] == [complete]

        def states(trace_id):
            return {each["rule"]: each["state"] for each in api.get(f"/traces/{trace_id}/explain")["items"]}

        wait_for(lambda: states(complete) == {"good": "scored", "polite": "settling"})
        assert (states(open_ended), model.requests) == ({"good": "settling", "polite": "settling"}, [])
