"""Evaluators, models, configs and collectors that go wrong, all as real processes."""

import os
import resource
import signal
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from spanloop_collector.store.rules.versions import DAY_NS
from tests.collector.online.rig import EVALS, FAST, agent, cases, judge, rule, scores, send, tool, write_config
from tests.harness import new_trace_id, serving, wait_for
from tests.scripted_model import Reply, ScriptedModel, refusal, verdict


def outcomes(api, name, ids):
    found = {score["trace_id"]: score for score in scores(api, name, len(ids))}
    return [(found[id]["outcome"], found[id]["reason"]) for id in ids]


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().split()[2] != "Z"


def test_a_loop_or_a_crash_costs_its_own_score_and_no_other(tmp_path, start_collector):
    wild = rule("wild", "evals:wild", timeout_seconds=1, dataset="wild")
    api = start_collector(intervals=FAST, config=write_config(tmp_path, wild, rule("tame")))
    ids = send(api, "fine", "loop", "crash", "raise", "skip", "fine")

    assert outcomes(api, "wild", ids) == [
        ("pass", None),
        ("error", "the evaluator gave no verdict within 1 s"),
        ("error", "the evaluator's process ended with exit code 7"),
        ("error", "KeyError: 'oops'"),
        ("skipped", None),
        ("pass", None),
    ]
    (stuck,) = send(api, "gil")
    assert scores(api, "wild", 1, trace_id=stuck)[0]["reason"] == "the evaluator gave no verdict within 1 s"
    assert {score["outcome"] for score in scores(api, "tame", 7)} == {"pass"}
    assert cases(api, "wild") == []
    assert "no verdict" in api.get("/rules/wild")["last_error"]
    metric = 'spanloop_scores_total{outcome="error",project="default",rule="wild"} 4.0'
    wait_for(lambda: metric in api.http.get("/metrics").text)


def test_a_rule_scores_while_the_collector_has_over_a_thousand_descriptors_open(tmp_path, start_collector):
    api = start_collector(intervals=FAST, config=write_config(tmp_path, rule("busy")))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1100):
            stack.enter_context(socket.socket())
        assert outcomes(api, "busy", send(api, "fine")) == [("pass", "it said fine")]


def test_a_trace_that_never_stops_holds_up_no_other(tmp_path, start_collector):
    levels = ("span", "trace", "session")
    rules = (rule(level, level=level, where={"kind": "agent"} if level == "span" else {}) for level in levels)
    quiet = "[online]\nquiet_seconds = 2\nsession_quiet_seconds = 2\n"
    api = start_collector(intervals=FAST, config=write_config(tmp_path, *rules, online=quiet))
    (endless,) = send(api, "fine", session="endless")
    (other,) = send(api, "fine", session="other")
    spans = 1

    def goes_on_while_the_other_is_scored():
        nonlocal spans
        api.send(tool(endless, spans := spans + 1))
        return len(api.get("/scores", trace_id=other)["items"]) == len(levels)

    wait_for(goes_on_while_the_other_is_scored)

    def revisions():
        return {score["rule"]: score["revision"] for score in api.get("/scores", trace_id=endless)["items"]}

    wait_for(lambda: revisions() == dict.fromkeys(levels, spans))
    funnels = [each["funnel"] for each in api.get("/rules")["items"]]
    assert [(funnel["pass"], funnel["waiting"]) for funnel in funnels] == [(2, 0)] * len(levels)


def test_a_judge_that_is_refused_throttled_or_hung(tmp_path, start_collector):
    with ScriptedModel(refusal(401)) as model:
        tables = judge(model, timeout_seconds=2), rule("polite", "polite", dataset="rude")
        api = start_collector(
            intervals=FAST, config=write_config(tmp_path, *tables, "[prices.m]\ninput = 1.0\noutput = 1.0")
        )
        ids = send(api, "one", "two", "three")
        wait_for(lambda: api.get("/rules/polite")["blocked"])
        status = api.get("/rules/polite")
        assert "401" in status["last_error"] and status["lag_seconds"] > 0
        assert (status["funnel"]["waiting"], scores(api, "polite")) == (3, [])
        assert api.get(f"/traces/{ids[0]}/explain")["items"][0]["state"] == "blocked"

        asked = []

        def throttle(request):
            asked.append(time.monotonic())
            return refusal(429, headers={"retry-after": "3"}) if len(asked) == 1 else verdict(True)

        model.script(throttle)
        assert [outcome for outcome, _ in outcomes(api, "polite", ids)] == ["pass"] * 3
        assert asked[1] - asked[0] > 2.9
        wait_for(lambda: not api.get("/rules/polite")["blocked"])
        score = scores(api, "polite", details=True)[0]
        assert "The reply is polite." in score["details"]["prompt"] and score["cost_usd"] > 0

        model.script(Reply(hang=True))
        (hung,) = send(api, "four")
        assert scores(api, "polite", 1, trace_id=hung)[0]["outcome"] == "error"
        assert cases(api, "rude") == []

        model.script(verdict(False))
        started = api.post("/rules/polite/backfills", {"since": 0, "errors_only": True})
        assert started["cost_usd"] == pytest.approx(score["cost_usd"] * started["remaining"], rel=0.5)
        assert scores(api, "polite", 1, outcome="fail")[0]["trace_id"] == hung
        assert (len(scores(api, "polite")), len(cases(api, "rude"))) == (4, 1)


def test_a_budget_is_never_exceeded_and_lowers_the_rate(tmp_path, start_collector):
    if DAY_NS - time.time_ns() % DAY_NS < 120 * 10**9:
        pytest.skip("the budget's day is about to end")
    api = start_collector(
        intervals=FAST, config=write_config(tmp_path, rule("thrifty", daily_budget=5, max_per_minute=600))
    )
    send(api, *["fine"] * 20)

    found = [score["outcome"] for score in scores(api, "thrifty", 20)]
    assert (found.count("pass"), found.count("skipped")) == (5, 15)
    wait_for(lambda: api.get("/rules/thrifty")["rate"] == 0)
    (later,) = send(api, "fine")
    assert "the daily budget had lowered 1" in api.get(f"/traces/{later}/explain")["items"][0]["why"]
    assert api.get("/rules/thrifty")["budget"]["evaluations"] == 5


def test_an_edit_takes_effect_without_rescoring_and_a_bad_one_is_refused(tmp_path, start_collector):
    api = start_collector(intervals=FAST, config=write_config(tmp_path, rule("first")))
    send(api, "awful")
    (before,) = scores(api, "first", 1)

    write_config(tmp_path, rule("first", sample=7))
    assert "rules[0].sample" in wait_for(lambda: api.get("/rules")["config_error"])
    assert scores(api, "first", 1, trace_id=send(api, "awful")[0])[0]["outcome"] == "pass"

    (tmp_path / "evals.py").write_text(EVALS.replace('"bad"', '"awful"'))
    write_config(tmp_path, rule("first"), rule("second"))
    wait_for(lambda: len(api.get("/rules")["items"]) == 2)
    (new,) = send(api, "awful")
    (after,) = scores(api, "first", 1, trace_id=new)
    assert (after["outcome"], api.get("/rules")["config_error"]) == ("fail", None)
    assert after["version"] != before["version"] and before in scores(api, "first")
    assert [score["trace_id"] for score in scores(api, "second", 1)] == [new]
    assert api.get(f"/traces/{before['trace_id']}/explain")["items"][1]["state"] == "inactive"


def test_a_kill_loses_no_score_or_case_and_doubles_none(tmp_path):
    write_config(tmp_path, rule("slow", dataset="failures", max_per_minute=600), rule("pid", "evals:wild"))
    spans = [agent(new_trace_id(), "bad" if number % 2 else "fine") for number in range(40)]
    with serving(tmp_path) as api:
        api.send(*spans)
        worker = int(scores(api, "pid", 40)[0]["value"])
        send(api, "gil")
        before = scores(api, "slow", 1)
        os.kill(api.process.pid, signal.SIGKILL)
        wait_for(lambda: not is_running(worker))

    with serving(tmp_path) as api:
        api.send(*spans)
        after = scores(api, "slow", 41)
        assert len({score["trace_id"] for score in after}) == len(after) == 41
        assert all(score in after for score in before)
        assert len(cases(api, "failures")) == 20
        api.process.terminate()
        api.process.wait(60)
        assert "Traceback" not in api.log.read_text()
