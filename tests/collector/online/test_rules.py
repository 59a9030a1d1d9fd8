"""Rules on live traffic. One collector serves them all, and each test has a service to itself."""

import json
import time

import pytest

from tests.collector.online.rig import (
    FAST,
    agent,
    cases,
    draw,
    id_drawing,
    only,
    rule,
    scores,
    send,
    tool,
    write_config,
)
from tests.harness import new_trace_id, span, wait_for


@pytest.fixture(scope="module")
def api(tmp_path_factory, start_module_collector):
    config = write_config(
        tmp_path_factory.mktemp("rules"),
        only("plain", dataset="plain-failures"),
        only("sampled", sample=0.3),
        rule("sampled-spans", level="span", sample=0.1, where={"service": "sampled", "kind": "tool"}),
        only("late", "evals:no_failed_span", dataset="late"),
        only("tools", level="span", where={"kind": "tool", "name": "get_order"}, dataset="tools"),
        only("chat", "evals:short_session", level="session", dataset="chat"),
        only("also", sample=0.2, on_error=True, on_thumbs_down=True),
        only("keep", regression_dataset="kept", regression_share=0.5),
        only("counted", sample=0.5),
        only("past", sample=0.5),
        only("deep", dataset="deep"),
        only("builtin", "checks.max_tool_calls", options={"limit": 1}),
    )
    return start_module_collector(config=config, intervals=FAST)


def test_a_failure_becomes_a_score_and_a_case(api):
    assert cases(api, "plain-failures") == []
    good, bad = new_trace_id(), new_trace_id()
    api.send(agent(good), agent(bad, "bad news"), tool(bad, 2, result={"status": "pending"}), service="plain")

    found = {score["trace_id"]: score for score in scores(api, "plain", 2)}
    assert found[good]["outcome"] == "pass"
    expected = {"outcome": "fail", "reason": "it said bad news", "category": "factual", "evaluator": "good"}
    expected |= {"selected_by": "hash", "probability": 1, "revision": 2, "span_id": None, "session_id": None}
    assert expected.items() <= found[bad].items()
    (case,) = cases(api, "plain-failures")
    assert case["input"] == {"question": "Where is order A?"}
    assert case["recorded_tools"][0]["result"] == {"status": "pending"}
    assert case["source"]["url"] == f"{api.url}/traces/{bad}"
    assert [(each["rule"], each["reason"]) for each in case["source"]["failures"]] == [("plain", "it said bad news")]


def test_a_score_is_the_same_wherever_it_is_given_and_openapi_describes_it(api):
    (id,) = send(api, "fine", service="late")
    (score,) = scores(api, "late", 1, trace_id=id)
    (listed,) = [item for item in api.get("/traces", service="late")["items"] if item["trace_id"] == id]
    (told,) = [each for each in api.get(f"/traces/{id}/explain")["items"] if each["rule"] == "late"]
    assert listed["scores"] == told["scores"] == [score]
    assert api.get(f"/traces/{id}")["scores"] == scores(api, "late", trace_id=id, details=True)

    schemas = api.http.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Score"]["properties"].keys() == score.keys()
    for name in ("TraceItem", "WholeTrace", "RuleExplanation"):
        assert schemas[name]["properties"]["scores"]["items"] == {"$ref": "#/components/schemas/Score"}


def test_the_sample_is_the_documented_hash_and_a_span_rule_sees_every_span_of_it(api):
    ids = [f"{number:032x}" for number in range(1, 301)]
    api.send(*(each for id in ids for each in (agent(id), tool(id, 2), tool(id, 3))), service="sampled")

    wide, narrow = {id for id in ids if draw(id) < 0.3}, {id for id in ids if draw(id) < 0.1}
    assert {score["trace_id"] for score in scores(api, "sampled", len(wide))} == wide
    spans = scores(api, "sampled-spans", 2 * len(narrow))
    assert sorted((score["trace_id"], int(score["span_id"])) for score in spans) == [
        (id, number) for id in sorted(narrow) for number in (2, 3)
    ]
    assert {score["probability"] for score in spans} == {0.1}

    paged, cursor = [], None
    while cursor is not None or not paged:
        page = api.get("/scores", rule="sampled", limit=17, **({"cursor": cursor} if cursor else {}))
        paged, cursor = paged + page["items"], page["next_cursor"]
    assert paged == scores(api, "sampled")


def test_a_late_span_supersedes_and_a_resend_does_not(api):
    id = new_trace_id()
    root = agent(id)
    api.send(root, service="late")
    (first,) = scores(api, "late", 1, trace_id=id)
    api.send(root, service="late")
    scores(api, "late", 1, trace_id=send(api, "a marker", service="late")[0])
    assert scores(api, "late", trace_id=id) == [first]

    api.send(tool(id, 2, error="timeout"), service="late")
    scores(api, "late", 1, trace_id=id, outcome="fail")
    assert [(score["revision"], score["value"]) for score in scores(api, "late", trace_id=id)] == [(2, 2)]
    assert scores(api, "late", trace_id=id, outcome="pass") == []
    assert [case["source"]["trace_id"] for case in cases(api, "late")] == [id]


def test_a_rootless_trace_waits_longer_and_clients_clocks_do_not_matter(api):
    orphan, old, future = new_trace_id(), new_trace_id(), new_trace_id()
    day_ns = 86_400 * 10**9
    api.send(
        tool(orphan, 2),
        agent(old, start_ns=time.time_ns() - 2 * day_ns),
        agent(future, start_ns=time.time_ns() + day_ns),
        service="late",
    )
    for id, seconds in ((old, 0.2), (future, 0.2), (orphan, 2)):
        (score,) = scores(api, "late", 1, trace_id=id)
        assert score["scored_ns"] >= score["settled_ns"] == score["received_ns"] + int(seconds * 10**9)


def test_judges_and_experiments_traces_are_never_judged(api):
    hidden = [send(api, "x", service="late", attributes={"spanloop.origin": o})[0] for o in ("judge", "experiment")]
    marked_below = new_trace_id()
    api.send(span(marked_below, 2, 1, attributes={"spanloop.origin": "judge"}), service="late")
    api.send(agent(marked_below), service="late")
    scores(api, "late", 1, trace_id=send(api, "a marker", service="late")[0])
    assert {score["trace_id"] for score in scores(api, "late")}.isdisjoint([*hidden, marked_below])


def test_a_span_rule_makes_one_case_of_a_traces_failures(api):
    id = new_trace_id()
    calls = tool(id, 2, result="bad one"), tool(id, 3), tool(id, 4, result="bad two"), tool(id, 5, "other", "bad")
    api.send(agent(id, "bad"), *calls, service="tools")

    assert {int(score["span_id"]): score["outcome"] for score in scores(api, "tools", 3)} == {
        2: "fail",
        3: "pass",
        4: "fail",
    }
    (case,) = cases(api, "tools")
    failures = [(each["reason"], each["span_name"]) for each in case["source"]["failures"]]
    assert failures == [("it said bad one", "get_order"), ("it said bad two", "get_order")]


def test_a_session_has_one_score_and_its_case_follows_its_last_turn(api):
    session = "a session/é"
    (first,) = send(api, "one", service="chat", session=session)
    assert scores(api, "chat", 1)[0]["session_id"] == session
    assert [case["source"]["trace_id"] for case in cases(api, "chat")] == [first]

    send(api, "two", service="chat", session=session)
    scores(api, "chat", 1, outcome="pass")
    assert cases(api, "chat") == []

    (third,) = send(api, "three", service="chat", session=session)
    scores(api, "chat", 1, outcome="fail")
    assert [(score["trace_id"], score["value"]) for score in scores(api, "chat")] == [(third, 3)]
    assert scores(api, "chat", trace_id=first) == []
    (case,) = cases(api, "chat")
    assert (case["source"]["trace_id"], len(case["turns"])) == (third, 2)

    api.send(tool(first, 2), service="chat")  # it does not name its session
    wait_for(lambda: scores(api, "chat")[0]["revision"] == 4)


def test_errors_and_thumbs_down_are_taken_outside_the_sample(api):
    drawn, failed, disliked, passed_over = id_drawing(0, 0.2), *(id_drawing(0.2, 1) for _ in range(3))
    api.send(tool(failed, 2, error="timeout"), tool(drawn, 2, error="timeout"), service="also")
    api.send(*map(agent, (drawn, failed, disliked, passed_over)), service="also")
    scores(api, "also", 2)
    for id, passed in ((disliked, False), (drawn, False), (passed_over, True)):
        api.send(
            span(new_trace_id(), attributes={"spanloop.feedback.trace_id": id, "spanloop.feedback.passed": passed})
        )

    found = {score["trace_id"]: (score["selected_by"], score["probability"]) for score in scores(api, "also", 3)}
    assert found == {drawn: ("hash", 0.2), failed: ("error", 1), disliked: ("feedback", 1)}


def test_a_share_of_passing_traces_is_kept(api):
    kept, not_kept, failing = id_drawing(0, 0.5), id_drawing(0.5, 1), id_drawing(0, 0.5)
    api.send(agent(kept), agent(not_kept), agent(failing, "bad"), service="keep")
    scores(api, "keep", 3)
    assert [case["source"]["trace_id"] for case in cases(api, "kept")] == [kept]


def test_a_built_in_takes_options(api):
    id = new_trace_id()
    api.send(agent(id), tool(id, 2), tool(id, 3), service="builtin")
    assert [(score["evaluator"], score["outcome"]) for score in scores(api, "builtin", 1)] == [
        ("max_tool_calls", "fail")
    ]


def test_the_funnel_adds_up_and_explain_accounts_for_each_trace(api):
    failing, passing, undrawn = id_drawing(0, 0.5), id_drawing(0, 0.5), id_drawing(0.5, 1)
    api.send(agent(failing, "bad\x1b[2J"), agent(passing), agent(undrawn), tool(passing, 2), service="counted")
    scores(api, "counted", 2)

    status = api.get("/rules/counted")
    assert status["funnel"] == {
        "matched": 3,
        "sampled": 2,
        "waiting": 0,
        "pass": 1,
        "fail": 1,
        "skipped": 0,
        "error": 0,
    }
    rate = status["pass_rate"]
    assert (rate["value"], rate["n"], status["lag_seconds"]) == (0.5, 2, 0) and rate["low"] < 0.2 < 0.8 < rate["high"]
    assert sum(point["pass_rate"]["n"] for point in api.get("/rules/counted/series")["items"]) == 2
    for each in json.loads(api.cli("rules", "--json").stdout):
        assert each["funnel"]["matched"] >= each["funnel"]["sampled"] == len(scores(api, each["name"])), each

    table = api.cli("rules", env={"COLUMNS": "80"}).stdout
    assert ["counted", "50%", "3", "2", "0", "1", "1", "0", "0", "0", "s"] in map(str.split, table.splitlines())
    assert "pass rate: 50.0% (95% interval" in table

    told = {each["rule"]: each for each in api.get(f"/traces/{undrawn}/explain")["items"]}
    assert told["counted"]["why"] == f"Not sampled: it draws {draw(undrawn):.4f}, not under the rate 0.5."
    assert told["plain"]["why"] == "The rule wants service = 'plain', and this trace has 'counted'."
    assert (told["tools"]["state"], told["chat"]["state"]) == ("unmatched", "unmatched")
    printed = api.cli("explain", failing).stdout
    assert "counted: scored. Sampled" in printed and "Result: fail (it said bad" in printed and "\x1b" not in printed


def test_a_backfill_says_its_count_first_and_keeps_the_weights_right(api):
    drawn, undrawn = id_drawing(0, 0.5), [id_drawing(0.5, 1) for _ in range(3)]
    api.send(agent(drawn, "bad"), *map(agent, undrawn), service="past")
    (live,) = scores(api, "past", 1)

    refused = api.cli("backfill", "past", "--sample", 1, input="")
    assert "Evaluations to make: 3." in refused.stdout and refused.returncode == 2
    assert scores(api, "past") == [live]
    assert json.loads(api.cli("backfill", "past", "--sample", 1, "--yes", "--json").stdout)["state"] == "done"
    assert len(scores(api, "past")) == 4 and live in scores(api, "past")
    assert api.get("/rules/past")["pass_rate"]["value"] == 0.75
    assert api.post("/rules/past/backfills", {"since": 0, "sample": 1, "dry_run": True})["remaining"] == 0


def test_a_draft_rule_is_tried_without_saving(api, tmp_path):
    id = new_trace_id()
    api.send(agent(id), tool(id, 2, result="bad"), tool(id, 3, "other"), service="draft")
    write_config(tmp_path, only("draft", level="span", where={"name": "get_order"}))
    results = json.loads(api.cli("rules", "try", "draft", "--json", cwd=tmp_path).stdout)
    assert [(each["trace_id"], int(each["span_id"]), each["outcome"]) for each in results] == [(id, 2, "fail")]
    assert scores(api, "draft") == []


def test_a_deeply_nested_value_holds_up_no_other_trace(api):
    deep = [new_trace_id() for _ in range(3)]
    nested = ['{"a":' * depth + '"bad"' + "}" * depth for depth in (100, 400, 900)]
    inputs = ({"spanloop.input": text, "spanloop.output": text} for text in nested)
    api.send(*(agent(id, attributes=given) for id, given in zip(deep, inputs, strict=True)), service="deep")
    (plain,) = send(api, "bad", service="deep")
    assert len(scores(api, "deep", 4)) == 4
    assert plain in [case["source"]["trace_id"] for case in cases(api, "deep")]
