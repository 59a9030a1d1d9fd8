"""Importing and exporting a million spans: `python benchmarks/transfer.py [SPANS]`."""

from __future__ import annotations

import base64
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import history
import serving
import workload
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

_ID = re.compile(r'("(?:traceId|spanId|parentSpanId)": ")([^"]+)')


def write_file(path: Path, spans: int) -> None:
    """Write what the OpenTelemetry Collector's file exporter does: a request on each line, with ids in hex."""
    rng, week_ago = random.Random(0), time.time_ns() - 7 * 86_400 * 10**9
    lines = []
    for body in workload.bodies(2000)[0]:
        request = ExportTraceServiceRequest.FromString(history.reissue(body, rng, week_ago, 10**9)[0])
        text = json.dumps(MessageToDict(request, use_integers_for_enums=True))
        lines.append(_ID.sub(lambda found: found[1] + base64.b64decode(found[2]).hex(), text))
    with path.open("w") as file:
        for copy in range(spans // 20_000):
            file.writelines(re.sub(r'"traceId": "....', f'"traceId": "{copy:04x}', line) + "\n" for line in lines)


def timed(server: serving.Server, spans: int, *arguments: str) -> None:
    script, began = Path(sys.executable).with_name("spanloop"), time.perf_counter()
    endpoint = f"--endpoint=http://127.0.0.1:{server.port}"
    process = subprocess.Popen([script, *arguments, endpoint], cwd=server.directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    figures = spans / (time.perf_counter() - began), usage.ru_maxrss / 1024, server.peak_megabytes()
    print("| `{}` | {:,.0f} | {:,.0f} MiB | {:,.0f} MiB |".format(" ".join(arguments), *figures), flush=True)


def main(spans: int = 1_000_000) -> None:
    print("| command | spans a second | its memory | the collector's, so far |\n|---|---|---|---|")
    with serving.spanloop() as server:
        write_file(server.directory / "traces.jsonl", spans)
        timed(server, spans, "import", "traces.jsonl")
        assert server.get("/api/v1/stats")["spans"] == spans
        (server.directory / "traces.jsonl").unlink()
        timed(server, spans, "export", "traces", "-o", "traces.csv")
        timed(server, spans, "export", "spans", "-o", "spans.parquet")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
