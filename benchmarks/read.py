"""CPU time to read spans, beside the time to decode them: python benchmarks/read.py"""

import time

from workload import bodies

from spanloop_collector.ingest.otlp import decode
from spanloop_evals._traces.reading import read_facts, read_trace


def least_seconds(work):
    times = []
    for _ in range(50):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main():
    (body,), trace_ids = bodies(50)
    spans = decode(body, False).spans
    traces = [[span for span in spans if span.trace_id == trace_id] for trace_id in trace_ids]
    seconds = {
        "decode OTLP": least_seconds(lambda: decode(body, False)),
        "facts and cost, at ingest": least_seconds(lambda: [read_facts(span) for span in spans]),
        "whole traces, when opened": least_seconds(lambda: [read_trace(trace) for trace in traces]),
    }
    for name, taken in seconds.items():
        print(f"{name:28}{taken / len(spans) * 1e6:6.1f} µs a span{taken / seconds['decode OTLP']:7.2f} × decoding")


if __name__ == "__main__":
    main()
