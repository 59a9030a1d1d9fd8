"""Seeded simulations of the pass rate that a user reads, through the real scheduler, evaluator process and SQL.

Each simulated period is one repetition. Its first half is sampled heavily and mostly passes. Its second half is sampled
thinly and often fails, as when a budget lowers the rate at a bad time. Half of the failures are crashes, which
`on_error` takes whether or not they were sampled. So a plain rate of the scores is wrong in two directions at once.
"""

import random
import statistics
import time
from dataclasses import replace

import pytest

from spanloop_collector.ingest.otlp import decode
from spanloop_collector.store.rules.versions import SECOND_NS, add_versions, current_rules
from spanloop_collector.store.traces import encoding, writing
from spanloop_evals._traces import Prices, read_facts
from tests.collector.online.rig import agent, crashed, evaluating, rule, write_config
from tests.harness import request, wait_for

pytestmark = pytest.mark.slow

PERIODS, PERIOD_SECONDS, TRACES_IN_A_HALF = 100, 600, 50
HALVES = [(0.6, 0.9), (0.2, 0.5)]  # the sample rate, and the chance of a pass
TRUTH = statistics.mean(passes for _, passes in HALVES)


def simulate_history(api, config, seed):
    """Store the periods' rule versions and traffic at their times in the past, with nothing scored yet."""
    with evaluating(api.store, config, shard=None):
        (in_force,) = current_rules(api.store)
    random_, period_ns = random.Random(seed), PERIOD_SECONDS * SECOND_NS
    first_ns, versions = (time.time_ns() // period_ns - PERIODS - 1) * period_ns, []
    for half in range(2 * PERIODS):
        (rate, passes), at_ns = HALVES[half % 2], first_ns + half * period_ns // 2
        versions.append(replace(in_force, since_ns=at_ns, sample=rate, rate=rate))
        sent = decode(request([_trace(random_, passes, at_ns) for _ in range(TRACES_IN_A_HALF)]), False).spans
        rows = encoding.encode("default", [(span, read_facts(span, Prices(None))) for span in sent])
        writing.write(api.store, [rows], at_ns + SECOND_NS)
    add_versions(api.store, versions)


def _trace(random_, passes, at_ns):
    trace_id, luck = f"{random_.getrandbits(128):032x}", random_.random()
    made = crashed(trace_id) if luck > (1 + passes) / 2 else agent(trace_id, "fine" if luck < passes else "bad")
    made.start_time_unix_nano, made.end_time_unix_nano = at_ns, at_ns + 10**7
    return made


def funnel(api):
    return api.get("/rules/quality", since=0)["funnel"]


def catch_up(api):
    wait_for(lambda: funnel(api)["waiting"] == 0, seconds=150)


def assert_trustworthy(api, periods=PERIODS):
    """Assert that the intervals cover the truth and the rates have no bias. Return how many verdicts were counted."""
    since = time.time() - (PERIODS + 3) * PERIOD_SECONDS
    points = api.get("/rules/quality/series", since=int(since), bucket_seconds=PERIOD_SECONDS)["items"]
    rates = [point["pass_rate"] for point in points]
    assert len(rates) >= periods
    # A true coverage of 95% falls under this in about one simulation in 200.
    assert statistics.mean(rate["low"] <= TRUTH <= rate["high"] for rate in rates) >= 0.88
    assert statistics.mean(rate["high"] - rate["low"] for rate in rates) < 0.4
    whole = api.get("/rules/quality", since=0)["pass_rate"]
    assert whole["value"] == pytest.approx(TRUTH, abs=0.025)
    return whole["n"]


def start_backfill(api, sample):
    started = api.post("/rules/quality/backfills", {"since": 0, "sample": sample})
    return f"/rules/quality/backfills/{started['backfill_id']}", started["remaining"]


@pytest.mark.timeout(400)
def test_rate_changes_crashes_and_backfills_that_run_are_cancelled_and_finish(tmp_path, api):
    config = write_config(tmp_path, rule("quality", sample=0.2, on_error=True))
    simulate_history(api, config, seed=1)
    with evaluating(api.store, config):
        catch_up(api)
    live = assert_trustworthy(api)
    counts = funnel(api)
    assert counts["pass"] / (counts["pass"] + counts["fail"]) < TRUTH - 0.04  # what a plain rate would say

    path, remaining = start_backfill(api, 1)
    assert assert_trustworthy(api) == live  # asked for
    with evaluating(api.store, config):
        wait_for(lambda: api.get(path)["remaining"] < 0.7 * remaining)
    assert api.get(path)["state"] == "running"
    running = assert_trustworthy(api)
    assert live < running < 2 * PERIODS * TRACES_IN_A_HALF

    assert api.http.delete(f"/api/v1{path}").json()["state"] == "cancelled"
    assert assert_trustworthy(api) == running

    path, _ = start_backfill(api, 0.5)
    with evaluating(api.store, config):
        wait_for(lambda: api.get(path)["state"] == "done", seconds=150)
    assert assert_trustworthy(api) > running


@pytest.mark.timeout(400)
def test_a_budget_that_runs_out_and_a_backfill_of_what_it_skipped(tmp_path, api):
    config = write_config(tmp_path, rule("quality", sample=0.2, on_error=True, daily_budget=3500))
    simulate_history(api, config, seed=2)
    with evaluating(api.store, config):
        catch_up(api)
    counts = funnel(api)
    assert counts["pass"] + counts["fail"] == 3500 and counts["skipped"] > 1000
    before = assert_trustworthy(api, periods=60)

    path, _ = start_backfill(api, 0.4)
    with evaluating(api.store, config):
        wait_for(lambda: api.get(path)["state"] == "done", seconds=150)
    assert assert_trustworthy(api) > before
