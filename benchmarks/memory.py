"""Peak memory of the collector with its workers, and the disk: `python benchmarks/memory.py [SCENARIO...]`."""

from __future__ import annotations

import json
import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import long_traces
import serving
from long_traces import ROOT, request_of, root

CONFIG = """
[online]
quiet_seconds = 1
session_quiet_seconds = 5

[[rules]]
name = "done"
evaluator = "evals:done"
sample = 1.0
dataset = "failures"

[[rules]]
name = "session"
evaluator = "evals:reads_all"
level = "session"
sample = 1.0
"""
EVALS = """
def done(output, trace):
    return output == "Done."

def reads_all(session):
    return all(span.attributes for trace in session.traces for span in trace.spans)
"""


def timed(http: httpx.Client, path: str) -> str:
    began, size = time.perf_counter(), 0
    with http.stream("GET", path, headers={"accept-encoding": "identity"}) as reply:
        size = sum(map(len, reply.raise_for_status().iter_raw()))
    return f"{size / 1e3:,.0f} KB in {time.perf_counter() - began:.2f} s"


def wait_for_scores(server: serving.Server, count: int) -> None:
    while sum(rule["funnel"]["pass"] + rule["funnel"]["fail"] for rule in server.get("/api/v1/rules")["items"]) < count:
        assert not server.get("/api/v1/scores?outcome=error")["items"]
        time.sleep(1)


def stored_share(server: serving.Server, sent: int) -> str:
    server.wait_until_idle()
    stored = sum(path.stat().st_size for path in server.directory.rglob("*") if path.is_file())
    return f"{sent / 1e6:,.0f} MB sent, {stored / 1e6:.1f} MB on disk, 1/{sent / stored:.0f}"


def session(server: serving.Server, http: httpx.Client) -> str:
    """24 long traces in a session, each a case; the pages; 12 of them by API at once; the dataset's download"""
    ids, sent = [os.urandom(16) for _ in range(24)], 0
    for trace_id in ids:
        bodies = list(long_traces.bodies(trace_id, "long", "I give up."))
        serving.send(server.port, bodies, 1)
        sent += sum(map(len, bodies))
    wait_for_scores(server, 25)
    pages = [timed(http, path) for path in ("/traces", f"/traces/{ids[0].hex()}", "/sessions?id=long")]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda id: timed(http, f"/api/v1/traces/{id.hex()}"), ids[:12]))
    cases = timed(http, "/datasets/failures/download")
    return f"{stored_share(server, sent)}; list {pages[0]}, trace {pages[1]}, session {pages[2]}, cases {cases}"


def images(server: serving.Server, http: httpx.Client) -> str:
    """The list of 50 traces whose input is a 4 MB image, and of one with a 60 MB input"""
    for size in [2_000_000] * 50 + [30_000_000]:
        serving.send(server.port, [request_of([root(os.urandom(16), os.urandom(size).hex())])])
    wait_for_scores(server, 51)
    return f"page {timed(http, '/traces')}, API {timed(http, '/api/v1/traces')}"


def imports(server: serving.Server, http: httpx.Client) -> str:
    """Importing 200,000 small cases, and posting 90 MB of empty ones"""
    cases = [
        {"id": f"case-{n}", "input": {"question": "Where is my order? " * 7}, "expected": n} for n in range(200_000)
    ]
    began, path = time.perf_counter(), "/api/v1/datasets/large/cases"
    assert http.post(path, json={"cases": cases}).json()["added"] == len(cases)
    seconds = time.perf_counter() - began
    try:
        status = str(http.post(path, content=b'{"cases":[' + b"{}," * 30_000_000 + b"{}]}").status_code)
    except httpx.TransportError:
        status = "closed"
    return f"{len(json.dumps(cases)) / 1e6:.0f} MB in {seconds:.0f} s; the empty ones get {status}"


def resource(server: serving.Server, http: httpx.Client) -> str:
    """2,000 tiny traces under a resource of 1 MB"""
    serving.send(
        server.port, [request_of([root(os.urandom(16), "Hi") for _ in range(2000)], big=os.urandom(500_000).hex())]
    )
    wait_for_scores(server, 2000)
    return f"list {timed(http, '/traces')}"


def wide(server: serving.Server, http: httpx.Client) -> str:
    """Opening a trace of 10,000 spans, and one of 100,000"""
    results, rng = [], random.Random(0)
    for count in (10_000, 100_000):
        trace_id = os.urandom(16)
        tool = {"gen_ai.operation.name": "execute_tool", "spanloop.origin": "experiment"}
        spans = [
            {"trace_id": trace_id, "span_id": rng.randbytes(8), "parent_span_id": ROOT, "name": "tool"}
            | {"attributes": tool | {"gen_ai.tool.call.result": rng.randbytes(500).hex()}}
            for _ in range(count - 1)
        ] + [root(trace_id, "Hi")]
        serving.send(server.port, [request_of(spans[at : at + 500]) for at in range(0, count, 500)])
        results.append(f"page {timed(http, f'/traces/{trace_id.hex()}')}")
        results.append(f"API {timed(http, f'/api/v1/traces/{trace_id.hex()}')}")
    return ", ".join(results)


SCENARIOS: list[Callable[[serving.Server, httpx.Client], str]] = [session, images, imports, resource, wide]


def measure(scenario: Callable[[serving.Server, httpx.Client], str], config: Path) -> None:
    most, done = 0.0, threading.Event()

    def watch() -> None:
        nonlocal most
        while not done.wait(0.1):
            most = max(most, server.megabytes_with_workers())

    with (
        serving.spanloop("--config", str(config)) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{server.port}", timeout=600) as http,
    ):
        threading.Thread(target=watch, daemon=True).start()
        remark = scenario(server, http)
        done.set()
        print(f"| {scenario.__doc__} | {max(most, server.peak_megabytes()):,.0f} MiB | {remark} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "spanloop.toml").write_text(CONFIG)
        Path(directory, "evals.py").write_text(EVALS)
        for each in SCENARIOS:
            if each.__name__ in sys.argv[1:] or not sys.argv[1:]:
                measure(each, Path(directory, "spanloop.toml"))
