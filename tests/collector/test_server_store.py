"""The store on a ClickHouse server, through its own HTTP listener."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.address import parse_address
from spanloop_collector.store.engine.schema.formats import FORMAT
from spanloop_collector.store.migrations import stored_format
from spanloop_collector.store.opening import open_server
from tests.clickhouse import OWN_DATABASE, PASSWORD, Node, Proxy
from tests.harness import PROTOBUF, cli, free_port, new_trace_id, request, span, wait_for
from tests.stores import migrated, new_database


def refusal(url):
    with pytest.raises(StoreError) as caught:
        open_server(url)
    return str(caught.value)


@pytest.fixture(scope="module")
def url(clickhouse):
    return migrated(clickhouse.url(new_database()))


@pytest.mark.parametrize(
    ("given_url", "shown"),
    [
        ("http://db", "http://db:8123/spanloop"),
        ("HTTPS://me:secret@DB/traces/", "https://db:8443/traces"),
        (" http://[::1]:9/a?cluster=main&timeout_seconds=5\n", "http://[::1]:9/a"),
    ],
)
def test_a_url_has_the_usual_defaults(given_url, shown):
    address = parse_address(given_url)
    assert str(address) == shown
    assert "secret" not in repr(address)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_any_password_survives_percent_encoding(password):
    assert parse_address(f"http://me:{quote(password, safe='')}@db").password == password


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("", "must read"),
        ("me:hunter2@db:8123", "must read"),
        ("clickhouse://me:hunter2@db:9000", "must read"),
        ("http://me:hunter2/x@db", "percent-encode"),
        ("http://me:12/hunter2@db", "percent-encode"),
        ("http://me:12?hunter2@db", "percent-encode"),
        ("http://me:12#hunter2@db", "percent-encode"),
        ("http://me:[hunter2@db", "percent-encode"),
        ("http://db?password=hunter2", "only these options"),
        ("http://me:hunter2@db/my-traces", "database's name"),
        ("http://me:hunter2@db?cluster=a'b", "cluster's name"),
        ("http://me:hunter2@db?cluster=", "cluster's name"),
        ("http://me:hunter2@db?timeout_seconds=0", "whole number"),
        ("http://me:hunter2@db?ca_file=ca.pem", "needs https"),
        ("https://me:hunter2@db?ca_file=absent.pem", "no CA file at absent.pem"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(bad, cause):
    assert cause in refusal(bad)
    assert "hunter2" not in refusal(bad)


def test_the_password_can_stay_out_of_the_url(clickhouse, url, monkeypatch):
    bare = clickhouse.url(parse_address(url).database, password="")
    assert "refused the user 'tester' or its password" in refusal(bare)
    monkeypatch.setenv("SPANLOOP_CLICKHOUSE_PASSWORD", PASSWORD)
    open_server(bare).close()


def test_a_user_with_the_documented_grants_on_one_database_can_do_everything(clickhouse, url, start_collector):
    limited = clickhouse.url(OWN_DATABASE, user="limited")
    with closing(open_server(url)) as store:
        store.command(f"CREATE DATABASE {OWN_DATABASE}")
    api, id = start_collector(clickhouse=migrated(limited)), new_trace_id()
    api.send(span(id, attributes={"user.id": "ann"}), span(new_trace_id()))
    assert len(api.get(f"/traces/{id}")["spans"]) == 1
    assert api.cli("delete", "--user", "ann").returncode == 0
    assert api.get("/stats")["traces"] == 1
    assert "Not enough privileges" in refusal(clickhouse.url(parse_address(url).database, user="limited"))


def test_a_profile_cannot_make_an_acknowledged_span_wait_in_memory(clickhouse, start_collector):
    api = start_collector(clickhouse=migrated(clickhouse.url(new_database(), user="lossy")))
    api.send(span(new_trace_id()))
    assert api.get("/stats")["spans"] == 1


def test_a_user_who_may_not_change_settings_is_refused(clickhouse, url):
    assert "Setting async_insert is readonly" in refusal(clickhouse.url(parse_address(url).database, user="readonly"))


def test_a_server_that_is_down_gets_one_line():
    port = free_port()
    done = cli("migrate", "--clickhouse", f"http://me:hunter2@127.0.0.1:{port}")
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"spanloop: no ClickHouse answers at http://127.0.0.1:{port}/spanloop")
    assert "hunter2" not in line


def test_a_server_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "timed out" in refusal(f"http://127.0.0.1:{mute.getsockname()[1]}?timeout_seconds=1")


def test_tls_needs_a_trusted_certificate_and_an_old_server_is_refused(clickhouse, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")

    def as_an_old_server(body):
        return body.replace(b"version()", b"'24.8.1.1'")

    with Proxy(clickhouse, rewrite=as_an_old_server, certificate=tmp_path / "server.pem") as old:
        assert "name its CA with ?ca_file=" in refusal(old.url())
        assert "is version 24.8.1.1; spanloop needs 25.8 or later" in refusal(f"{old.url()}?ca_file={tmp_path}/ca.pem")


def test_migration_is_explicit_and_safe_from_several_places_at_once(clickhouse):
    url = clickhouse.url(new_database())
    assert "has no spanloop tables: run `spanloop migrate`" in refusal(url)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrated, [url] * 3))
    with closing(open_server(url)) as store:
        assert stored_format(store) == FORMAT
        store.insert("migrations", [{"format": FORMAT + 1, "applied_ns": 1}])
    assert "upgrade spanloop" in refusal(url)
    with pytest.raises(StoreError, match="upgrade spanloop"):
        migrated(url)


def test_parallel_requests_and_long_lists_of_ids_get_through(start_collector, url):
    api = start_collector(clickhouse=url)
    ids = [new_trace_id() for _ in range(400)]
    api.send(*map(span, ids))
    with ThreadPoolExecutor(20) as pool:
        assert [trace["trace_id"] for trace in pool.map(lambda id: api.get(f"/traces/{id}"), ids[:20])] == ids[:20]
    assert len(api.get("/traces", limit=1000)["items"]) == 400
    api.store.delete("traces", "trace_id IN {ids:Array(String)}", ids=ids[1:])
    assert api.get("/stats")["traces"] == 1


def test_a_collector_answers_503_until_the_database_is_back(start_collector, tmp_path, caplog):
    with Node(tmp_path) as database:
        api = start_collector(clickhouse=migrated(database.url("spanloop")))
        api.send(span(new_trace_id()))
        database.kill()
        body = request([span(new_trace_id())])
        for reply in (
            api.http.post("/v1/traces", content=body, headers=PROTOBUF),
            api.http.get("/api/v1/traces"),
            api.http.get("/readyz"),
        ):
            assert (reply.status_code, "retry-after" in reply.headers) == (503, True)
        assert api.http.get("/healthz").status_code == 200
        database.start()
        assert api.http.post("/v1/traces", content=body, headers=PROTOBUF).status_code == 200
        assert api.get("/stats")["traces"] == 2
        wait_for(lambda: api.http.get("/readyz").status_code == 200)
    assert f"no ClickHouse answers at http://127.0.0.1:{database.port}/spanloop" in caplog.text
    assert "param_" not in caplog.text
    assert PASSWORD not in caplog.text and quote(PASSWORD, safe="") not in caplog.text
