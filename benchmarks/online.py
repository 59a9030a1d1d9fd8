"""What rules cost ingest, and how soon scores appear: `python benchmarks/online.py`."""

from __future__ import annotations

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import history
import serving
import workload

import spanloop

CONFIG = """
[online]
quiet_seconds = 1

[[rules]]
name = "answered"
evaluator = "evals:answered"
sample = 0.1

[[rules]]
name = "tool"
evaluator = "evals:has_status"
level = "span"
sample = 0.1
where = { kind = "tool" }
"""
EVALS = """
def answered(output, trace):
    return bool(output) and trace.error is None

def has_status(output):
    return "status" in str(output)
"""
TRACES_PER_REQUEST = 50
SPANS_PER_REQUEST = 10 * TRACES_PER_REQUEST


def requests(count: int, rng: random.Random) -> list[bytes]:
    patterns, _ = workload.bodies(20 * TRACES_PER_REQUEST)
    return [history.reissue(patterns[place % 20], rng, time.time_ns(), 1000)[0] for place in range(count)]


def wait_for_scores(server: serving.Server) -> None:
    time.sleep(3)
    while any(rule["funnel"]["waiting"] for rule in server.get("/api/v1/rules")["items"]):
        time.sleep(1)


def ingest_rate(warm_up: list[bytes], bodies: list[bytes], *flags: str) -> float:
    with serving.spanloop(*flags) as server:
        serving.send(server.port, warm_up)
        wait_for_scores(server)
        began = time.perf_counter()
        serving.send(server.port, bodies)
        return len(bodies) * SPANS_PER_REQUEST / (time.perf_counter() - began)


def delays(
    warm_up: list[bytes], bodies: list[bytes], spans_per_second: float, config: Path
) -> tuple[list[float], float]:
    """Seconds from settling to the score, at an even load; and the load that was reached."""
    with serving.spanloop("--config", str(config)) as server:
        serving.send(server.port, warm_up)
        wait_for_scores(server)
        began, began_ns = time.perf_counter(), time.time_ns()
        for first in range(0, len(bodies), 4):
            time.sleep(max(0, began + first * SPANS_PER_REQUEST / spans_per_second - time.perf_counter()))
            serving.send(server.port, bodies[first : first + 4])
        reached = len(bodies) * SPANS_PER_REQUEST / (time.perf_counter() - began)
        wait_for_scores(server)
        scores: list[Any] = []
        cursor = ""
        while cursor is not None:
            page = server.get(f"/api/v1/scores?limit=1000&cursor={cursor}")
            scores, cursor = scores + page["items"], page["next_cursor"]
    return [(s["scored_ns"] - s["settled_ns"]) / 1e9 for s in scores if s["received_ns"] >= began_ns], reached


def complete_delays(config: Path) -> list[float]:
    """Seconds from the end of a trace that the SDK knows to be complete to its score, with the default waits."""
    config.write_text('[[rules]]\nname = "answered"\nevaluator = "evals:answered"\nsample = 1\n')
    with serving.spanloop("--config", str(config)) as server:
        spanloop.init("bench", endpoint=f"http://127.0.0.1:{server.port}")
        answer, seconds = spanloop.agent(str.upper, name="answer"), []
        for number in range(1, 22):
            answer("Hello")
            ended = time.perf_counter()
            while len(server.get("/api/v1/scores")["items"]) < number:
                time.sleep(0.1)
            seconds.append(time.perf_counter() - ended)
            time.sleep(random.random())
        spanloop.shutdown()
    return seconds[1:]  # the first waits for the evaluator's process to start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=300_000, help="in each ingest run")
    parser.add_argument("--runs", type=int, default=3)
    options, rng = parser.parse_args(), random.Random(1)
    warm_up, bodies = requests(10, rng), requests(options.spans // SPANS_PER_REQUEST, rng)
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "spanloop.toml")
        config.write_text(CONFIG)
        Path(directory, "evals.py").write_text(EVALS)

        pairs = [
            (ingest_rate(warm_up, bodies), ingest_rate(warm_up, bodies, "--config", str(config)))
            for _ in range(options.runs)
        ]
        peak, ruled = (statistics.median(rates) for rates in zip(*pairs, strict=True))
        print(f"ingest: {peak:,.0f} spans/s alone, {ruled:,.0f} with two 10% rules: {ruled / peak:.0%} (target 80%)")

        seconds, reached = delays(warm_up, bodies, peak / 2, config)
        marks, soon = statistics.quantiles(seconds, n=20), sum(each <= 2 for each in seconds) / len(seconds)
        print(
            f"at {reached:,.0f} spans/s: {soon:.1%} of {len(seconds):,} scores within 2 s of settling (target 95%);"
            f" median {marks[9]:.2f} s, p95 {marks[18]:.2f} s"
        )
        seconds = complete_delays(config)
        print(
            f"a complete trace: scored {statistics.median(seconds):.2f} s after its end, at most {max(seconds):.2f} s"
        )


if __name__ == "__main__":
    main()
