"""Two shards in processes of their own. tests/clickhouse.py says which parts of a cluster they lack."""

import itertools
from contextlib import closing

import pytest

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.address import parse_address
from spanloop_collector.store.engine.cluster import CLUSTER_SETTINGS, Cluster, statements
from spanloop_collector.store.engine.remote import ServerStore
from spanloop_collector.store.engine.schema.formats import FORMATS, LEDGER, TABLES
from spanloop_collector.store.opening import open_server
from tests.clickhouse import CLUSTER, Proxy, two_shards, without_replication, zookeeper
from tests.harness import PROTOBUF, new_trace_id, request, span
from tests.stores import migrated, new_database


@pytest.fixture(scope="module")
def url(cluster):
    return migrated(f"{cluster.url(new_database())}?cluster={CLUSTER}")


def test_the_engine_parses_every_statement(store):
    for step in (LEDGER, *itertools.chain(*FORMATS.values())):
        for statement in statements(step, "traces", "eu-1"):
            parsed = store.query("SELECT formatQuerySingleLine({sql:String}) AS sql", sql=statement)[0]["sql"]
            assert "ON CLUSTER `eu-1`" in parsed


def test_every_table_is_replicated_and_traces_are_sharded_by_id():
    for table in TABLES:
        held, *spread = statements(table, "traces", "main")
        group = "{shard}" if table.shard_by else "all"
        assert f"MergeTree('/spanloop/main/traces/{table.name}/{group}', '{{shard}}-{{replica}}'" in held
        assert "ENGINE = Replicated" in held and "fsync_after_fetch = 1" in held
        assert "fsync_after_insert = 1" in held
        assert len(spread) == bool(table.shard_by)
    assert {table.shard_by for table in TABLES if table.name in ("spans", "traces")} == {"cityHash64(trace_id)"}


def test_every_setting_exists_is_current_and_reaches_the_server(url):
    with closing(open_server(url)) as store:
        rows = store.query("SELECT name, value, is_obsolete FROM system.settings")
    known = {row["name"]: row["value"] for row in rows if not row["is_obsolete"]}
    wanted = {name: str(value) for name, value in CLUSTER_SETTINGS.items() if name != "wait_end_of_query"}
    assert {name: known.get(name) for name in wanted} == wanted


def test_traces_are_stored_found_and_deleted_across_two_shards(start_collector, url):
    api = start_collector(clickhouse=url)
    ids = [new_trace_id() for _ in range(40)]
    api.send(*(span(id, 2, 1, "needle" if id in ids[:30] else "hay") for id in ids))
    api.send(*map(span, ids))
    shards = api.store.query("SELECT _shard_num, count() AS spans FROM spans GROUP BY _shard_num")
    assert len(shards) == 2 and sum(shard["spans"] for shard in shards) == 80
    assert {item["trace_id"] for item in api.get("/traces", q="needle")["items"]} == set(ids[:30])
    assert len(api.get(f"/traces/{ids[0]}")["spans"]) == 2
    for table in ("spans", "traces"):
        api.store.delete(table, "trace_id IN {ids:Array(String)}", ids=ids[:10])
    assert (api.get("/stats")["traces"], api.get("/stats")["spans"]) == (30, 60)


def test_the_url_must_agree_with_the_tables(cluster, url):
    with pytest.raises(StoreError, match=r"is on a cluster: add \?cluster="):
        open_server(url.partition("?")[0])
    with pytest.raises(StoreError, match="has no cluster named other"):
        open_server(url.replace(CLUSTER, "other"))
    with pytest.raises(StoreError, match="was made without a cluster"):
        migrated(f"{migrated(cluster.url(new_database()))}?cluster={CLUSTER}")


@pytest.mark.slow
def test_with_a_shard_down_nothing_is_acknowledged_or_answered_in_part(start_collector, tmp_path):
    with two_shards(tmp_path) as nodes, Proxy(*nodes, rewrite=without_replication) as proxy:
        api = start_collector(clickhouse=migrated(f"{proxy.url('spanloop')}?cluster={CLUSTER}"))
        api.send(*(span(new_trace_id()) for _ in range(40)))
        nodes[1].kill()
        body = request([span(new_trace_id()) for _ in range(40)])
        assert api.http.post("/v1/traces", content=body, headers=PROTOBUF).status_code == 503
        assert api.http.get("/api/v1/stats").status_code == 503
        nodes[1].start()
        assert api.http.post("/v1/traces", content=body, headers=PROTOBUF).status_code == 200
        assert (api.get("/stats")["traces"], api.get("/stats")["spans"]) == (80, 80)


@pytest.mark.slow
def test_zookeeper_groups_the_replicas_by_shard_and_those_of_a_small_table_all_together(tmp_path):
    with zookeeper(tmp_path) as keeper, two_shards(tmp_path, keeper) as nodes, Proxy(*nodes) as proxy:
        # Not `migrate`, which ends with an insert: these replicas stay read-only.
        everywhere = Cluster(parse_address(proxy.url("spanloop")), CLUSTER)
        with closing(ServerStore(everywhere)) as store:
            everywhere.create_database()
            for step in 2 * TABLES:  # twice, as a second `spanloop migrate` does
                for statement in everywhere.statements(step):
                    store.command(statement)
            rows = store.query("SELECT table, mapKeys(replica_is_active) AS replicas FROM system.replicas")
    assert {row["table"].removesuffix("_local"): sorted(row["replicas"]) for row in rows} == {
        table.name: ["1-a"] if table.shard_by else ["1-a", "2-a"] for table in TABLES
    }
