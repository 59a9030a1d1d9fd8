"""What issues cost: `python benchmarks/issues.py [ingest] [failures]`."""

from __future__ import annotations

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import serving
import workload
from long_traces import request_of, root

TRACES, ROUNDS = 20_000, 3
FAILURES, PER_REQUEST = 1_000_000, 2000


def ingest() -> None:
    """Bulk ingest with the default detectors and with none, in turns."""
    bodies, rates = workload.bodies(TRACES)[0], {"0": [], "0.1": []}
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "spanloop.toml")
        for sample in [*rates] * ROUNDS:
            # So short a wait has the detectors at work for nearly all of the run.
            config.write_text(f"[online]\nquiet_seconds = 1\n[issues]\nsample = {sample}\n")
            with serving.spanloop("--config", str(config)) as server:
                began = time.perf_counter()
                serving.send(server.port, bodies)
                rates[sample].append(TRACES * workload.SPANS_PER_TRACE / (time.perf_counter() - began))
    without, detecting = map(statistics.median, rates.values())
    print(f"ingest: {detecting:,.0f} spans/s with the detectors, {without:,.0f} without: {detecting / without:.2f}")


def message(rng: random.Random) -> str:
    """One of 40 kinds with ids and amounts in it, or, one time in fifty, words that never come again."""
    kind = random.Random(rng.randrange(40)) if rng.random() >= 0.02 else rng
    words = " ".join("".join(kind.choices("abcdefghijklmnop", k=6)) for _ in range(6))
    return f"ValueError: {words} A-{rng.randrange(10**6)}: ${rng.random() * 500:.2f}"


def failures() -> None:
    """A million crashed traces, until every one is in an issue."""
    rng, began, most = random.Random(0), time.perf_counter(), 0.0
    with serving.spanloop() as server:
        for _ in range(FAILURES // PER_REQUEST // 4):
            crashes = [
                root(os.urandom(16), "Hi") | {"status": {"code": 2, "message": message(rng)}}
                for _ in range(4 * PER_REQUEST)
            ]
            serving.send(server.port, [request_of(crashes[first::4]) for first in range(4)])
        sent = time.perf_counter() - began
        while True:
            asked = time.perf_counter()
            found = server.get("/api/v1/issues?limit=1000")["items"]
            listed, most = time.perf_counter() - asked, max(most, server.megabytes_with_workers())
            if sum(each["traces"] for each in found) >= FAILURES:
                break
            time.sleep(10)
        print(
            f"failures: sent in {sent:.0f} s, in {len(found)} issues after {time.perf_counter() - began:.0f} s, "
            f"at most {max(most, server.peak_megabytes()):,.0f} MiB; listing them takes {listed:.1f} s"
        )


if __name__ == "__main__":
    for each in (ingest, failures):
        if each.__name__ in sys.argv[1:] or not sys.argv[1:]:
            each()
