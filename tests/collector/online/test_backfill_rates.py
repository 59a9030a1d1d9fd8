"""The pass rate that a user reads while backfills are asked for, run, finish and are cancelled."""

from dataclasses import replace

import pytest

from spanloop_collector.services.backfills import new_backfill
from spanloop_collector.store.rules.versions import current_rules, put_backfill
from tests.collector.online.rig import agent, draw, evaluating, rule, scores, write_config
from tests.harness import wait_for

# The traces that fail also crash, so `on_error` takes every one of them and only a sample of the others.
IDS = [f"{number:032x}" for number in range(1, 201)]
FAILING = set(IDS[::5])


def send_all(api):
    api.send(*(agent(id, error="boom" if id in FAILING else None) for id in IDS))


def rate_at(sample):
    drawn = [id for id in IDS if draw(id) < sample]
    return pytest.approx(sum(id not in FAILING for id in drawn) / len(drawn)), len(drawn)


def shown(api):
    rate = api.get("/rules/quality")["pass_rate"]
    (point,) = api.get("/rules/quality/series", bucket_seconds=10**9)["items"][-1:]
    assert point["pass_rate"] == rate
    return rate["value"], rate["n"]


def backfill(api, sample):
    return (
        "/rules/quality/backfills/"
        + api.post("/rules/quality/backfills", {"since": 0, "sample": sample})["backfill_id"]
    )


def finish(api, path):
    wait_for(lambda: api.get(path)["state"] == "done")


def score_live(api, config):
    with evaluating(api.store, config):
        send_all(api)
        scores(api, "quality", len(FAILING | {id for id in IDS if draw(id) < 0.3}))


@pytest.mark.slow
def test_a_backfill_counts_only_once_every_shard_has_done_it(tmp_path, api):
    config = write_config(tmp_path, rule("quality", sample=0.3, on_error=True))
    score_live(api, config)
    assert shown(api) == rate_at(0.3)

    half, whole = backfill(api, 0.5), backfill(api, 1)
    assert shown(api) == rate_at(0.3)
    remaining = api.get(whole)["remaining"]
    with evaluating(api.store, config, (0, 2)):
        wait_for(lambda: api.get(whole)["remaining"] < 0.6 * remaining)
    assert shown(api) == rate_at(0.3)

    assert api.http.delete(f"/api/v1{whole}").json()["state"] == "cancelled"
    assert shown(api) == rate_at(0.3)
    with evaluating(api.store, config, (1, 2)):
        finish(api, half)
    assert shown(api) == rate_at(0.5)

    with evaluating(api.store, config):
        finish(api, backfill(api, 1))
    assert shown(api) == (0.8, 200)
    sampled = [score["outcome"] for score in scores(api, "quality", selected_by="hash")]
    assert (sampled.count("pass"), len(sampled)) == (160, 200)  # what an A/B test and the review queue take


def test_a_backfill_does_not_stand_for_traces_that_had_not_settled(tmp_path, api):
    config = write_config(tmp_path, rule("quality", sample=0.3, on_error=True))
    with evaluating(api.store, config):
        send_all(api)
        # Asked for just after the traces were received, whatever the speed of this machine.
        asked_ns = api.store.query("SELECT max(received_ns) + 1 AS ns FROM spans")[0]["ns"]
        asked = new_backfill(current_rules(api.store)[0], 0, asked_ns, 1, errors_only=False)
        put_backfill(api.store, replace(asked, created_ns=asked_ns))
        finish(api, f"/rules/quality/backfills/{asked.backfill_id}")
        scores(api, "quality", len(FAILING | {id for id in IDS if draw(id) < 0.3}))
    assert shown(api) == rate_at(0.3)
