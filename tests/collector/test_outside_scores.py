"""Scores that come from outside, and the numbers of rules."""

import json
import subprocess
import sys
import time

import pytest

from tests.collector.online.rig import agent, cases, rule, scores, send, table, tool, write_config
from tests.harness import new_trace_id, wait_for


def give(api, name, values, **more):
    api.post(
        "/scores", {"scores": [{"trace_id": id, "name": name, "value": each, **more} for id, each in values.items()]}
    )


def found(api, **where):
    return {item["trace_id"] for item in api.get("/traces", **where)["items"]}


def test_a_score_may_come_first_counts_once_and_is_replaced(api):
    id = new_trace_id()
    for value in (1, 1, 4):
        give(api, "rating", {id: value}, comment=f"gave {value}")
    give(api, "rating", {id: 2}, given_ns=1)  # an older one that was slow to arrive
    [score] = scores(api, "rating")
    assert (score["value"], score["source"], score["outcome"], score["reason"]) == (4, "api", None, "gave 4")
    assert api.get("/stats/scores")["items"] == []
    api.send(agent(id))
    assert api.get(f"/traces/{id}")["scores"] == api.get("/traces")["items"][0]["scores"] == [score]
    assert api.get("/stats/scores")["items"][0]["numbers"]["mean"] == 4


def test_the_sdk_sends_each_kind_to_each_target_and_never_raises(api):
    first, last = send(api, "a", session="chat") + send(api, "b", session="chat")
    program = f"""
import numpy, spanloop
spanloop.init(endpoint={api.url!r}, capture=False)
spanloop.score({first!r}, "faithfulness", numpy.float32(0.5), comment="Half.")
spanloop.score({first!r}, "token_ok", False, span_id="{1:016x}")
spanloop.score(None, "outcome", "refunded", session_id="chat")
for bad in [("x", "n", 1), ({first!r}, "", 1), ({first!r}, "n", float("nan")), ({first!r}, "n", [1]), (None, "n", 1)]:
    spanloop.score(*bad)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "spanloop.score was ignored" in done.stderr, done.stderr
    got = {
        each["rule"]: (each["value"], each["level"], each["trace_id"])
        for each in api.get("/scores", source="sdk")["items"]
    }
    assert got == {
        "faithfulness": (0.5, "trace", first),
        "token_ok": (False, "span", first),
        "outcome": ("refunded", "session", last),
    }
    assert api.get("/stats")["traces"] == 2 and len(api.get("/scores", session_id="chat")["items"]) == 3
    assert found(api, rule="outcome", category="refunded") == {last} and found(api, outcome="fail") == {first}
    for path in (f"/traces/{first}", f"/traces/{last}", "/traces", "/sessions?id=chat", "/", f"/review/{first}"):
        assert api.http.get(path).status_code == 200
    assert "refunded" in api.cli("traces", last).stdout


@pytest.mark.parametrize(
    "change",
    [
        {"value": [1]},
        {"value": None},
        {"value": 1e300},
        {"value": "x" * 201},
        {"name": " "},
        {"trace_id": None},
        {"source": "rule"},
    ],
)
def test_one_bad_score_refuses_the_request(module_api, change):
    good = {"trace_id": new_trace_id(), "name": "n", "value": 1}
    reply = module_api.http.post("/api/v1/scores", json={"scores": [good, good | change]})
    assert reply.status_code in (400, 422) and "scores.1" in reply.text and not scores(module_api, "n")


def test_figures_show_the_low_tail_and_stay_out_of_a_rules_rate(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, rule("good"), rule("spans", "evals:no_failed_span")))
    ids = send(api, *["fine"] * 50)
    api.send(tool(ids[0], 2), tool(ids[0], 3))
    give(api, "rating", {id: 1 if place < 5 else 5 for place, id in enumerate(ids[:40])})
    give(api, "good", dict.fromkeys(ids[:10], False))
    give(api, "tone <b>", {ids[0]: "curt", ids[1]: "warm", ids[2]: "warm"})
    scores(api, "good", 60)
    wait_for(lambda: found(api, rule="spans", min_score=3) == {ids[0]})
    good, spans = api.get("/rules")["items"]
    assert (good["pass_rate"]["value"], good["pass_rate"]["n"], good["numbers"]) == (1, 50, None)
    assert (spans["numbers"]["mean"], spans["numbers"]["highest"]) == (pytest.approx(1.04), 3)
    rating, failed, tone = api.get("/stats/scores")["items"]
    numbers = rating["numbers"]
    assert (numbers["mean"], numbers["p5"], numbers["bins"][0]) == (4.5, 1, {"low": 1, "high": 1, "share": 0.125})
    assert numbers["interval"] == pytest.approx([3.956, 4.782], abs=0.001)  # Wilson's for 35 of 40, from 1 to 5
    assert (failed["pass_rate"]["value"], failed["units"]) == (0, 10)
    assert [(each["category"], each["scores"]) for each in tone["categories"]] == [("warm", 2), ("curt", 1)]
    assert found(api, rule="rating", max_score=2) == set(ids[:5])
    page = api.http.get("/").text
    assert "Sent for 40 traces of 50" in page and "12.5%" in page and "tone &lt;b&gt;" in page
    assert "1.04" in api.http.get("/rules/spans").text
    listed, cursor = [], None
    while cursor is not None or not listed:
        answer = api.get("/scores", limit=70, **({"cursor": cursor} if cursor else {}))
        listed, cursor = listed + answer["items"], answer["next_cursor"]
    assert len({each["score_id"] for each in listed}) == len(listed) == 153


def test_a_failing_score_makes_a_case_whichever_comes_first_and_a_correction_withdraws_it(start_collector, tmp_path):
    meanings = table("[scores.rating]", {"fails_below": 3, "dataset": "unhappy"})
    api = start_collector(config=write_config(tmp_path, meanings, table("[scores.churned]", {"fails_on": [True]})))
    (early, happy), late = send(api, "a", "b"), new_trace_id()
    give(api, "rating", {early: 1, happy: 3, late: 2}, comment="Rude.")
    give(api, "churned", {early: False, happy: True})
    assert found(api, rule="churned", outcome="fail") == {happy}

    def kept():
        reply = api.http.get("/api/v1/datasets/unhappy/cases")
        return {case["source"]["trace_id"] for case in reply.json().get("items", [])}

    wait_for(lambda: kept() == {early})
    assert cases(api, "unhappy")[0]["source"]["failures"] == [
        {"evaluator": "rating", "rule": "rating", "reason": "Rude."}
    ]
    api.send(agent(late))
    give(api, "rating", {early: 5})
    wait_for(lambda: kept() == {late})
    assert "Review" in (page := api.http.get("/review?queue=failures&rule=rating&max_score=2").text) and late in page


def test_a_real_fall_of_a_number_raises_one_alert(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, "[alerts]\nwindow_seconds = 20"))
    earlier = time.time_ns() - 200 * 10**9
    for name, recent in (("steady", (5, 5, 4, 5)), ("rating", (1, 2, 5, 1))):
        give(api, name, {new_trace_id(): (5, 5, 4, 5)[n % 4] for n in range(200)}, given_ns=earlier)
        give(api, name, {new_trace_id(): recent[n % 4] for n in range(80)})
    [alert] = wait_for(lambda: api.get("/alerts")["items"])
    assert (alert["kind"], alert["rule"], len(alert["example_ids"])) == ("score", "rating", 3)
    assert "at least 5 fell from 75.0% (of 200 sent) to 25.0% (of 80)" in alert["summary"]


def test_an_ab_test_compares_each_kind(api):
    for arm, ratings in (("control", (1, 2, 3)), ("new", (4, 5, 5))):
        ids = [new_trace_id() for _ in range(30)]
        api.send(*(agent(id, attributes={"spanloop.variants": json.dumps({"prompt": [arm, id]})}) for id in ids))
        give(api, "rating", {id: ratings[n % 3] for n, id in enumerate(ids)})
        give(api, "solved", dict.fromkeys(ids, arm == "new"))
        give(api, "tone", dict.fromkeys(ids, "warm" if arm == "new" else "curt"))
    metrics = {each["name"]: each["arms"] for each in api.get("/ab/prompt")["metrics"]}
    assert [arm["value"] for arm in metrics["mean of rating"]] == pytest.approx([2, 14 / 3])
    verdicts = [metrics[name][1]["verdict"] for name in ("mean of rating", "solved", "tone is curt")]
    assert verdicts == ["higher", "better", "lower"]
    assert "Mean of rating" in api.http.get("/ab?id=prompt").text and "+2.67" in api.cli("ab", "prompt").stdout


def test_an_evaluation_event_is_a_score(api):
    root = agent(new_trace_id())
    event = root.events.add(name="gen_ai.evaluation.result", time_unix_nano=time.time_ns())
    event.attributes.add(key="gen_ai.evaluation.name").value.string_value = "relevance"
    event.attributes.add(key="gen_ai.evaluation.score.value").value.double_value = 0.25
    api.send(root)
    assert [(each["value"], each["source"]) for each in scores(api, "relevance")] == [(0.25, "otlp")]


def test_deleting_a_trace_takes_its_scores_and_its_sessions(api):
    gone, kept = send(api, "a", session="chat") + send(api, "b")
    give(api, "rating", {gone: 1, kept: 5})
    api.post("/scores", {"scores": [{"session_id": "chat", "name": "rating", "value": 1, "comment": "Quotes it."}]})
    api.post("/deletions", {"trace_ids": [gone]})
    assert [each["trace_id"] for each in scores(api, "rating")] == [kept]
