"""The CPU that light traffic takes, beside an earlier release: `python benchmarks/trickle.py [--earlier CHECKOUT]`."""

from __future__ import annotations

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import history
import serving
import workload

WARM_SECONDS, SECONDS = 20, 30
RULE = '[[rules]]\nname = "rule-{}"\nevaluator = "evals:answered"\nsample = {}\n'


def measure(release: Path | None, senders: int, every_seconds: float, rules: int, sample: float) -> tuple[float, float]:
    """Return the share of a core, and the megabytes, of the collector with its workers."""
    (pattern,), _ = workload.bodies(1)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "evals.py").write_text("def answered(output):\n    return bool(output)\n")
        (config := Path(directory, "spanloop.toml")).write_text("".join(RULE.format(n, sample) for n in range(rules)))
        with serving.spanloop("--config", str(config), release=release) as server, ThreadPoolExecutor(senders) as pool:
            began = time.perf_counter()

            def send(seed: int) -> None:
                rng = random.Random(seed)
                due = began + rng.random() * every_seconds
                while (due := due + every_seconds) < began + WARM_SECONDS + SECONDS:
                    time.sleep(max(due - time.perf_counter(), 0))
                    serving.send(server.port, [history.reissue(pattern, rng, time.time_ns(), 1)[0]], 1)

            sending = [pool.submit(send, seed) for seed in range(senders)]
            time.sleep(WARM_SECONDS)
            before = server.cpu_seconds()
            for each in sending:
                each.result()
            share = (server.cpu_seconds() - before) / (time.perf_counter() - began - WARM_SECONDS)
            assert all(rule["funnel"]["pass"] for rule in server.get("/api/v1/rules")["items"])
            return share, server.megabytes_with_workers()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT")
    earlier = parser.parse_args().earlier
    for name, load in {
        "10 senders, a trace each every 0.5 s, 2 rules at 10%": (10, 0.5, 2, 0.1),
        "a trace every 2 s, 1 rule at 100%": (1, 2, 1, 1.0),
        "a trace every 2 s, 20 rules at 100%": (1, 2, 20, 1.0),
    }.items():
        figures = [measure(release, *load) for release in ([earlier, None] if earlier else [None])]
        cells = " | ".join(f"{share:.0%} of a core, {megabytes:,.0f} MiB" for share, megabytes in figures)
        print(f"| {name} | {cells} | {figures[-1][0] / figures[0][0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
