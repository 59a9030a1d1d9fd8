"""Reads as a store grows, beside an earlier release: `python benchmarks/growth.py [--earlier CHECKOUT] [SPANS...]`.

The collectors take turns, so that a machine whose speed drifts slows both alike.
"""

from __future__ import annotations

import argparse
import random
import statistics
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import serving
import workload
from history import reissue
from long_traces import request_of, root

ROUND_SPANS = 100_000
EVERY_NS = 10**8  # ten traces a second, so that five million spans cover 14 hours
RARE = {"a rare word": "quetzalcoatl", "a rare Chinese word": "退款申请"}


class Growing:
    def __init__(self, server: serving.Server, pool: list[bytes], final_spans: int) -> None:
        self.server, self._pool, self._rng = server, pool, random.Random(0)
        self._start_ns = time.time_ns() - final_spans // 10 * EVERY_NS
        self.trace_ids: list[str] = []
        oldest = request_of([root(bytes(15) + b"\1", " ".join(RARE.values()))])
        serving.send(server.port, [reissue(oldest, self._rng, self._start_ns, 0)[0]])

    def add_round(self) -> float:
        """Return spans a second, until they can all be queried."""
        bodies = []
        for body in self._pool:
            again, ids = reissue(body, self._rng, self._start_ns + len(self.trace_ids) * EVERY_NS, EVERY_NS)
            bodies.append(again)
            self.trace_ids += ids
        began = time.perf_counter()
        serving.send(self.server.port, bodies)
        self.server.get(f"/api/v1/traces?limit=1&until={self._start_ns // 10**9 + 1}")
        return ROUND_SPANS / (time.perf_counter() - began)

    def milliseconds(self, path: str) -> float:
        began = time.perf_counter()
        with urllib.request.urlopen(f"http://127.0.0.1:{self.server.port}{path}", timeout=300) as reply:
            reply.read()
        return (time.perf_counter() - began) * 1000


def report(name: str, figures: list[float]) -> None:
    ratio = f" {figures[0] / figures[1]:.1f} |" if len(figures) > 1 else ""
    print(f"| {name} | {' | '.join(f'{figure:,.0f}' for figure in figures)} |{ratio}", flush=True)


def compare_reads(stores: list[Growing]) -> None:
    common = max(stores[0].server.get(f"/api/v1/traces/{stores[0].trace_ids[0]}")["input"].split(), key=len)
    # Each turn asks something else where it can, since the engine remembers which rows a condition has ruled out.
    reads: dict[str, tuple[int, Callable[[int], str]]] = {
        "open a trace": (21, lambda _: f"/api/v1/traces/{random.choice(stores[0].trace_ids)}"),
        "the newest 50, by API": (15, lambda _: "/api/v1/traces"),
        "the page of traces": (15, lambda _: "/traces"),
        "one user's traces": (5, lambda turn: f"/api/v1/traces?user_id=u{turn}"),
        "the Overview": (3, lambda _: "/"),
        "search for a common word": (3, lambda _: f"/api/v1/traces?q={common}"),
    }
    for name, word in RARE.items():
        parts = [quote(part) for part in (word, word[1:], word[:-1])]
        reads[f"search for {name}"] = 3, [f"/api/v1/traces?q={part}" for part in parts].__getitem__
        assert all(len(store.server.get(f"/api/v1/traces?q={quote(word[1:-1])}")["items"]) == 1 for store in stores)
    for name, (turns, path) in reads.items():
        times = [[store.milliseconds(path(turn)) for store in stores] for turn in range(turns)]
        report(f"{name}, ms", list(map(statistics.median, zip(*times, strict=True))))
    by_tool = (stores[-1].milliseconds("/api/v1/stats/spans?group_by=tool") for _ in range(3))
    report("figures by tool, ms", [statistics.median(by_tool)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spans", type=int, nargs="*", default=[500_000, 5_000_000], help="multiples of 100,000")
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    pool = workload.bodies(ROUND_SPANS // 10)[0]
    with ExitStack() as stack:
        releases = [options.earlier, None] if options.earlier else [None]
        servers = [stack.enter_context(serving.spanloop(release=release)) for release in releases]
        stores = [Growing(server, pool, max(options.spans)) for server in servers]
        for spans in options.spans:
            print(f"At {spans:,} spans")
            rates = []
            for store in stores:
                rounds = (spans - 10 * len(store.trace_ids)) // ROUND_SPANS
                rates.append(statistics.median([store.add_round() for _ in range(rounds)]))
                store.server.wait_until_idle()
                assert store.server.get("/api/v1/stats")["spans"] == spans + 1
            report("ingest, spans/s", rates)
            compare_reads(stores)
            report("most memory, MiB", [server.peak_megabytes() for server in servers])
        sizes = [
            sum(path.stat().st_size for path in server.directory.rglob("*.*") if path.is_file()) for server in servers
        ]
        report("bytes a span on disk", [size / spans for size in sizes])


if __name__ == "__main__":
    main()
