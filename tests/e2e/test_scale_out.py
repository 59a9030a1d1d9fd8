"""Collectors and workers as processes of their own, on one database, under faults."""

import itertools
import re
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.clickhouse import Node
from tests.collector.online.rig import agent, cases, draw, rule, scores, tool, write_config
from tests.harness import PROTOBUF, cli, new_trace_id, request, serving, start, wait_for
from tests.stores import migrated

PATIENCE_SECONDS = 240
BUDGET = 9


class Sender(threading.Thread):
    """An exporter behind a load balancer: it tries each trace on the collectors in turn, until one says 200."""

    def __init__(self, urls):
        super().__init__(daemon=True)
        self.urls, self.acknowledged, self.statuses = urls, {}, set()
        self.stopping = threading.Event()

    def run(self):
        turns = itertools.cycle(self.urls)
        while not self.stopping.wait(0.2):
            id, output = new_trace_id(), "bad" if len(self.acknowledged) % 2 else "fine"
            body = request([agent(id, output), tool(id, 2)])
            while not self._stored(next(turns), body):
                if self.stopping.wait(0.1):
                    return
            self.acknowledged[id] = output

    def _stored(self, url, body):
        try:
            status = httpx.post(f"{url}/v1/traces", content=body, headers=PROTOBUF, timeout=60).status_code
        except httpx.TransportError:
            return False
        self.statuses.add(status)
        return status == 200

    def send_more(self, count=12):
        goal = len(self.acknowledged) + count
        wait_for(lambda: len(self.acknowledged) >= goal, PATIENCE_SECONDS)


class WorkerProcess:
    def __init__(self, stack, directory, url, shard):
        self.log = directory / f"worker-{shard.replace('/', '-of-')}.log"
        command = ["worker", "--clickhouse", url, "--shard", shard, "--port", 0]
        self.process = stack.enter_context(start(*command, cwd=directory, log=self.log))

    def get(self, path):
        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"listening on (\S+)", self.log.read_text())

        return httpx.get(wait_for(listening, PATIENCE_SECONDS)[1] + path, timeout=60)

    def has_scored(self):
        return 'spanloop_scores_total{outcome="pass",project="default",rule="half"}' in self.get("/metrics").text


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_span_is_lost_and_each_sampled_trace_has_one_score(tmp_path):
    half = rule("half", sample=0.5, dataset="failures", guardrail=True)
    write_config(tmp_path, half, rule("frugal", daily_budget=BUDGET))
    with ExitStack() as stack:
        database = stack.enter_context(Node(tmp_path / "database"))
        url = migrated(database.url("spanloop"))
        first, second = (WorkerProcess(stack, tmp_path, url, f"{index}/2") for index in range(2))
        doomed, api = (stack.enter_context(serving(tmp_path, "--clickhouse", url)) for _ in range(2))
        assert "a collector evaluates nothing" in api.log.read_text()
        sender = Sender([doomed.url, api.url])
        stack.callback(sender.stopping.set)
        sender.start()
        wait_for(lambda: first.has_scored() and second.has_scored(), PATIENCE_SECONDS)

        doomed.process.kill()
        second.process.kill()
        sender.send_more()

        database.kill()
        wait_for(lambda: 503 in sender.statuses)
        assert (first.get("/healthz").status_code, first.get("/readyz").status_code) == (200, 503)
        database.start()
        sender.send_more()
        assert first.get("/readyz").status_code == 200

        # From two shards to three, with a worker of each kind running for a while, as in a rolling update.
        workers = [WorkerProcess(stack, tmp_path, url, f"{index}/3") for index in range(3)]
        wait_for(workers[0].has_scored, PATIENCE_SECONDS)
        first.process.send_signal(signal.SIGTERM)
        assert first.process.wait(60) == 0
        sender.send_more()
        sender.stopping.set()
        sender.join()

        sent = sender.acknowledged
        stored = {item["trace_id"]: item["span_count"] for item in api.get("/traces", limit=1000)["items"]}
        assert sender.statuses == {200, 503}
        assert {id: stored.get(id) for id in sent} == dict.fromkeys(sent, 2)

        sampled = sorted(id for id in stored if draw(id) < 0.5)
        wait_for(lambda: len(scores(api, "half")) >= len(sampled), PATIENCE_SECONDS)
        assert sorted(score["trace_id"] for score in scores(api, "half")) == sampled
        failed = sorted(score["trace_id"] for score in scores(api, "half") if score["outcome"] == "fail")
        assert [id for id in failed if id in sent] == [id for id in sampled if sent.get(id) == "bad"]
        assert sorted(case["source"]["trace_id"] for case in cases(api, "failures")) == failed
        assert sum(score["outcome"] != "skipped" for score in scores(api, "frugal")) <= BUDGET
        incidents = wait_for(lambda: [each for each in api.get("/alerts")["items"] if each["kind"] == "guardrail"])
        assert [each["rule"] for each in incidents] == ["half"]

        exported = api.http.get("/metrics").text + workers[0].get("/metrics").text
        alerts = (Path(__file__).parents[2] / "deploy" / "prometheus-alerts.yaml").read_text()
        assert set(re.findall(r"spanloop_\w+", alerts)) <= set(re.findall(r"# TYPE (\w+)", exported))


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--shard", "2/2"], "--shard takes I/N"), (["--shard", "0/2"], "a worker needs rules")]
)
def test_a_worker_says_what_it_lacks(tmp_path, flags, cause):
    done = cli("worker", "--clickhouse", "http://127.0.0.1:1", *flags, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
