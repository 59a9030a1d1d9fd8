"""What a late or corrected span, or a crash, does to scores and cases. Each test has a service to itself."""

import time

import pytest

from spanloop_collector.store.rules.versions import DAY_NS
from tests.collector.online.rig import (
    FAST,
    agent,
    cases,
    crashed,
    id_drawing,
    only,
    rule,
    scores,
    send,
    tool,
    write_config,
)
from tests.harness import new_trace_id, span, wait_for

ALL = {"regression_share": 1.0}


@pytest.fixture(scope="module")
def api(tmp_path_factory, start_module_collector):
    config = write_config(
        tmp_path_factory.mktemp("late"),
        only("trace", "evals:fragile", dataset="trace", regression_dataset="trace-kept", **ALL),
        rule("keeper", "evals:no_failed_span", where={"service": "trace"}, regression_dataset="trace-kept", **ALL),
        only(
            "span",
            "evals:fragile",
            level="span",
            where={"kind": "tool"},
            dataset="span",
            regression_dataset="span-kept",
            **ALL,
        ),
        only("session", "evals:fragile_session", level="session", dataset="session"),
        only("budget", dataset="budget", daily_budget=1),
        only("inner", dataset="inner"),
        only("crash", on_error=True, dataset="crash"),
        only("calls", level="span", where={"kind": "tool"}, regression_dataset="calls", **ALL),
        only("mended", "evals:no_failed_span", where={"tag": "right"}, sample=0.5, on_error=True),
        rule("reader", where={"service": "mended"}),
    )
    return start_module_collector(config=config, intervals=FAST)


def held(api, dataset):
    return {case["source"]["trace_id"] for case in cases(api, dataset)}


def test_an_error_after_a_late_span_withdraws_no_case_and_lifts_no_veto(api):
    bad, fine = send(api, "bad", "fine", service="trace")
    for name in ("trace", "keeper"):
        scores(api, name, 2)
    assert (held(api, "trace"), held(api, "trace-kept")) == ({bad}, {fine})

    api.send(tool(bad, 2, "poison"), tool(fine, 2, "poison"), service="trace")
    scores(api, "trace", 2, outcome="error")
    wait_for(lambda: {score["revision"] for score in scores(api, "keeper")} == {2})
    assert (held(api, "trace"), held(api, "trace-kept")) == ({bad}, {fine})


def test_errors_on_its_spans_withdraw_no_case_of_a_span_rule(api):
    bad, fine = new_trace_id(), new_trace_id()
    api.send(agent(bad), tool(bad, 2, result="bad"), agent(fine), tool(fine, 2), service="span")
    scores(api, "span", 2)

    # The late span has no output, so it is skipped, while the first is judged again and the evaluator breaks.
    late = [span(id, 3, 1, "poison", {"gen_ai.operation.name": "execute_tool"}) for id in (bad, fine)]
    api.send(*late, service="span")
    scores(api, "span", 2, outcome="error")
    scores(api, "span", 2, outcome="skipped")
    assert (held(api, "span"), held(api, "span-kept")) == ({bad}, {fine})


def test_a_sessions_case_outlives_an_error_and_goes_with_the_next_pass(api):
    (first,) = send(api, "bad", service="session", session="s")
    scores(api, "session", 1)
    api.send(agent(second := new_trace_id(), session="s"), tool(second, 2, "poison"), service="session")
    scores(api, "session", 1, outcome="error")
    assert held(api, "session") == {first}

    send(api, "fine", service="session", session="s")
    scores(api, "session", 1, outcome="pass")
    assert held(api, "session") == set()


def test_a_spent_budget_withdraws_no_case(api):
    if DAY_NS - time.time_ns() % DAY_NS < 120 * 10**9:
        pytest.skip("the budget's day is about to end")
    (id,) = send(api, "bad", service="budget")
    scores(api, "budget", 1)
    api.send(tool(id, 2), service="budget")
    scores(api, "budget", 1, outcome="skipped")
    assert held(api, "budget") == {id}


def test_a_trace_that_stops_matching_leaves_the_rate_and_the_dataset(api):
    rooted = new_trace_id()
    below_a_gateway = agent(rooted, "bad")
    below_a_gateway.parent_span_id = (9).to_bytes(8, "big")
    api.send(below_a_gateway, agent(new_trace_id()), service="inner")
    scores(api, "inner", 2)
    assert held(api, "inner") == {rooted}

    api.send(span(rooted, 9), service="gateway")
    assert all("no longer matches" in score["reason"] for score in scores(api, "inner", 1, outcome="skipped"))
    rate = api.get("/rules/inner")["pass_rate"]
    assert (rate["value"], rate["n"], held(api, "inner")) == (1, 1, set())


def test_a_rule_sees_a_correction_of_a_trace_that_another_rule_has_read(api):
    id = id_drawing(0.5, 1)
    api.send(agent(id, attributes={"spanloop.tags": ["wrong"]}), tool(id, 2), service="mended")
    scores(api, "reader", 1)
    api.send(agent(id, attributes={"spanloop.tags": ["right"]}), tool(id, 2, error="timeout"), service="mended")
    assert [(score["selected_by"], score["outcome"]) for score in scores(api, "mended", 1)] == [("error", "fail")]


def test_crashes_fail_a_live_rule_and_become_cases(api):
    ids = [new_trace_id() for _ in range(10)]
    api.send(*map(agent, ids[:5]), *(crashed(id) for id in ids[5:]), service="crash")
    scores(api, "crash", 10)
    status = api.get("/rules/crash")
    assert (status["pass_rate"]["value"], status["funnel"]["skipped"], held(api, "crash")) == (0.5, 0, set(ids[5:]))


def test_a_span_rule_keeps_no_crashed_trace_as_a_regression_case(api):
    fine, broken = new_trace_id(), new_trace_id()
    api.send(agent(fine), tool(fine, 2), crashed(broken), tool(broken, 2), service="calls")
    scores(api, "calls", 2, outcome="pass")
    assert held(api, "calls") == {fine}
