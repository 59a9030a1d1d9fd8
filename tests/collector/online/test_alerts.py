"""Alerts, received by a real HTTP server."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.collector.online.rig import FAST, crashed, judge, rule, scores, send, write_config
from tests.harness import new_trace_id, serving, wait_for
from tests.scripted_model import ScriptedModel, refusal, verdict


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.tries += 1
            if server.tries > 1:
                server.taken.append(body)
            self.send_response(200 if server.tries > 1 else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.tries, server.taken = 0, []
        server.table = f'[alerts]\nwebhook_url = "http://127.0.0.1:{server.server_port}/"\n'
        server.of = lambda kind: [body for body in server.taken if body["incident"]["kind"] == kind]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_guardrail_and_a_stall_are_each_announced_once(tmp_path, start_collector, hook):
    stuck = rule("stuck", "evals:wild", where={"service": "stuck"}, timeout_seconds=600)
    api = start_collector(
        intervals=FAST,
        config=write_config(tmp_path, hook.table + "stalled_seconds = 1", rule("leak", guardrail=True), stuck),
    )
    (first,) = send(api, "bad <!channel> & <http://x|`y`>")

    (body,) = wait_for(lambda: hook.of("guardrail"))
    link = f"{api.url}/traces/{first}"
    assert f"<{link}|{first[:12]}> `it said bad &lt;!channel&gt; &amp; &lt;http://x|'y'&gt;`" in body["text"]
    assert body["incident"]["traces"] == [link]

    (looping,) = send(api, "loop", service="stuck")
    send(api, "bad again")
    scores(api, "leak", 2, outcome="fail")
    (stall,) = wait_for(lambda: [each for each in hook.of("stalled") if each["incident"]["rule"] == "stuck"])
    assert looping in stall["text"]
    assert hook.of("guardrail") == [body]
    (stored,) = [each for each in api.get("/alerts")["items"] if each["kind"] == "guardrail"]
    assert stored["incident_id"] == body["incident"]["incident_id"] and stored["delivered_ns"]


def incidents(api, kind):
    return [each for each in api.get("/alerts")["items"] if each["kind"] == kind]


def test_a_guardrails_incident_resolves_and_the_next_failure_opens_another(tmp_path, start_collector, hook):
    # Far shorter than the time between two looks, in which a failure must not come and go unseen.
    config = write_config(tmp_path, hook.table + "window_seconds = 0.001", rule("leak", guardrail=True))
    api = start_collector(intervals=FAST, config=config)
    failures = []

    def settled():
        found = incidents(api, "guardrail")
        return len(found) == len(failures) and all(each["resolved_ns"] and each["delivered_ns"] for each in found)

    for _ in range(2):
        failures += send(api, "bad")
        wait_for(settled)

    second, first = incidents(api, "guardrail")
    assert [first["example_ids"], second["example_ids"]] == [[id] for id in failures]
    assert first["opened_ns"] < first["resolved_ns"] < second["opened_ns"]
    announced = [body["incident"]["incident_id"] for body in hook.of("guardrail")]
    assert announced == [first["incident_id"], second["incident_id"]]


def test_a_crash_is_no_guardrails_failure(tmp_path, start_collector):
    api = start_collector(intervals=FAST, config=write_config(tmp_path, rule("leak", guardrail=True)))
    api.send(crashed(broken := new_trace_id()))
    assert [(score["outcome"], score["guardrail"]) for score in scores(api, "leak", 1)] == [("fail", False)]
    (leaked,) = send(api, "bad")
    assert [each["example_ids"] for each in wait_for(lambda: incidents(api, "guardrail"))] == [[leaked]]
    assert [">guardrail<" in api.http.get(f"/traces/{id}").text for id in (broken, leaked)] == [False, True]


def test_a_stall_resolves_once_the_rule_catches_up(tmp_path, start_collector):
    with ScriptedModel(refusal(401)) as model:
        tables = "[alerts]\nstalled_seconds = 1", judge(model), rule("polite", "polite")
        api = start_collector(intervals=FAST, config=write_config(tmp_path, *tables))
        (waiting,) = send(api, "fine")
        (stall,) = wait_for(lambda: incidents(api, "stalled"))
        assert (stall["example_ids"], stall["resolved_ns"]) == ([waiting], None)

        model.script(verdict(True))
        (resolved,) = wait_for(lambda: [each for each in incidents(api, "stalled") if each["resolved_ns"]])
        assert resolved["incident_id"] == stall["incident_id"]
        assert resolved["resolved_ns"] > scores(api, "polite")[0]["scored_ns"]


def test_an_open_incident_outlives_a_restart_and_resolves_when_its_rule_goes(tmp_path):
    write_config(tmp_path, rule("leak", guardrail=True))
    with serving(tmp_path) as api:
        send(api, "bad")
        (opened,) = wait_for(lambda: incidents(api, "guardrail"))
    write_config(tmp_path, rule("another"))
    with serving(tmp_path) as api:
        wait_for(lambda: incidents(api, "guardrail")[0]["resolved_ns"])
        assert [each | {"resolved_ns": None} for each in incidents(api, "guardrail")] == [opened]


def test_latency_and_cost_rise_against_the_earlier_traffic(tmp_path, start_collector, hook):
    tables = (
        hook.table + "window_seconds = 100\nmax_p95_ms = 500\nmax_cost_usd = 50",
        "[prices.m]\ninput = 1000.0\noutput = 0.0",
    )
    api = start_collector(intervals=FAST, config=write_config(tmp_path, *tables))

    def usage(tokens):
        return {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": tokens}

    send(api, *["fine"] * 200, ms=100, start_ns=time.time_ns() - 300 * 10**9, attributes=usage(10))
    slow = send(api, *["fine"] * 100, ms=1000, attributes=usage(1000))

    wait_for(lambda: len(hook.taken) == 4)
    topics = {(body["incident"]["kind"], body["incident"]["service"]) for body in hook.taken}
    assert topics == {(kind, service) for kind in ("latency", "cost") for service in ("test", "")}
    assert all(body["incident"]["traces"][0][-32:] in slow for body in hook.taken)


def test_a_drop_in_pass_rate(tmp_path, start_collector, hook):
    api = start_collector(
        intervals=FAST, config=write_config(tmp_path, hook.table + "window_seconds = 5", rule("quality"))
    )
    send(api, *["fine"] * 100)
    scores(api, "quality", 100)

    def worsening():
        send(api, *["bad"] * 10)
        time.sleep(0.5)
        return hook.of("pass_rate")

    (body,) = wait_for(worsening)
    assert "The pass rate of quality fell from" in body["text"] and "it said bad" in body["text"]
