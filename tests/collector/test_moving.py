import json
from contextlib import closing

import pytest

from spanloop_collector.store import StoreError
from spanloop_collector.store.admin import moving
from spanloop_collector.store.engine.schema.formats import TABLES
from spanloop_collector.store.opening import open_server, open_store
from tests.clickhouse import CLUSTER
from tests.collector.filled_store import contents, fill
from tests.harness import cli, new_trace_id, serving, span
from tests.stores import new_database


@pytest.fixture(scope="module")
def source(fresh_place):
    with closing(open_store(fresh_place()["data"], database=new_database())) as store:
        fill(store)
        yield store


@pytest.fixture
def target(request):
    kind = getattr(request, "param", "clickhouse")
    url = request.getfixturevalue(kind).url(new_database()) + (f"?cluster={CLUSTER}" if kind == "cluster" else "")
    with closing(open_server(url, migrating=True)) as store:
        yield store


@pytest.mark.parametrize("target", ["clickhouse", "cluster"], indirect=True)
def test_every_table_arrives_bit_for_bit(source, target, monkeypatch):
    monkeypatch.setattr(moving, "INSERT_BYTES", 4000)
    moved = list(moving.move(source, target))
    assert {each.table for each in moved} == {table.name for table in TABLES}
    assert all(each.on_server == each.rows > 0 for each in moved)
    assert contents(target) == contents(source)


def test_a_second_run_sends_only_what_is_missing(source, target):
    list(moving.move(source, target))
    for table in ("api_keys", "traces"):
        target.delete(table, "cityHash64(project) % 2 = 0")
    whole, left = contents(source), contents(target)
    lost = {name: len(rows) - len(left[name]) for name, rows in whole.items()}
    copied = {each.table: each.copied for each in moving.move(source, target)}
    assert copied == lost and copied["api_keys"] and copied["traces"]
    assert contents(target) == whole


def test_rows_that_the_server_does_not_keep_fail_the_move(source, target):
    target.command("CREATE OR REPLACE TABLE feedback AS feedback ENGINE = Null")
    with pytest.raises(StoreError, match="the server has only 0 of the 30 rows of feedback"):
        list(moving.move(source, target))


def test_the_command_moves_an_install_to_a_server_that_is_in_use(clickhouse, start_collector, tmp_path):
    url, old, new = clickhouse.url(new_database()), new_trace_id(), new_trace_id()
    assert "there is no spanloop store in" in cli("move", "--clickhouse", url, cwd=tmp_path).stderr
    with serving(tmp_path) as embedded:
        embedded.send(span(old), span(old, 2, 1, attributes={"note": "订单"}))
        before = embedded.get(f"/traces/{old}")
        assert "in use by another spanloop process" in cli("move", "--clickhouse", url, cwd=tmp_path).stderr
    assert "has format 2" in cli("migrate", "--clickhouse", url).stdout
    api = start_collector(clickhouse=url)
    api.send(span(new))
    done = cli("move", "--clickhouse", url, "--json", cwd=tmp_path)
    assert {"table": "spans", "rows": 2, "copied": 2, "on_server": 2} in json.loads(done.stdout)["tables"]
    assert api.get(f"/traces/{old}") == before
    assert [item["trace_id"] for item in api.get("/traces")["items"]] == [new, old]
