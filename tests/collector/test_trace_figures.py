"""A trace's figures are worked out twice, in Python and in SQL. They must agree, however the spans arrive."""

import json
import random
import time
from pathlib import Path

import pytest

from spanloop_evals._traces import metadata_labels
from tests.harness import SHARED_DATA, needs_shared_data, new_trace_id, span

RECORDINGS = Path(__file__).parents[1] / "fixtures" / "recordings"
NOW = (int(time.time()) - 7200) * 10**9


def listed(api, **query):
    return {item["trace_id"]: item for item in api.get("/traces", limit=1000, **query)["items"]}


def assert_list_agrees_with_traces(api, skip=()):
    items = listed(api)
    for trace_id, item in items.items():
        whole = api.get(f"/traces/{trace_id}")
        whole |= {"cut": False, "metadata": metadata_labels(whole["metadata"])}
        whole["status"] = "error" if whole["error"] else "recovered" if whole["error_spans"] else "ok"
        for key in item.keys() - set(skip):
            expected = pytest.approx(whole[key]) if isinstance(whole[key], float) else whole[key]
            assert item[key] == expected, (key, trace_id)
    totals = api.get("/stats")
    assert totals["traces"] == len(items)
    assert totals["spans"] == sum(item["span_count"] for item in items.values())
    assert (totals["input_tokens"] or 0) == sum(item["input_tokens"] or 0 for item in items.values())
    return items


def post_file(api, path):
    kind = "application/json" if path.suffix == ".json" else "application/x-protobuf"
    assert api.http.post("/v1/traces", content=path.read_bytes(), headers={"content-type": kind}).status_code == 200


def random_trace(rng, ids_from=None, sessions=2):
    """Spans with random facts. Two calls with the same `ids_from` give different copies of the same spans."""
    ids = rng if ids_from is None else random.Random(ids_from)
    trace_id, spans = ids.randbytes(16).hex(), []
    numbers = ids.sample(range(1, 2**64, 2**50 + 1), ids.randint(1, 14))
    for index, number in enumerate(numbers):
        parent = rng.choice(numbers[:index]) if index and rng.random() < 0.9 else rng.choice([None, None, 2, number])
        attributes = {"gen_ai.operation.name": rng.choice(["chat", "chat", "invoke_agent", "execute_tool", "plan"])}
        optional = {
            "gen_ai.usage.input_tokens": rng.randint(0, 900),
            "gen_ai.usage.output_tokens": rng.randint(0, 90),
            "gen_ai.request.model": rng.choice(["gpt-4o-mini", "unheard-of"]),
            "gen_ai.response.id": rng.choice("abcde"),
            "gen_ai.conversation.id": f"s{rng.randrange(sessions)}",
            "gen_ai.agent.name": "answer",
            "gen_ai.tool.name": "lookup",
            "user.id": rng.choice("uv"),
            "spanloop.tags": [rng.choice("xyz")],
        }
        attributes |= {key: value for key, value in optional.items() if rng.random() < 0.5}
        times = {"start_ns": NOW + rng.randint(0, 3) * 10**6, "ms": rng.randint(-1, 3)}
        error = "broke" if rng.random() < 0.1 else None
        spans.append(span(trace_id, number, parent, f"span {index}", attributes, error=error, **times))
    return spans


def test_random_trees_split_shuffled_and_repeated(api):
    rng = random.Random(0)
    spans = [made for _ in range(120) for made in random_trace(rng)]
    spans += rng.choices(spans, k=200)
    rng.shuffle(spans)
    for first in range(0, len(spans), 250):
        api.send(*spans[first : first + 250])
    assert len(assert_list_agrees_with_traces(api)) == 120


def send_with_corrections(api, seed, traces, sessions=2):
    """Send random traces in a few inserts. Most have spans that come twice with other facts, some in one insert."""
    rng = random.Random(seed)
    spans = [made for number in range(traces) for made in random_trace(rng, number, sessions)]
    spans += [made for number in range(traces) for made in random_trace(rng, number, sessions) if rng.random() < 0.3]
    rng.shuffle(spans)
    for part in range(4):
        api.send(*spans[part::4], service=rng.choice(["shop", "desk"]), version=str(part % 2))


def test_corrected_spans_give_the_same_trace_in_lists_filters_and_totals(api):
    send_with_corrections(api, seed=1, traces=50)
    items = assert_list_agrees_with_traces(api)
    assert len(items) == 50
    for where, holds in [
        ({"tag": "x"}, lambda item: "x" in item["tags"]),
        ({"session_id": "s0"}, lambda item: item["session_id"] == "s0"),
        ({"user_id": "u"}, lambda item: item["user_id"] == "u"),
        ({"version": "1"}, lambda item: item["version"] == "1"),
        ({"status": "error"}, lambda item: item["error"]),
        ({"status": "ok"}, lambda item: not item["error_spans"]),
        ({"q": "broke"}, lambda item: item["error_spans"]),
    ]:
        expected = {id for id, item in items.items() if holds(item)}
        assert expected and listed(api, **where).keys() == expected, where
        assert api.get("/stats", **where)["traces"] == len(expected), where


def test_a_correction_leaves_nothing_of_the_first_copy(api):
    trace_id, hour = new_trace_id(), 3600 * 10**9
    wrong = {"spanloop.tags": ["old"], "session.id": "a", "user.id": "a", "spanloop.origin": "experiment"}
    right = {"spanloop.tags": ["new"], "session.id": "b", "user.id": "b"}
    api.send(span(trace_id, attributes=wrong, error="broke", start_ns=NOW - hour), span(trace_id, 2, 1, start_ns=NOW))
    api.send(span(trace_id, attributes=right, start_ns=NOW))

    item = assert_list_agrees_with_traces(api)[trace_id]
    assert (item["tags"], item["error_spans"], item["origin"], item["start_ns"]) == (["new"], 0, None, NOW)
    for gone in ({"tag": "old"}, {"session_id": "a"}, {"status": "error"}, {"q": "broke"}, {"until": NOW // 10**9}):
        assert (listed(api, **gone), api.get("/stats", **gone)["traces"]) == ({}, 0), gone
    assert list(listed(api, since=NOW // 10**9, origin="production", user_id="b")) == [trace_id]
    assert [api.http.get("/sessions", params={"id": id}).status_code for id in "ab"] == [404, 200]


def test_recordings_of_real_libraries(api):
    expected = {}
    for path in RECORDINGS.glob("*/expected.json"):
        recording = json.loads(path.read_text())
        expected |= {trace["trace_id"]: trace for trace in recording["traces"]}
        for sent in recording["requests"]:
            post_file(api, path.with_name(sent["file"]))
    items = assert_list_agrees_with_traces(api)
    assert items.keys() == expected.keys()
    for trace_id, item in items.items():
        assert item["span_count"] == expected[trace_id]["span_count"]
        assert item["input_tokens"] == expected[trace_id]["input_tokens"]


@needs_shared_data
def test_public_traces_are_stored_whole(api):
    manifest = json.loads((SHARED_DATA / "traces" / "manifest.json").read_text())
    for trace in manifest:
        for name in trace["files"]:
            post_file(api, SHARED_DATA / "traces" / name)
    items = assert_list_agrees_with_traces(api)
    assert {key: item["span_count"] for key, item in items.items()} == {t["trace_id"]: t["spans"] for t in manifest}


def test_usage_repeated_far_above_its_call_counts_once(api):
    trace_id = new_trace_id()
    usage = {"gen_ai.usage.input_tokens": 30}
    chain = [span(trace_id, number, number - 1) for number in range(2, 60)]
    api.send(*chain, span(trace_id, 60, 59, attributes={"gen_ai.operation.name": "chat", **usage}))
    api.send(span(trace_id, 1, attributes={"gen_ai.operation.name": "invoke_agent", **usage}))
    assert api.get("/stats")["input_tokens"] == 30


def test_parents_in_a_loop_are_still_listed(api):
    trace_id = new_trace_id()
    api.send(span(trace_id, 1, 2, "first", start_ns=NOW), span(trace_id, 2, 1, "second", start_ns=NOW + 1))
    assert [(item["name"], item["rootless"]) for item in listed(api).values()] == [("first", True)]


def test_a_resent_span_replaces_the_first(api):
    trace_id = new_trace_id()
    for name, tokens in (("draft", 9), ("final", 5)):
        usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": tokens}
        api.send(span(trace_id, name=name, attributes=usage, start_ns=NOW))
    item = assert_list_agrees_with_traces(api)[trace_id]
    assert (item["name"], item["input_tokens"], item["span_count"]) == ("final", 5, 1)
