"""Damage, a full disk, costly queries, collectors that race, and a migration that is killed."""

import itertools
import json
import random
import subprocess
import time
from contextlib import closing

import pytest

from spanloop_collector.ingest.otlp import decode
from spanloop_collector.store import TooCostly
from spanloop_collector.store.engine import connection
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.location import Embedded
from spanloop_collector.store.migrations import migrate, stored_format
from spanloop_collector.store.traces import encoding, rebuilding, summary_rows
from spanloop_evals._traces import read_facts
from tests.harness import PROTOBUF, new_trace_id, request, serving, span
from tests.stores import migrated, new_database


def test_a_damaged_part_is_reported_and_no_longer_counted(tmp_path):
    with serving(tmp_path, "--data", "data") as api:
        for _ in range(3):
            api.send(*(span(new_trace_id()) for _ in range(30)))
        assert api.get("/stats")["traces"] == 90
    columns = (tmp_path / "data").glob("clickhouse/store/*/*/*/columns.txt")
    part = next(each.parent for each in columns if "attribute_keys" in each.read_text())
    lost = int((part / "count.txt").read_text())
    subprocess.run(["truncate", "-s", "100", part / "data.bin"], check=True)
    with serving(tmp_path, "--data", "data") as api:
        assert api.get("/stats")["traces"] == len(api.get("/traces", limit=100)["items"]) == 90 - lost
        assert "spanloop_store_damaged_parts 1.0" in api.http.get("/metrics").text
        assert "1 damaged part" in api.http.get("/traces").text and "1 damaged part" in api.log.read_text()


def test_a_nearly_full_disk_refuses_spans_says_so_and_still_deletes(api, monkeypatch):
    api.send(span(kept := new_trace_id()), span(deleted := new_trace_id()))
    monkeypatch.setattr(api.store.location, "free_bytes", lambda: 50 * 2**20)
    assert api.http.post("/v1/traces", content=request([span(new_trace_id())]), headers=PROTOBUF).status_code == 503
    assert "The disk is nearly full" in api.http.get("/traces").text
    api.post("/deletions", {"trace_ids": [deleted]})
    assert [item["trace_id"] for item in api.get("/traces")["items"]] == [kept]


def test_a_query_past_its_limits_gets_a_clear_error_and_ingest_goes_on(api, monkeypatch):
    with pytest.raises(TooCostly, match="more than 600 MiB"):
        api.store.query("SELECT length(groupArray(range(100000))) FROM numbers(10000)")
    monkeypatch.setattr(api.store.location, "query_seconds", 1)
    with pytest.raises(TooCostly, match="more than 1 seconds"):
        api.store.query("SELECT sum(sleepEachRow(0.1)) FROM numbers(100) WHERE number >= (SELECT sleep(1.1))")
    api.send(span(new_trace_id()))
    with monkeypatch.context() as patch:
        patch.setattr(Store, "query", lambda *_, **__: (_ for _ in ()).throw(TooCostly("the query takes too long")))
        reply = api.http.get("/api/v1/stats")
    assert (reply.status_code, "narrow the filter" in reply.text) == (400, True)


def test_a_body_of_countless_values_is_refused_before_it_is_parsed(api):
    reply = api.http.post("/api/v1/datasets/d/cases", content=b'{"cases": [' + b"{}," * 6_000_000 + b"{}]}")
    assert (reply.status_code, "send it in several requests" in reply.text) == (413, True)


def test_whatever_racing_collectors_saw_each_trace_is_listed_once_and_whole(store):
    rng, now, expected, lines = random.Random(0), time.time_ns(), {}, []
    for _ in range(40):
        id, arrivals = new_trace_id(), []
        for number in range(1, 5):
            sent = span(id, rng.randint(1, 6), start_ns=now - rng.randrange(10**10))
            (raw,) = decode(request([sent]), json=False).spans
            arrivals.append(encoding.Arrival([read_facts(raw)], 1, now + number))
        latest = {each.spans[0].span_id: each.spans[0].start_ns for each in arrivals}
        expected[id] = len(latest), min(latest.values())
        views = [seen for size in (1, 2, 3) for seen in itertools.combinations(arrivals, size)]
        lines += [summary_rows.summary_rows("p", id, seen, 10**9) for seen in [*rng.sample(views, 5), arrivals]]
    rng.shuffle(lines)
    for first in range(4):
        store.insert_encoded("traces", b"\n".join(lines[first::4]), summary_rows.COLUMNS)
    rows = store.query("SELECT trace_id, span_count, at_ns FROM traces FINAL WHERE NOT moved")
    assert len(rows) == 40 and {row["trace_id"]: (row["span_count"], row["at_ns"]) for row in rows} == expected


def write_as_format_1(store, *sent, **resource):
    added = len(("pieces", "more_facts", "bytes"))
    raws = decode(request(sent, **resource), json=False).spans
    lines = encoding.encode("default", [(raw, read_facts(raw)) for raw in raws]).rows.split(b"\n")[1:]
    rows = (json.dumps([time.time_ns(), *json.loads(b"[" + line)[:-added]]) for line in lines)
    store.insert_encoded("spans", "\n".join(rows).encode(), encoding.COLUMNS[:-added])


class Killed(BaseException):
    pass


@pytest.mark.parametrize("where", ["embedded", "server"])
def test_a_migration_goes_on_after_a_kill_at_any_write_and_old_traces_gain_the_filters(
    where, start_collector, fresh_place, request, monkeypatch, caplog
):
    from spanloop_collector.store.engine.address import parse_address
    from spanloop_collector.store.engine.remote import Server, ServerStore

    place = fresh_place()
    if where == "server" or "clickhouse" in place:
        place = {"clickhouse": request.getfixturevalue("clickhouse").url(new_database())}
        store = ServerStore(Server(parse_address(place["clickhouse"])))
        store.location.create_database()
    else:
        store = Store(Embedded(directory=place["data"], database=place["database"]))
    ids, tenant = [new_trace_id() for _ in range(7)], {"spanloop.metadata": '{"tenant": "acme"}'}
    monkeypatch.setattr(rebuilding, "_TRACES_AT_ONCE", 3)
    caplog.set_level("INFO", "spanloop_collector")
    with closing(store):
        migrate(store, 1)
        write_as_format_1(store, *(span(id, attributes=tenant) for id in ids), environment="production")
        done, kills = set(), 0

        def dying(method):
            def call(self, first, /, *arguments, **parameters):
                method(self, first, *arguments, **parameters)
                key = first, stored_progress() if arguments else None
                if key not in done:
                    done.add(key)
                    raise Killed

            return call

        def stored_progress():
            return str(store.query("SELECT job, position FROM summary_progress FINAL WHERE job != 'live'"))

        with monkeypatch.context() as patch:
            patch.setattr(connection.Store, "command", dying(Store.command))
            patch.setattr(connection.Store, "insert_encoded", dying(Store.insert_encoded))
            while stored_format(store) < 2:
                try:
                    migrate(store)
                except Killed:
                    kills += 1
    assert kills > 15 and "about 7 traces" in caplog.text
    if "clickhouse" in place:
        migrated(place["clickhouse"])
    api = start_collector(**place)
    api.send(span(ids[0], 2, 1))
    assert api.get("/stats", **{"metadata.tenant": "acme", "environment": "production"})["spans"] == 8
