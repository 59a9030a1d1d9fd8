"""Filters, groups and orders by environment, metadata, model, tool and tags, of traces and of spans."""

import json

import pytest

from tests.harness import new_trace_id, span

SLOW, FAST, STAGED = (new_trace_id() for _ in range(3))


def turn(trace_id, tenant, tags, tool, tool_ms, model, tokens, error=None):
    metadata = json.dumps({"tenant": tenant, "plan": {"seats": 7, "trial": False}})
    root = {"gen_ai.operation.name": "invoke_agent", "spanloop.metadata": metadata, "spanloop.tags": tags}
    usage = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 0}
    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, **usage}
    used = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": '{"id": 1}',
    }
    return [
        span(trace_id, 1, None, "support", root, ms=tool_ms + 50),
        span(trace_id, 2, 1, "plan", {"spanloop.kind": "step"}),
        span(trace_id, 3, 2, "framework's chat", call),
        span(trace_id, 4, 3, "client's chat", call),
        span(trace_id, 5, 1, tool, used, ms=tool_ms, error=error),
    ]


@pytest.fixture(scope="module")
def api(module_api):
    module_api.send(*turn(SLOW, "acme", ["a", "b"], "search", 900, "gpt-4o-mini", 3000), environment="production")
    for one in turn(FAST, "acme", ["a"], "refund", 20, "gpt-4o", 1000, error="declined"):
        module_api.send(one, environment="production")
    module_api.send(*turn(STAGED, "zeta", ["b"], "refund", 5000, "gpt-4o", 2000), environment="staging")
    return module_api


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"environment": "production"}, {SLOW, FAST}),
        ({"metadata.tenant": "zeta"}, {STAGED}),
        ({"metadata.tenant": "acme", "metadata.plan.seats": "7", "metadata.plan.trial": "false"}, {SLOW, FAST}),
        ({"metadata.it's {odd:String}": "'"}, set()),
        ({"tag": ["a", "b"]}, {SLOW}),
        ({"tag": "b"}, {SLOW, STAGED}),
        ({"model": "gpt-4o"}, {FAST, STAGED}),
        ({"tool": "refund", "environment": "production"}, {FAST}),
    ],
)
def test_a_filter_chooses_the_same_traces_everywhere(api, where, expected):
    assert {item["trace_id"] for item in api.get("/traces", **where)["items"]} == expected
    assert api.get("/stats", **where)["traces"] == len(expected)
    page = api.http.get("/traces", params=where).text
    assert {id for id in (SLOW, FAST, STAGED) if id in page} == expected
    assert api.post(f"/datasets/d{new_trace_id()}/traces", {"where": where})["added"] == len(expected)


@pytest.mark.parametrize(
    ("sort", "order"),
    [("duration", [STAGED, SLOW, FAST]), ("cost", [STAGED, FAST, SLOW]), ("tokens", [SLOW, STAGED, FAST])],
)
def test_pages_of_a_sorted_list_follow_each_other(api, sort, order):
    first = api.get("/traces", sort=sort, limit=2)
    second = api.get("/traces", sort=sort, limit=2, cursor=first["next_cursor"])
    assert [item["trace_id"] for item in first["items"] + second["items"]] == order


@pytest.mark.parametrize(
    ("group_by", "expected"),
    [
        ("environment", {"production": (2, 4000), "staging": (1, 2000)}),
        ("metadata.tenant", {"acme": (2, 4000), "zeta": (1, 2000)}),
        ("metadata.absent", {None: (3, 6000)}),
        ("tool", {"refund": (2, 3000), "search": (1, 3000)}),
    ],
)
def test_traces_are_grouped(api, group_by, expected):
    rows = api.get("/stats/series", group_by=group_by)["items"]
    assert {row["group"]: (row["traces"], row["input_tokens"]) for row in rows} == expected


def test_which_tool_is_slowest_for_a_tenant_in_production(api):
    where = {"metadata.tenant": "acme", "environment": "production"}
    rows = api.get("/stats/spans", group_by="tool", **where)["items"]
    assert {row["group"]: (row["spans"], row["errors"], row["p95_ms"]) for row in rows} == {
        "search": (1, 0, 900),
        "refund": (1, 1, 20),
    }
    page = api.http.get("/spans", params=where).text
    assert page.index(">search<") < page.index(">refund<") and STAGED not in page
    printed = api.cli("stats", "--spans", "--by", "tool", "-w", "metadata.tenant=acme", "-w", "tag=a", "-w", "tag=b")
    assert "search" in printed.stdout and "900 ms" in printed.stdout and "refund" not in printed.stdout


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"group_by": "model"}, {"gpt-4o": (2, 3000), "gpt-4o-mini": (1, 3000)}),
        ({"group_by": "model", "tool": "search"}, {"gpt-4o-mini": (1, 3000)}),
        ({"group_by": "step"}, {"plan": (3, 6000)}),
        ({"group_by": "metadata.tenant"}, {"acme": (8, 4000), "zeta": (4, 2000)}),
        ({"group_by": "tag", "tool": "refund"}, {"a": (1, None), "b": (1, None)}),
        ({}, {None: (12, 6000)}),
    ],
)
def test_each_call_and_its_tokens_count_once(api, query, expected):
    rows = api.get("/stats/spans", **query)["items"]
    assert {row["group"]: (row["spans"], row["input_tokens"]) for row in rows} == expected


def test_spans_are_listed_across_traces(api):
    first = api.get("/spans", kind="tool", sort="duration", limit=2)
    rest = api.get("/spans", kind="tool", sort="duration", cursor=first["next_cursor"])
    assert [item["duration_ms"] for item in first["items"] + rest["items"]] == [5000, 900, 20]
    (failed,) = api.get("/spans", status="error")["items"]
    assert (failed["trace_id"], failed["error"], failed["input"]) == (FAST, "declined", {"id": 1})
    assert (failed["metadata"]["tenant"], failed["environment"]) == ("acme", "production")


@pytest.mark.parametrize("query", ["group_by=colour", "metadata=acme", "metadata.a=1&metadata.a=2", "sort=size"])
def test_a_question_that_means_nothing_is_refused(api, query):
    assert api.http.get(f"/api/v1/{'stats/spans' if 'group' in query else 'traces'}?{query}").status_code == 422
