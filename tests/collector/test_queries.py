import json
import random
import statistics

import pytest

from tests.harness import new_trace_id, span

NOON = 1_767_268_800 * 10**9  # 2026-01-01 12:00 UTC
HOUR = 3600 * 10**9
A, B, C = "a" * 32, "b" * 32, "c" * 32


def chat(model, tokens):
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, "gen_ai.usage.input_tokens": tokens}


def vote(trace_id, passed, user="u1"):
    values = {"spanloop.feedback.trace_id": trace_id, "spanloop.feedback.passed": passed, "user.id": user}
    return span(new_trace_id(), attributes=values)


@pytest.fixture
def shop(api):
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "answer", "spanloop.tags": ["vip"]}
    who = {"session.id": "s1", "user.id": "u1", "spanloop.input": json.dumps({"question": '订单 "A-1" Où?'})}
    api.send(span(A, 2, 1, "chat", chat("gpt-4o", 10**5), start_ns=NOON + 2 * HOUR), service="gateway")
    api.send(span(A, 1, None, "invoke_agent answer", agent | who, start_ns=NOON, ms=900), service="shop", version="2")
    api.send(
        span(B, 1, None, "refund", {"note": "100% _done_ 退款\\"}, start_ns=NOON + HOUR, ms=50),
        span(B, 2, 1, "chat", chat("unheard-of", 5), start_ns=NOON + HOUR, error="Rate Limited"),
        span(C, 1, None, "refund", {"spanloop.origin": "experiment"}, start_ns=NOON + 3 * HOUR, ms=5, error="broke"),
        service="shop",
    )
    api.send(vote(A, False), vote(A, True), vote(B, False))
    return api


def test_filters(shop):
    for where, expected in [
        ({}, "cba"),
        ({"since": "2026-01-01T13:00:00Z"}, "cb"),
        ({"until": "2026-01-01T21:00:00+08:00"}, "a"),
        ({"since": "2026-01-01T12:30:00", "until": "2026-01-01T14:30:00"}, "b"),
        ({"service": "shop", "version": "2"}, "a"),
        ({"service": "gateway"}, ""),
        ({"service": "shop' OR 1 --"}, ""),
        ({"name": "answer"}, "a"),
        ({"name": "refund"}, "cb"),
        ({"status": "ok"}, "a"),
        ({"status": "recovered"}, "b"),
        ({"status": "error"}, "c"),
        ({"session_id": "s1", "user_id": "u1", "tag": "vip"}, "a"),
        ({"origin": "production"}, "ba"),
        ({"min_duration_ms": 50, "max_duration_ms": 899}, "b"),
        ({"min_cost_usd": 0.2, "max_cost_usd": 0.3}, "a"),
        ({"feedback": "down"}, "b"),
        ({"q": "订单"}, "a"),
        ({"q": '"a-1" Où'}, "a"),
        ({"q": "退款\\"}, "b"),
        ({"q": "rate limited"}, "b"),
        ({"q": "0% _d"}, "b"),
        ({"q": "1%done"}, ""),
        ({"q": "gen_ai.operation"}, ""),
        ({"q": "长" * 200}, ""),
    ]:
        assert "".join(item["trace_id"][0] for item in shop.get("/traces", **where)["items"]) == expected, where
        assert shop.get("/stats", **where)["traces"] == len(expected), where


def test_bad_queries_name_their_cause(api):
    for query, words in [
        ("limit=1001", "limit"),
        ("servce=a", "servce"),
        ("since=soon", "since"),
        ("cursor=x", "cursor"),
    ]:
        reply = api.http.get(f"/api/v1/traces?{query}")
        assert (reply.status_code in (400, 422), words in reply.json()["detail"]) == (True, True)
    assert api.http.get(f"/api/v1/traces/{A}").status_code == 404
    assert api.get("/stats") == dict.fromkeys(["input_tokens", "output_tokens", "cached_input_tokens", "cost_usd"]) | {
        "traces": 0,
        "spans": 0,
    }


def test_paging_gives_each_trace_once_in_order(api):
    rng = random.Random(3)
    starts = {rng.randbytes(16).hex(): NOON + rng.randrange(700) for _ in range(3500)}
    rare = set(rng.sample(sorted(starts), 30))
    api.send(*(span(t, 2, 1, start_ns=start + rng.randrange(900)) for t, start in starts.items()))
    api.send(*(span(t, 1, name="rare" if t in rare else "usual", start_ns=start) for t, start in starts.items()))
    newest_first = sorted(starts, key=lambda trace_id: (starts[trace_id], trace_id), reverse=True)
    for where, expected in [({"name": "rare"}, [t for t in newest_first if t in rare]), ({}, newest_first[:32])]:
        seen, cursor = [], ""
        for _ in range(4):
            page = api.get("/traces", limit=8, cursor=cursor, **where)
            seen, cursor = seen + [item["trace_id"] for item in page["items"]], page["next_cursor"]
        assert (seen, cursor is None) == (expected, bool(where))


def test_percentiles_are_exact(api):
    durations = random.Random(4).sample(range(1, 10**5), 301)
    api.send(*(span(new_trace_id(), ms=ms, error="broke" if ms % 4 == 0 else None) for ms in durations))
    [row] = api.get("/stats/series")["items"]
    cuts = statistics.quantiles(durations, n=100, method="inclusive")
    assert [row["p50_ms"], row["p95_ms"], row["p99_ms"]] == pytest.approx([cuts[49], cuts[94], cuts[98]])
    assert row["errors"] == sum(ms % 4 == 0 for ms in durations)
    assert row["error_rate_interval"][0] < row["error_rate"] == row["errors"] / 301 < row["error_rate_interval"][1]


def test_series_by_time_and_group(shop):
    def rows(*keys, **query):
        return [tuple(row[key] for key in keys) for row in shop.get("/stats/series", **query)["items"]]

    assert rows("start_ns", "traces", "errors", bucket_seconds=7200) == [(NOON, 2, 0), (NOON + 2 * HOUR, 1, 1)]
    assert rows("group", "traces", group_by="name") == [("refund", 2), ("invoke_agent answer", 1)]
    assert rows("group", "traces", group_by="tag") == [("vip", 1)]
    assert rows("group", "input_tokens", "cost_usd", "unpriced_traces", group_by="model") == [
        ("gpt-4o", 10**5, 0.25, 0),
        ("unheard-of", 5, None, 1),
    ]


def test_feedback_is_each_persons_latest_and_is_no_trace(shop):
    assert [(each["passed"], each["user_id"]) for each in shop.get(f"/traces/{A}")["feedback"]] == [(True, "u1")]
    assert shop.get("/stats")["traces"] == 3


def test_the_commands(shop):
    shop.send(
        span(B, 3, 2, "\x1b[2Jclear [bold]", start_ns=NOON + HOUR), span(B, 4, 1, "last", start_ns=NOON + 2 * HOUR)
    )
    assert shop.cli("traces", B).stdout.splitlines()[-4:] == [
        "refund [other]  50 ms",
        "├─ chat [llm]  10 ms  5/? tokens  ERROR Rate Limited",
        "│  └─ \ufffd[2Jclear [bold] [other]  10 ms",
        "└─ last [other]  10 ms",
    ]
    listed = shop.cli("traces", "-w", "name=refund", "--since", "9999d", "--limit", 1).stdout
    assert (C in listed, B in listed) == (True, False)
    assert [item["trace_id"] for item in json.loads(shop.cli("traces", "-q", "订单", "--json").stdout)] == [A]
    assert "1 = 50.0% (9.5% to 90.5%)" in shop.cli("stats", "--by", "name", "--every", "1d", "-w", "origin=all").stdout
    wrong = shop.cli("traces", "-w", "colour=red")
    assert (wrong.returncode, "colour" in wrong.stderr) == (2, True)
