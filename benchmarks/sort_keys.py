"""Three layouts of a day's spans, on the three reads that matter: `python benchmarks/sort_keys.py [SPANS]`."""

from __future__ import annotations

import random
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import workload
from history import reissue

from spanloop_collector.ingest.otlp import decode
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.opening import open_store
from spanloop_collector.store.engine.schema.spans import SPANS
from spanloop_collector.store.traces import spans
from spanloop_evals._traces.reading import read_facts

DAY_NS = 86_400 * 10**9

BY_TIME = replace(
    SPANS,
    name="by_time",
    columns=SPANS.columns + ", INDEX ids trace_id TYPE bloom_filter(0.0001) GRANULARITY 1"
    ", INDEX receipt received_ns TYPE minmax GRANULARITY 1",
    order_by="project, start_ns, trace_id, span_id",
)

ONE = "SELECT * FROM {table} PREWHERE project = 'default' AND trace_id = {{id:String}}"
NEWEST = "SELECT trace_id FROM {table} WHERE project = 'default' {roots} ORDER BY project DESC, {time} DESC LIMIT 50"
DUE = "SELECT DISTINCT trace_id FROM {table} WHERE received_ns > {{since:UInt64}} AND halfMD5(trace_id) % 10 = 0"
ROOTS = {"roots": "AND parent_id = ''", "time": "start_ns"}

LAYOUTS = {
    "(project, trace_id, span_id)": (["spans"], "spans", {"table": "spans", **ROOTS}),
    "(project, start, trace_id, span_id), bloom filter": (["by_time"], "by_time", {"table": "by_time", **ROOTS}),
    "the first, with arrivals by (project, start, trace_id)": (
        ["spans", "arrivals"],
        "spans",
        {"table": "arrivals", "roots": "", "time": "listed_ns"},
    ),
}


def load(store: Store, count: int, now: int) -> list[str]:
    pool, rng, trace_ids = workload.bodies(10_000, per_request=200)[0], random.Random(0), []
    traces = count // 10
    store.command(BY_TIME.create())
    store.command("CREATE MATERIALIZED VIEW copy TO by_time AS SELECT * FROM spans")
    while len(trace_ids) < traces:
        start, every = now - DAY_NS + len(trace_ids) * DAY_NS // traces, DAY_NS // traces
        body, ids = reissue(rng.choice(pool), rng, start, every)
        rows = spans.encode("default", [(span, read_facts(span)) for span in decode(body, json=False).spans])
        spans.write(store, [rows], received_ns=start + len(ids) * every)
        trace_ids += ids
    while store.query("SELECT 1 FROM system.merges"):
        time.sleep(1)
    return trace_ids


def measure(store: Store, sql: str, trace_ids: list[str], now: int) -> str:
    times = []
    for turn, trace_id in enumerate(random.Random(1).sample(trace_ids, 31)):
        began = time.perf_counter()
        found = store.query(
            f"{sql} SETTINGS use_query_condition_cache = 0", id=trace_id, since=now - 600 * 10**9 + turn
        )
        times.append(time.perf_counter() - began)
        assert found
    rows = sum(part["rows"] for part in store.query(f"EXPLAIN ESTIMATE {sql}", id=trace_id, since=now - 600 * 10**9))
    return f"{statistics.median(times) * 1000:.1f} ms, {rows:,} rows"


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        store, now = open_store(Path(directory)), time.time_ns()
        trace_ids = load(store, count, now)
        sizes = store.query("SELECT table, sum(bytes_on_disk) AS size FROM system.parts WHERE active GROUP BY table")
        print("| sort key | one trace by id | newest 50 | due work | bytes a span |\n|---|---|---|---|---|")
        for name, (tables, by_id, by_time) in LAYOUTS.items():
            queries = ONE.format(table=by_id), NEWEST.format(**by_time), DUE.format(**by_time)
            size = sum(row["size"] for row in sizes if row["table"] in tables) / count
            print(f"| {name} | {' | '.join(measure(store, sql, trace_ids, now) for sql in queries)} | {size:.0f} |")
        store.close()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
