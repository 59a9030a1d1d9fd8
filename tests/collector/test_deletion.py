import json
import time
from contextlib import closing

from spanloop_collector.ingest.otlp import decode
from spanloop_collector.services import deletion
from spanloop_collector.store import StoreError
from spanloop_collector.store.admin import deletions
from spanloop_collector.store.engine.schema.formats import TABLES
from spanloop_collector.store.opening import open_store
from spanloop_collector.store.traces import encoding, writing
from spanloop_evals._traces.reading import read_facts
from tests.collector.online.rig import agent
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


AGENT = """
import spanloop

@spanloop.agent
def answer(question):
    return f"You asked: {question}"

def good(output):
    return True
"""


def send_question(api, question, session=None, **attributes):
    trace_id, asked = new_trace_id(), {"spanloop.input": json.dumps({"question": question})}
    api.send(agent(trace_id, "fine", session, asked | attributes))
    return trace_id


def send_trial(api, run_id, case_id, question, session=None):
    """Send one turn of a trial, as an experiment does whose run is never stored."""
    marks = {"spanloop.origin": "experiment", "spanloop.run.id": run_id, "spanloop.case.id": case_id}
    return send_question(api, question, session, **marks)


def stored(api, **where):
    return {item["trace_id"] for item in api.get("/traces", **where)["items"]}


def purge(api, *trace_ids, **asked):
    return api.post("/deletions", {"trace_ids": trace_ids, "purge_cases": True, **asked})


def test_a_purge_reaches_the_traces_of_experiments_and_shadow_runs(api, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    first, later = (send_question(api, text, "chat", **{"user.id": "ann"}) for text in ("canary", "and then?"))
    other = send_question(api, "unrelated", **{"user.id": "bob"})
    api.post("/datasets/asked/traces", {"trace_ids": [later, other]})
    flags = "--task", "agent:answer", "--evaluator", "agent:good"
    assert api.cli("run", "asked", *flags, "--trials", 2, cwd=tmp_path).returncode == 0
    api.cli("shadow", *flags, "--where", "service=test", "--sample", 1, cwd=tmp_path)
    bobs = stored(api, user_id="bob")
    assert (len(api.get("/runs")["items"]), len(stored(api, origin="experiment")), len(bobs)) == (3, 9, 4)

    left = "It also deletes the 6 traces that experiments made from them."
    assert left in api.cli("delete", first, "--dry-run").stdout
    assert purge(api, first, dry_run=True)["traces"] == 7
    assert left in api.cli("delete", first).stdout
    assert "Deleted 6 traces" in api.cli("delete", first, "--purge-cases").stdout
    assert (tables_holding(api.store, "canary"), stored(api)) == (set(), {later, *bobs})
    assert api.cli("delete", first, "--dry-run").stdout == "Would delete 0 traces, 0 spans.\n"


def test_trials_are_found_without_their_run_and_so_are_cases_made_from_them(api):
    source = send_question(api, "canary", "chat")
    later = send_question(api, "and then?", "chat")
    trial = send_trial(api, "lost", f"trace-{source}", "canary")
    api.post("/datasets/second/traces", {"trace_ids": [trial]})
    send_trial(api, "again", f"trace-{trial}", "canary")
    for question in ("canary", "and then?"):
        send_trial(api, "shadow", f"trace-{later}", question, "chat")
    case = {"id": "c1", "input": {"question": "canary"}, "source": {"trace_id": source}}
    api.post("/datasets/by-hand/cases", {"cases": [case]})
    for question in ("canary", "its second turn"):
        send_trial(api, "renamed", "c1", question)
    unrelated = send_trial(api, "of-another-dataset", "c1", "something else")

    listed = api.post("/deletions", {"trace_ids": [source]})["cases"]
    assert (list(listed["datasets"]), list(listed["runs"])) == (
        ["by-hand", "second"],
        ["again", "lost", "renamed", "shadow"],
    )
    assert purge(api, source)["cases"] == listed
    assert (tables_holding(api.store, "canary"), stored(api)) == (set(), {later, unrelated})


def test_a_users_purge_reaches_trials_that_do_not_name_them_after_it_was_cut_short(api, monkeypatch):
    hers, his = (
        send_question(api, text, "shared", **{"user.id": user}) for text, user in (("canary", "ann"), ("hi", "bob"))
    )
    api.post("/datasets/shared/traces", {"trace_ids": [his]})
    send_trial(api, "lost", f"trace-{his}", "canary")
    rootless = new_trace_id()
    api.send(span(rootless, 2, 1, "canary", {"spanloop.origin": "experiment"}))
    trials = [{"case_id": "c", "outcome": "pass", "trace_ids": [rootless, his, "not an id " * 9]}]
    cases = [{"id": "c", "content_hash": "", "source_trace_id": hers}]

    def fail(*_):
        raise StoreError("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(deletion, "erase_traces", fail)
        assert api.http.post("/api/v1/deletions", json={"user_id": "ann", "purge_cases": True}).status_code == 503
    api.post("/runs", {"run_id": "stored", "cases": cases, "trials": trials})
    assert purge(api, user_id="ann")["finished"]
    assert (tables_holding(api.store, "canary"), stored(api)) == (set(), {his})


def test_the_command_says_that_judges_traces_are_left(api):
    source, judged = send_question(api, "canary"), send_question(api, "canary", **{"spanloop.origin": "judge"})
    advice = api.cli("delete", source, "--purge-cases").stdout.partition("Find them with: spanloop ")[2]
    assert judged in api.cli(*advice.split()[:-1], "canary").stdout


def test_no_table_with_trace_ids_is_overlooked():
    with_ids = {table.name for table in TABLES if " trace_id " in f" {table.columns}"}
    assert with_ids == {*deletions._TRACE_TABLES, "outside_scores"}  # those go by their subject, which may be a session


def write_aged(store, days, *sent):
    rows = encoding.encode("default", [(raw, read_facts(raw)) for raw in decode(request(sent), json=False).spans])
    writing.write(store, [rows], received_ns=time.time_ns() - int(days * DAY_NS))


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
