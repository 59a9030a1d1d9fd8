"""Several evaluating services on one store, and the arithmetic that keeps them apart."""

import random
from types import SimpleNamespace

import pytest

from spanloop_collector.services.budgets import affordable_rate
from spanloop_collector.store import StoreError
from spanloop_collector.store.rules.figures import Spent
from spanloop_collector.store.rules.versions import DAY_NS, HOUR_NS, Progress, Shard, watermark
from spanloop_collector.store.traces import writing
from tests.collector.online.rig import evaluating, rule, scores, send, write_config
from tests.harness import wait_for


@pytest.mark.slow
def test_shards_split_the_work_through_a_new_count_an_outage_and_a_slow_insert(tmp_path, api, monkeypatch):
    config = write_config(tmp_path, rule("split"))
    with evaluating(api.store, config, None):
        ids = send(api, *["fine"] * 60)
    with evaluating(api.store, config, (0, 2)):
        assert 0 < len(scores(api, "split", 1)) < 60

    away, refused = [True], []

    class Unreliable:
        def __getattr__(self, name):
            if away:
                refused.append(name)
                raise StoreError("the database is away")
            return getattr(api.store, name)

    with evaluating(Unreliable(), config, (0, 1)):
        wait_for(lambda: len(refused) > 3)
        away.clear()
        scores(api, "split", 60)

        ids += send(api, "fine")
        passed_ns = scores(api, "split", 1, trace_id=ids[-1])[0]["received_ns"]
        write = writing.write
        monkeypatch.setattr(writing, "write", lambda store, rows: write(store, rows, passed_ns - 1))
        ids += send(api, "it shows up with an earlier time")
        assert sorted(score["trace_id"] for score in scores(api, "split", 62)) == sorted(ids)
    assert api.store.query("SELECT count() AS rows FROM scores") == [{"rows": 62}]


def test_a_collector_whose_config_has_no_rules_retires_none_of_the_workers(tmp_path, api):
    def in_force():
        return [each["name"] for each in api.get("/rules")["items"]]

    (prices_only := tmp_path / "prices.toml").write_text("[prices.m]\ninput = 1.0\noutput = 1.0")
    with evaluating(api.store, write_config(tmp_path, rule("shared")), None):
        with evaluating(api.store, prices_only, None):
            assert in_force() == ["shared"]
        write_config(tmp_path)  # but taking the last rule out of a file that had it does retire it
        wait_for(lambda: in_force() == [])


def test_another_shard_counts_marks_hold_only_as_far_as_its_slowest_shard():
    def marks(*triples):
        return [Progress(project="p", rule="r", shard=i, shards=n, watermark_ns=ns) for i, n, ns in triples]

    assert watermark(marks((0, 2, 50)), "r", shard=Shard(0, 3)) == 0
    assert watermark(marks((0, 2, 50), (1, 2, 30)), "r", shard=Shard(0, 3)) == 30
    assert watermark(marks((0, 2, 50), (1, 2, 30), (0, 3, 70)), "r", shard=Shard(0, 3)) == 70
    assert watermark(marks((0, 2, 50), (1, 2, 30), (0, 3, 70)), "r") == 30


def test_a_budget_lasts_through_a_day_whose_traffic_triples():
    budgeted = SimpleNamespace(sample=0.5, daily_budget=2400, daily_budget_usd=None)
    rng, used, by_hour, traffic = random.Random(1), 0, [0] * 24, 20
    for minute in range(1440):
        now_ns = 9 * DAY_NS + minute * HOUR_NS // 60
        rate = affordable_rate(budgeted, Spent(used, 0), None, 0, traffic * 60 / HOUR_NS, now_ns)
        arriving = 60 if 480 <= minute < 1080 else 20
        traffic += (arriving - traffic) / 60
        taken = sum(rng.random() < rate for _ in range(arriving))
        used, by_hour[minute // 60] = used + taken, by_hour[minute // 60] + taken
    assert 2300 < used <= 2400 and min(by_hour) > 30
