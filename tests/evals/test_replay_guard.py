"""Replay fails closed: for tools that it cannot intercept, and in other processes."""

import multiprocessing
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from opentelemetry import trace

import spanloop
from spanloop_evals import Case, Replay, run_experiment
from spanloop_evals._cases import case_from_trace
from spanloop_evals._traces import read_trace
from tests.evals.recorded import raw

SHOP = """
import spanloop

@spanloop.tool
def refund(path):
    with open(path, "a") as file:
        file.write("refunded")
"""


def passes(output):
    return True


def recorded_by(library, tool):
    agent = raw("agent", None, {"gen_ai.operation.name": "invoke_agent", "input.value": "Refund me."})
    called = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.tool.call.arguments": {}}
    return case_from_trace(read_trace([agent, raw("tool", "agent", called, scope=library)]))


def test_a_case_whose_tool_cannot_be_intercepted_is_refused_before_any_trial():
    ran, case = [], recorded_by("openinference.instrumentation.crewai", "wire_money")
    with pytest.raises(
        ValueError, match=r"'wire_money', which \S+crewai recorded.*@spanloop.tool.*--unguarded wire_money"
    ):
        run_experiment([case], ran.append, passes, replay=True)
    assert not ran
    assert run_experiment([case], str, passes, replay=Replay(unguarded=["wire_money"])).passed

    wire_money = spanloop.tool(lambda: ran.append("wired"), name="wire_money")
    assert run_experiment([case], lambda question: wire_money() or "Done.", passes, replay=True).passed and not ran


def test_a_tool_span_that_replay_did_not_answer_stops_the_run():
    ran = []

    def answer(question):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund_order"}
        with trace.get_tracer("another.framework").start_as_current_span("refund_order", attributes=attributes):
            ran.append(question)
        return "Done."

    cases = [Case(input=str(number)) for number in range(5)]
    with pytest.raises(ValueError, match=r"stopped.*'refund_order' ran without replay being asked"):
        run_experiment(cases, answer, passes, replay=True, concurrency=1)
    assert ran == ["0"]
    assert run_experiment(cases, answer, passes, replay=Replay(unguarded=["refund_order"])).passed


@pytest.fixture
def shop(tmp_path, monkeypatch):
    (tmp_path / "refunding_shop.py").write_text(SHOP)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("refunding_shop")
    del sys.modules["refunding_shop"]


def test_a_program_with_a_clean_environment_cannot_write_and_is_named(shop, tmp_path):
    def answer(question):
        command = [sys.executable, "-c", "import refunding_shop; refunding_shop.refund('ledger')"]
        return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True).stderr

    report = run_experiment([Case(input="")], answer, lambda output: "ReplayError" in output, replay=True)
    assert report.passed and not (tmp_path / "ledger").exists()
    assert f"the trials ran: {sys.executable.rpartition('/')[2]}." in str(report)
    run_experiment([Case(input="")], answer, passes, replay=Replay(unguarded=["refund"]))
    assert (tmp_path / "ledger").read_text() == "refunded"


@pytest.mark.parametrize("kind", ["executor", "pool"])
def test_a_pool_that_started_before_the_run_cannot_write_and_is_live_afterwards(shop, tmp_path, kind):
    spawning, ledger = multiprocessing.get_context("spawn"), tmp_path / "ledger"
    with ProcessPoolExecutor(1, spawning) if kind == "executor" else spawning.Pool(1) as pool:

        def refund(question):
            return list(pool.map(shop.refund, [str(ledger)]))

        assert list(pool.map(abs, [-1])) == [1]
        report = run_experiment([Case(input="")], refund, passes, replay=True)
        assert report.outcomes["unreplayable"] == 1 and not ledger.exists()
        assert any("started before the run" in note for note in report.notes)
        assert run_experiment([Case(input="")], lambda _: list(pool.map(abs, [-2])), passes, replay=True).passed
        refund("")
    assert ledger.read_text() == "refunded"


def test_hosts_that_are_contacted_outside_tools_are_listed():
    with socket.create_server(("127.0.0.1", 0)) as database, socket.create_server(("127.0.0.1", 0)) as catalogue:
        search = spanloop.tool(lambda: socket.create_connection(catalogue.getsockname()).close(), read_only=True)

        def answer(question):
            socket.create_connection(database.getsockname()).close()
            return search() or "Done."

        report = run_experiment([Case(input="")], answer, passes, replay=Replay(live_reads=True))
        assert f"the trials contacted: 127.0.0.1:{database.getsockname()[1]}." in str(report)
