"""Ingest beside its limit and its peers: `python benchmarks/ingest.py [--mlflow VENV] [--phoenix VENV]`."""

from __future__ import annotations

import argparse
import os
import sqlite3
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import serving
import workload
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanloop_collector.store.engine.schema.table import DURABLE

# The peers would otherwise call their vendors.
QUIET = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
}
PEERS = {
    "mlflow": ("server --host 127.0.0.1 --port {port} --workers 2 --backend-store-uri sqlite:///mlflow.db", "/health"),
    "phoenix": ("serve", "/healthz"),
}


def limit(bodies: list[bytes], spans: int) -> float:
    """One thread that parses and makes synced inserts of 2,000 spans. No HTTP, no dialects, no index."""
    import clickhouse_connect
    import orjson

    with tempfile.TemporaryDirectory() as path, clickhouse_connect.get_client(interface="chdb", path=path) as client:
        columns = "trace FixedString(16), span FixedString(8), name String, start Int64, rest String CODEC(ZSTD(1))"
        client.command(
            f"CREATE TABLE bare ({columns}) ENGINE ReplacingMergeTree ORDER BY (trace, span) SETTINGS {DURABLE}"
        )
        insert, began = client.create_insert_context("bare"), time.perf_counter()
        for first in range(0, len(bodies), 4):
            rows = []
            for request in map(ExportTraceServiceRequest.FromString, bodies[first : first + 4]):
                for span in request.resource_spans[0].scope_spans[0].spans:
                    rest = orjson.dumps({a.key: a.value.string_value or a.value.int_value for a in span.attributes})
                    rows.append((span.trace_id, span.span_id, span.name, span.start_time_unix_nano, rest))
            insert.data = rows
            client.insert(context=insert)
        return spans / (time.perf_counter() - began)


def ours(bodies: list[bytes], spans: int, connections: int) -> tuple[float, str]:
    with serving.spanloop() as server:
        rate = serving.spans_per_second(
            lambda: serving.send(server.port, bodies, connections), spans, lambda: server.get("/api/v1/stats")["spans"]
        )
        return rate, f"ready in {server.ready_seconds:.1f} s, at most {server.peak_megabytes():.0f} MB"


def peer(name: str, venv: Path) -> tuple[float, str]:
    arguments, health = PEERS[name]
    env = QUIET | {"PATH": f"{venv}/bin:{os.environ['PATH']}", "PHOENIX_HOST": "127.0.0.1", "PHOENIX_PORT": "{port}"}
    env |= {"PHOENIX_GRPC_PORT": str(serving.free_port()), "PHOENIX_WORKING_DIR": "{directory}"}
    bodies = workload.bodies(500)[0]
    with serving.running([f"{venv}/bin/{name}", *arguments.split()], health, env) as server:

        def stored() -> int:
            with closing(sqlite3.connect(server.directory / f"{name}.db", timeout=60)) as database:
                return int(database.execute("SELECT count(*) FROM spans").fetchone()[0])

        header = "x-mlflow-experiment-id: 0\r\n"
        rate = serving.spans_per_second(lambda: serving.send(server.port, bodies, header=header), 5000, stored)
        return rate, f"ready in {server.ready_seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=10_000)
    for name in PEERS:
        parser.add_argument(f"--{name}", type=Path, metavar="VENV")
    options = parser.parse_args()
    bodies, spans = workload.bodies(options.traces)[0], options.traces * 10
    with ProcessPoolExecutor(1) as apart:
        most = apart.submit(limit, bodies, spans).result()

    def report(name: str, rate: float, remark: str = "") -> None:
        print(f"{name:<42}{rate:>8,.0f} spans/s  {rate / most:6.3f} of the limit  {remark}", flush=True)

    report("the limit", most)
    report("spanloop, 4 connections, 500 a request", *ours(bodies, spans, 4))
    report("spanloop, 200 connections, 10 a request", *ours(workload.bodies(options.traces, 1)[0], spans, 200))
    for name in PEERS:
        if venv := getattr(options, name):
            report(name, *peer(name, venv.absolute()))


if __name__ == "__main__":
    main()
