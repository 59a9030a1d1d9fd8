import json
import time

import pytest

from spanloop_collector.store.traces.feedback import StoredFeedback, add_feedback
from spanloop_collector.store.traces.scores import StoredScore, add_scores
from tests.collector.online.rig import rule, scores, write_config
from tests.harness import new_trace_id, span


def visit(unit, arm, *, test="prompt", shares=None, ms=100, error=None, **attributes):
    choice = {test: [arm, unit, shares or {"control": 0.5, "short": 0.5}]}
    return span(new_trace_id(), attributes={"spanloop.variants": json.dumps(choice), **attributes}, ms=ms, error=error)


def score(of, outcome, **fields):
    id = of.trace_id.hex()
    keys = {"project": "default", "rule": "polite", "subject": id, "trace_id": id, "level": "trace", "version": "v1"}
    return keys | {"outcome": outcome, "selected_by": "hash", "probability": 1, "scored_ns": time.time_ns(), **fields}


def by_name(result):
    return {metric["name"]: metric["arms"] for metric in result["metrics"]}


def test_arms_are_compared_on_current_sampled_scores_feedback_latency_and_cost(module_api):
    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 1000}
    old = [visit(f"u{n % 20}", "control", ms=100 + n % 20, **call) for n in range(40)]
    new = [visit(f"v{n % 20}", "short", ms=50, error="boom" if n == 0 else None) for n in range(40)]
    unpriced = visit("u0", "control", **call | {"gen_ai.request.model": "our-own-model"})
    others = [visit("both", "control", ms=9999), visit("both", "short"), visit("x", "short", test="other")]
    experiment = visit("u1", "short", **{"spanloop.origin": "experiment"})
    for _ in range(2):
        module_api.send(*old, *new, unpriced, *others, experiment)
    scores = [score(one, "fail") for one in old + new[:39]] + [score(one, "pass", revision=2) for one in new[:39]]
    scores += [score(unpriced, "pass", selected_by="feedback"), score(new[39], "error"), score(others[0], "pass")]
    add_scores(module_api.store, [StoredScore(**each) for each in scores])
    vote = {"project": "default", "trace_id": new[1].trace_id.hex(), "user_id": "v1", "comment": None}
    add_feedback(
        module_api.store, [StoredFeedback(**vote, feedback_id=str(n), given_ns=n, passed=n == 2) for n in (1, 2)]
    )

    result = module_api.get("/ab/prompt")
    found = by_name(result)
    assert [(arm["arm"], arm["units"], arm["traces"]) for arm in result["arms"]] == [
        ("control", 20, 41),
        ("short", 20, 40),
    ]
    assert [(arm["value"], arm["observations"], arm["units"]) for arm in found["polite"]] == [(0, 40, 20), (1, 39, 20)]
    assert [arm["value"] for arm in found["thumbs_up"]] == [None, 1]
    assert [arm["value"] for arm in found["error_rate"]] == [0, 1 / 40]
    assert [arm["value"] for arm in found["duration_ms"]] == pytest.approx([(109.5 * 40 + 100) / 41, 50])
    assert [arm["value"] for arm in found["cost_usd"]] == pytest.approx([0.0025, 0])
    assert {name: arms[1]["verdict"] for name, arms in found.items()} == {
        "polite": "better",
        "thumbs_up": "inconclusive",
        "error_rate": "inconclusive",
        "duration_ms": "better",
        "cost_usd": "better",
    }
    assert (result["mixed_units"], result["uneven_split"]) == (1, False)
    assert [warning.split(":")[0] for warning in result["warnings"]] == [
        "1 unit seen in more than one arm",
        "The rule polite met 1 evaluator error",
        "The cost of 1 trace is unknown",
    ]
    assert by_name(module_api.get("/ab/prompt", control="short"))["polite"][1]["verdict"] == "worse"
    assert [(one["test"], one["arms"]) for one in module_api.get("/ab", service="test")["items"]] == [
        ("other", ["short"]),
        ("prompt", ["control", "short"]),
    ]
    assert "+100.0 points" in module_api.cli("ab", "prompt").stdout


def test_an_arm_that_crashes_keeps_its_crashes_in_a_rules_rate(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, rule("good", on_error=True)))
    answered = {"gen_ai.operation.name": "invoke_agent", "spanloop.output": '"fine"'}
    crashed = {"gen_ai.operation.name": "invoke_agent", "error": "boom"}
    api.send(*(visit(f"u{n}", "control", **answered) for n in range(10)))
    api.send(*(visit(f"v{n}", "short", **(crashed if n % 2 else answered)) for n in range(10)))
    scores(api, "good", 20)
    arms = by_name(api.get("/ab/prompt"))["good"]
    assert [(arm["value"], arm["observations"]) for arm in arms] == [(1, 10), (0.5, 10)]


def test_the_split_is_checked_against_the_weights_that_were_recorded(module_api):
    def traffic(test, shares):
        return [visit(f"u{n}", "b" if n % 10 == 0 else "a", test=test, shares=shares) for n in range(100)]

    module_api.send(
        *traffic("a/canary", {"a": 0.9, "b": 0.1}), *traffic("lossy", {"a": 0.5, "b": 0.5}), service="split"
    )
    module_api.send(*traffic("odd", {"a": "most", "b": -1}), service="split")
    assert module_api.get("/ab/a/canary")["warnings"] == []
    assert "Uneven split: a 90.0% (meant 50.0%)" in module_api.get("/ab/lossy")["warnings"][0]
    assert module_api.get("/ab/odd")["uneven_split"]
    paths = "lossy?service=nobody", "lossy?control=c"
    assert [module_api.http.get(f"/api/v1/ab/{path}").status_code for path in paths] == [404, 422]
