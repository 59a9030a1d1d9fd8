"""History comes in from other tools' files, and everything goes out again."""

import base64
import gzip
import json
import time
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop_collector.importing import files, otlp
from spanloop_collector.importing.reading import Reader
from spanloop_collector.services.transfer import _span as span_json
from spanloop_collector.store.traces import listing
from spanloop_evals import Client
from spanloop_evals._traces import RawSpan
from tests.collector.online.rig import agent, cases, judge, rule, scores, send, tool, write_config
from tests.harness import new_trace_id, request, span
from tests.scripted_model import ScriptedModel, verdict

FILES = Path(__file__).parent.parent / "fixtures" / "trace-files"
DAY_NS = 86_400 * 10**9


def imported(api, *paths):
    done = api.cli("import", *paths, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "names",
    [
        ["jaeger.json"],
        ["langfuse.json"],
        ["langsmith-feedback.jsonl", "langsmith-runs.jsonl"],
        ["phoenix-annotations.json", "phoenix-spans.json"],
        ["phoenix-frame.jsonl", "phoenix-annotations.csv"],
        ["phoenix-frame.csv", "phoenix-annotations.json"],
        ["phoenix-frame.parquet", "phoenix-annotations.csv"],
    ],
    ids=" ".join,
)
def test_each_tools_export_gives_the_same_traces_and_cases(api, names):
    paths = [FILES / name for name in names]
    first = imported(api, *paths)
    good, bad = sorted(Client(api.url).traces(), key=lambda row: row["status"] != "ok")
    assert "Where is order A?" in str(good["input"]) and good["output"] == "It has not shipped."
    assert (good["session_id"], good["metadata.tenant"]) == ("chat-1", "acme")
    assert (good["input_tokens"], good["output_tokens"], good["llm_calls"]) == (100, 20, 1) and good["cost_usd"]
    assert bad["status"] == "error" and "KeyError" in bad["error"] and not first["left_out"]
    whole = api.get(f"/traces/{good['trace_id']}")
    assert [(call["name"], call["result"]) for call in whole["tool_calls"]] == [("get_order", {"status": "pending"})]
    if "jaeger" not in names[0]:
        assert [(each["value"], each["reason"], each["level"]) for each in whole["scores"]] == [
            (2, "Too curt.", "trace")
        ]
        [call] = [each for each in whole["spans"] if each["kind"] == "llm"]
        assert call["output_messages"][0]["content"] == "It has not shipped."
    if names[0].startswith(("phoenix", "langsmith")):
        assert [document["content"] for document in whole["documents"]] == ["Orders ship in two days."]
    api.post("/datasets/picked/traces", {"trace_ids": [good["trace_id"]]})
    assert cases(api, "picked")[0]["recorded_tools"][0]["name"] == "get_order"

    rows = api.store.query("SELECT count() AS n FROM spans")
    again = imported(api, *paths)
    assert not any(again["stored"].values()) and again["known"]["spans"] == first["stored"]["spans"]
    assert api.get(f"/traces/{good['trace_id']}") == whole and api.store.query("SELECT count() AS n FROM spans") == rows


@pytest.mark.parametrize(
    "saved",
    [
        lambda header, rows: f"Spans of March\n\n{header}\n{rows}",
        lambda header, rows: f"sep=,\n{header.upper()}\n{rows}",
        lambda header, rows: f"{header.replace('span_id', 'Span Id').replace(',', ', ')}\n{rows}",
    ],
)
def test_a_table_of_spans_reads_the_same_as_people_save_it(tmp_path, saved):
    def read(path):
        with path.open("rb") as file:
            return [record.value for record in files.records(path, file)]

    header, _, rows = (FILES / "phoenix-frame.csv").read_text("utf-8").partition("\n")
    (tmp_path / "saved.csv").write_text(saved(header, rows), "utf-8")
    assert read(tmp_path / "saved.csv") == read(FILES / "phoenix-frame.csv") != []


def test_langfuses_tables_may_come_as_files_of_their_own(api, tmp_path):
    traces = json.loads((FILES / "langfuse.json").read_text())
    steps = [each for trace in traces for each in trace.pop("observations") if each.get("parentObservationId")]
    pd.DataFrame(steps).drop(columns="parentObservationId").to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    table = [{**trace, "scores": None, "input": json.dumps(trace["input"]), "tone": '["curt"]'} for trace in traces]
    pd.DataFrame(table).to_csv(tmp_path / "b.csv", sep=";")
    assert imported(api, tmp_path, "--service", "support")["stored"]["spans"] == 5
    [row] = Client(api.url).traces(status="ok", service="support", until="2026-03-03")
    assert (row["span_count"], row["rootless"], row["duration_ms"], row["scores.tone"]) == (3, False, 4000, "curt")


def otlp_json(trace_id, count=1):
    spans = [
        {"traceId": trace_id, "spanId": f"{n + 1:016x}", "name": "answer", "kind": "SPAN_KIND_SERVER"}
        | {"startTimeUnixNano": "1772442000000000000", "status": {"code": "STATUS_CODE_ERROR", "message": "No"}}
        for n in range(count)
    ]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return {"resource": resource, "scopeSpans": [{"scope": {"name": "lib"}, "spans": spans}]}


def test_otlp_is_read_in_each_shape_that_files_have(api, tmp_path):
    ids = [new_trace_id() for _ in range(6)]
    tempo = otlp_json(base64.b64encode(bytes.fromhex(ids[1])).decode())
    tempo["instrumentationLibrarySpans"] = tempo.pop("scopeSpans")
    lines = [{"resourceSpans": [otlp_json(ids[0])]}, {"resourceMetrics": [{}]}]
    binary = [request([span(id, name="answer", error="No")], "shop") for id in ids[4:]]
    written = {
        "collector.json": "\n".join(map(json.dumps, lines)).encode(),
        "tempo.json": json.dumps({"batches": [tempo]}, indent=2).encode(),
        "tempo-2.json.gz": gzip.compress(json.dumps({"trace": {"resourceSpans": [otlp_json(ids[2])]}}).encode()),
        "marked.json": json.dumps({"resourceSpans": [otlp_json(ids[3])]}).encode("utf-8-sig"),
        "request.pb": binary[0],
        "collector.binpb": len(binary[1]).to_bytes(4, "big") + binary[1],
    }
    for name, content in written.items():
        (tmp_path / name).write_bytes(content)
    assert imported(api, tmp_path)["left_out"] == {"batches of metrics": 1}
    found = {row["trace_id"]: (row["service"], row["error"]) for row in Client(api.url).traces()}
    assert found == dict.fromkeys(ids, ("shop", "No"))
    for body in ({"batches": [tempo]}, {"resourceSpans": [tempo]}, json.loads((FILES / "jaeger.json").read_text())):
        reply = api.http.post("/v1/traces", json=body)
        assert reply.status_code == 400 and "spanloop import" in reply.text


@pytest.mark.parametrize("name", ["otlp", "jaeger.json", "langfuse.json", "phoenix-spans.json"])
def test_a_file_too_large_to_parse_at_once_reads_the_same(tmp_path, monkeypatch, name):
    path = FILES / name
    if name == "otlp":
        bare = {"scopeSpans": [{"spans": otlp_json("b" * 32)["scopeSpans"][0]["spans"]}]}
        (path := tmp_path / "t.json").write_text(json.dumps({"resourceSpans": [otlp_json("a" * 32, 700), bare]}))

    def items():
        reader = Reader()
        with path.open("rb") as file:
            found = [item for record in files.records(path, file) for item in reader.read(record)] + [*reader.finish()]
        reader.close()
        return found

    whole = items()
    monkeypatch.setattr(files, "_WHOLE_BYTES", 100)
    assert items() == whole and len(whole) > 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"question": "Why?"}', "line 1: this is no trace.*dataset import"),
        ('{"resourceSpans": []}\n{"resourceSpans": [', "line 2: this is not valid JSON"),
        ('{"id": "a", "timestamp": "3/2/2026"}', "line 1: the time '3/2/2026'"),
        ('{"traceID": "a", "spans": [{}]}', "lacks 'traceID'"),
        (json.dumps({"resourceSpans": [otlp_json("zz")]}), "line 1: the span .* OTLP cannot hold"),
        ('{"resourceSpans": [1]}', "another type"),
        ("Hello", "neither JSON nor binary OTLP"),
        ("[]", "no span and no score"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(module_api, tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    done = module_api.cli("import", tmp_path / "t.json")
    assert done.returncode == 2 and pd.Series([done.stderr]).str.contains(message).all(), done.stderr


def test_history_is_scored_only_by_a_backfill_over_its_own_dates(start_collector, tmp_path):
    with ScriptedModel(verdict(False)) as model:
        rules = rule("polite", "polite", guardrail=True, dataset="rude"), rule("chat", level="session")
        api = start_collector(config=write_config(tmp_path, judge(model), *rules))
        ten_days_ago, just_now = time.time_ns() - 10 * DAY_NS, new_trace_id()
        [old] = send(api, "Go away.", start_ns=ten_days_ago, session="old")
        (tmp_path / "t.pb").write_bytes(request([agent(just_now, session="imported")]))
        imported(api, tmp_path / "t.pb")
        [live] = send(api, "Hello.", session="live")
        assert [each["trace_id"] for each in scores(api, "chat", 1) + scores(api, "polite", 1)] == [live, live]
        assert len(model.requests) == 1
        assert {(each["funnel"]["matched"], each["funnel"]["waiting"]) for each in api.get("/rules")["items"]} == {
            (1, 0)
        }
        assert "history" in api.cli("explain", just_now).stdout

        for name in ("polite", "chat"):
            done = api.cli("backfill", name, "--since", "11d", "--until", "9d", "--yes")
            assert done.returncode == 0, done.stderr
            assert {each["trace_id"] for each in scores(api, name, 2)} == {live, old}
        assert {case["source"]["trace_id"] for case in cases(api, "rude")} == {live, old}
        [then] = [
            each
            for each in api.get(
                "/rules", since="2000-01-01", until=pd.Timestamp(ten_days_ago + DAY_NS).floor("s").isoformat()
            )["items"]
            if each["name"] == "polite"
        ]
        assert then["pass_rate"]["n"] == 1
        # An issue's alert may list older traces too, after the one that raised it.
        alerts = api.get("/alerts")["items"]
        assert all(each["example_ids"][: 1 if each["kind"] == "new_issue" else None] == [live] for each in alerts)


@pytest.fixture
def filled(start_collector, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "_STRETCH_TRACES", 2)
    api = start_collector(config=write_config(tmp_path, rule("good")))
    api.ids = ids = [new_trace_id() for _ in range(5)]
    metadata = {"spanloop.metadata": '{"tenant": "acme"}', "odd": [1, 2], "share": 0.5}
    for id, output in zip(ids, ["=1+1", "bad", "长" * 40_000, "fine", "fine"], strict=True):
        api.send(agent(id, output, "chat", metadata), tool(id, 2), version="2")
    vote = {"spanloop.feedback.trace_id": ids[1], "spanloop.feedback.passed": False, "spanloop.feedback.comment": "No"}
    api.send(span(new_trace_id(), attributes=vote))
    given = [
        {"trace_id": ids[0], "name": "rating", "value": -4},
        {"session_id": "chat", "name": "tone", "value": "curt"},
    ]
    api.post("/scores", {"scores": given})
    api.post("/labels", {"labels": [{"trace_id": ids[0], "passed": True, "note": "Right."}]})
    scores(api, "good", 5)
    return api


def test_an_otlp_export_comes_back_with_nothing_lost(filled, start_collector, tmp_path):
    assert "Wrote 10 spans" in filled.cli("export", "-o", tmp_path / "all.otlp.jsonl").stdout
    assert not any(imported(filled, tmp_path / "all.otlp.jsonl")["stored"].values())
    other = start_collector()
    assert imported(other, tmp_path / "all.otlp.jsonl")["stored"] == {
        "spans": 10,
        "scores": 7,
        "feedback": 1,
        "labels": 1,
    }

    def said(trace):
        keys = ("rule", "level", "value", "outcome", "reason", "scored_ns")
        return {**trace, "scores": sorted([score[key] for key in keys] for score in trace["scores"])}

    for id in filled.ids:
        assert said(other.get(f"/traces/{id}")) == said(filled.get(f"/traces/{id}"))
    assert other.get("/labels")["items"][0]["note"] == "Right."
    plain = start_collector()
    for line in (tmp_path / "all.otlp.jsonl").read_text().splitlines():
        assert plain.http.post("/v1/traces", json=json.loads(line)).json() == {}
    assert plain.get("/stats") == filled.get("/stats")


def test_the_client_and_each_format_give_the_same_table(filled, tmp_path):
    client = Client(filled.url)
    table = pd.DataFrame(client.traces(since="1h", metadata={"tenant": "acme"})).set_index("trace_id").loc[filled.ids]
    assert list(table["scores.good"]) == [True, False, True, True, True] and table["scores.rating"].iloc[0] == -4
    assert (table["feedback"].iloc[1], table["feedback_comment"].iloc[1]) == ("down", "No")
    assert table["scores.tone"].iloc[-1] == "curt" and table["cut"].iloc[2]
    assert [row["output"] for row in client.spans(tool="get_order")] == ["fine"] * 5
    assert len(list(client.spans(sort="duration", limit=3))) == 3
    assert [row["value"] for row in client.scores(name="rating")] == [-4]
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet, "jsonl": lambda path: pd.read_json(path, lines=True)}
    for what, count in (("spans", 10), ("scores", 7), ("traces", 5)):
        for suffix, read in readers.items():
            path = tmp_path / f"t.{suffix}"
            assert filled.cli("export", what, "-o", path).returncode == 0
            exported = read(path)
            assert len(exported) == count
            if what == "traces":
                exported = exported.set_index("trace_id").loc[filled.ids]
                assert list(exported["output"])[:3] == ["'=1+1" if suffix == "csv" else "=1+1", "bad", "长" * 40_000]
                assert exported["scores.rating"].iloc[0] == -4
    assert filled.cli("export", "-w", "colour=red", "-o", path).returncode == 2 and len(read(path)) == 5


texts = st.text(max_size=5)
scalars = texts | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.dictionaries(texts, values, max_size=4), st.integers(0, 2**64 - 1), st.integers(0, 2))
def test_any_span_survives_its_json(attributes, ns, code):
    event, link = (
        {"name": "e", "time_ns": ns, "attributes": attributes},
        {"trace_id": "c" * 32, "span_id": "d" * 16, "attributes": {}},
    )
    scope = {"name": "", "version": "", "attributes": {}}
    raw = RawSpan("a" * 32, "b" * 16, None, "n", ns, ns, code, "m", attributes, [event], [link], {}, scope, code, code)
    text = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span_json(raw)]}]}]})
    assert repr(list(otlp.read(json.loads(text)))) == repr([raw])
