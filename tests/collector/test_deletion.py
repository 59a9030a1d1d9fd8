import time
from contextlib import closing

from spanloop_collector.ingest.otlp import decode
from spanloop_collector.store.admin import deletions
from spanloop_collector.store.engine.migrations import TABLES
from spanloop_collector.store.engine.opening import open_store
from spanloop_collector.store.traces import spans
from spanloop_evals._traces.reading import read_facts
from tests.collector.test_queries import vote
from tests.harness import Api, new_trace_id, request, span, wait_for

DAY_NS = 86_400 * 10**9


def asking(trace_id, user, question):
    attributes = {"openinference.span.kind": "AGENT", "input.value": question, "output.value": "no", "user.id": user}
    return span(trace_id, attributes=attributes)


def tables_holding(store, text):
    return {table.name for table in TABLES if text in str(store.query(f"SELECT * FROM {table.name}"))}


def test_a_user_is_deleted_then_purged_from_cases_and_it_is_on_record(api):
    hers, his = new_trace_id(), new_trace_id()
    api.send(asking(hers, "ann", "canary"), span(hers, 2, 1), asking(his, "bob", "other"), vote(his, False, "ann"))
    api.post("/datasets/kept/traces", {"trace_ids": [hers, his]})
    neighbour = Api(api.url, api.post("/keys", {"scopes": ["admin"], "project": "other"})["secret"])
    neighbour.send(asking(hers, "ann", "elsewhere"))

    assert "Would delete 1 traces, 2 spans" in api.cli("delete", "--user", "ann", "--dry-run").stdout
    assert api.get("/stats")["traces"] == 2
    said = api.cli("delete", "--user", "ann").stdout
    assert "still hold the data" in said and "dataset kept: " in said
    assert [item["trace_id"] for item in api.get("/traces")["items"]] == [his]
    assert (api.get(f"/traces/{his}")["feedback"], neighbour.get("/stats")["traces"]) == ([], 1)
    assert tables_holding(api.store, "canary") == {"dataset_changes"}

    assert "Purged these cases" in api.cli("delete", "--user", "ann", "--purge-cases").stdout
    assert tables_holding(api.store, "canary") == set()
    assert [case["input"] for case in api.get("/datasets/kept/cases")["items"]] == ["other"]
    record = [(each["traces"], each["cases_purged"], each["finished"]) for each in api.get("/deletions")["items"]]
    assert record == [(0, True, True), (1, False, True)]
    assert neighbour.get("/deletions")["items"] == []


def test_by_trace_id(api):
    gone, kept = new_trace_id(), new_trace_id()
    api.send(span(gone), span(kept), vote(gone, True))
    assert api.post("/deletions", {"trace_ids": [gone.upper()]})["spans"] == 1
    assert (tables_holding(api.store, gone), api.get("/stats")["traces"]) == ({"deletions"}, 1)
    assert api.http.post("/api/v1/deletions", json={}).status_code == 422


def test_no_table_with_trace_ids_is_overlooked():
    assert {table.name for table in TABLES if " trace_id " in f" {table.columns}"} == deletions._HOLDERS.keys()


def write_aged(store, days, *sent):
    rows = spans.encode("default", [(raw, read_facts(raw)) for raw in decode(request(sent), json=False).spans])
    spans.write(store, [rows], received_ns=time.time_ns() - int(days * DAY_NS))


def test_retention_takes_whole_old_traces_and_leaves_their_cases(api):
    old, going_on, new = (new_trace_id() for _ in range(3))
    write_aged(api.store, 31, asking(old, "ann", "canary"), span(going_on, 2, 1))
    write_aged(api.store, 29, span(going_on), span(new))
    api.post("/datasets/kept/traces", {"trace_ids": [old]})
    deletions.expire(api.store, time.time_ns() - 30 * DAY_NS)
    assert {item["trace_id"]: item["span_count"] for item in api.get("/traces")["items"]} == {going_on: 2, new: 1}
    assert tables_holding(api.store, "canary") == {"dataset_changes"}


def test_the_collector_applies_retention_as_it_starts(start_collector, fresh_place):
    place, old, new = fresh_place(), new_trace_id(), new_trace_id()
    with closing(open_store(**place)) as store:
        write_aged(store, 2.1, span(old))
        write_aged(store, 1.9, span(new))
    api = start_collector(**place, retention_days=2)
    wait_for(lambda: api.http.get(f"/api/v1/traces/{old}").status_code == 404)
    assert [item["trace_id"] for item in api.get("/traces")["items"]] == [new]
