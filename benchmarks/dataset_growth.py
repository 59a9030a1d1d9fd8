"""What adding one case, and reading one page, cost as a dataset grows: python benchmarks/dataset_growth.py"""

import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

from spanloop_collector.services.datasets.from_rules import RuleContribution, record_contributions
from spanloop_collector.services.datasets.reading import iter_cases
from spanloop_collector.services.datasets.versions import get_version
from spanloop_collector.store.opening import open_store
from spanloop_evals._cases.from_trace import case_from_trace
from spanloop_evals._traces.model import Trace

SIZES = (100, 5_000, 50_000)
REPEATS = 15


def failure(number):
    trace = Trace(
        trace_id=f"{number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}", input=f"Order {number}? " * 60
    )
    return RuleContribution(
        "status", trace.trace_id, 1, [case_from_trace(trace, [{"evaluator": "status", "reason": "wrong"}])]
    )


def median_ms(action):
    times = []
    for repeat in range(REPEATS):
        started = time.perf_counter()
        action(repeat)
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


def measure(store, size):
    name = f"size-{size}"
    for first in range(0, size, 5000):
        record_contributions(store, "default", name, map(failure, range(first, min(size, first + 5000))))
    add = median_ms(lambda repeat: record_contributions(store, "default", name, [failure(size + repeat)]))
    version = get_version(store, "default", name)
    return add, median_ms(lambda _: list(islice(iter_cases(store, "default", version, step=50), 50)))


def main():
    with tempfile.TemporaryDirectory() as directory:
        store = open_store(data=Path(directory))
        figures = {size: measure(store, size) for size in SIZES}
        store.close()
    least_add, least_page = figures[SIZES[0]]
    for size, (add, page) in figures.items():
        adding = f"add one {add:.0f} ms ({add / least_add:.1f}x)"
        print(f"{size:>6,} cases: {adding}, page of 50 {page:.0f} ms ({page / least_page:.1f}x)")


if __name__ == "__main__":
    main()
