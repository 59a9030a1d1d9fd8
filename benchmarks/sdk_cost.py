"""What tracing a call costs: spanloop beside hand-written OpenTelemetry and other SDKs.

    python benchmarks/sdk_cost.py [--peer NAME=PYTHON ...] [--rounds 5] [--memory-calls 1000000]

Each SDK runs with its default settings in a process of its own, and exports to a loopback endpoint that counts the
spans. Rounds are interleaved, so that a busy machine slows all alike; the table shows medians, and the range of the
ratios. A peer needs an environment of its own, because their requirements conflict:

    langfuse: langfuse    logfire: logfire    phoenix: arize-phoenix-otel    traceloop: traceloop-sdk httpx
"""

import argparse
import asyncio
import gzip
import json
import os
import platform
import socket
import subprocess
import sys
import threading
import time
import timeit
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from statistics import median

BURSTS, CALLS = 24, 250  # a flush follows each burst, so that no SDK's queue overflows
CONVERSATIONS, CALLS_IN_EACH = 8, 40
NO_TELEMETRY = {
    "LANGSMITH_TRACING": "false",
    "DO_NOT_TRACK": "1",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "TRACELOOP_TELEMETRY": "false",
    "TRACELOOP_METRICS_ENABLED": "false",
}


def find_order(order_id, options):
    """A small tool: 80 bytes in, 600 out."""
    return {
        "order_id": order_id,
        "status": "awaiting_pickup",
        "items": [{"sku": "B7", "qty": 3}] * 5,
        "note": "n" * 400,
    }


ARGUMENTS = ("B-2210", {"fields": ["status", "items"], "locale": "en-GB"})


def host_provider(url):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    return provider


def by_hand(url):
    provider = host_provider(url)
    tracer = provider.get_tracer("benchmark")

    def traced(order_id, options):
        with tracer.start_as_current_span("find_order") as span:
            span.set_attribute("input", json.dumps({"order_id": order_id, "options": options}))
            order = find_order(order_id, options)
            span.set_attribute("output", json.dumps(order))
        return order

    return traced, provider.force_flush


def with_spanloop(url):
    import spanloop

    spanloop.init(service="benchmark", endpoint=url)
    return spanloop.tool(find_order), spanloop.flush


def beside_a_host(url):
    """The host's provider exports too, so each call makes two spans: ours, and its copy without content."""
    from opentelemetry import trace

    trace.set_tracer_provider(provider := host_provider(url))
    traced, flush = with_spanloop(url)
    return traced, lambda: flush() and provider.force_flush()


def with_langfuse(url):
    import langfuse

    client = langfuse.Langfuse(public_key="none", secret_key="none", base_url=url)
    return langfuse.observe(as_type="tool")(find_order), client.flush


def with_logfire(url):
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{url}/v1/traces"
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    return logfire.instrument(record_return=True)(find_order), logfire.force_flush


def with_phoenix(url):
    import phoenix.otel

    provider = phoenix.otel.register(endpoint=f"{url}/v1/traces", protocol="http/protobuf", batch=True, verbose=False)
    return provider.get_tracer("benchmark").tool(find_order), provider.force_flush


def with_traceloop(url):
    from opentelemetry import trace
    from traceloop.sdk import Traceloop, decorators

    Traceloop.init(app_name="benchmark", api_endpoint=url, api_key="none", instruments=set())
    return decorators.tool()(find_order), trace.get_tracer_provider().force_flush


SDKS = {  # the distribution that gives its version, and its set-up
    "by hand": ("opentelemetry-sdk", by_hand),
    "spanloop": ("spanloop", with_spanloop),
    "spanloop beside a host": ("spanloop", beside_a_host),
    "langfuse": ("langfuse", with_langfuse),
    "logfire": ("logfire", with_logfire),
    "phoenix": ("arize-phoenix-otel", with_phoenix),
    "traceloop": ("traceloop-sdk", with_traceloop),
}


def measure(name, url):
    distribution, set_up = SDKS[name]
    began = time.perf_counter()
    traced, flush = set_up(url)
    start_seconds = time.perf_counter() - began

    def burst():
        durations = []
        for _ in range(CALLS):
            before = time.perf_counter()
            traced(*ARGUMENTS)
            durations.append(time.perf_counter() - before)
        flush()
        return durations

    burst()
    cpu = time.process_time()
    durations = [duration for _ in range(BURSTS) for duration in burst()]
    cpu = (time.process_time() - cpu) / len(durations)
    return {"version": version(distribution), "start": start_seconds, "caller": median(durations), "cpu": cpu}


def conversation(number):
    """Yield the history of each call of one conversation, as it grows from about 160 KB to 240 KB."""
    messages = [{"role": "system", "content": "Help with orders. Never ask for a password or a card's security key."}]
    for turn in range(120):
        label, call_id = f"{number}-{turn}", f"call_{number}_{turn}"
        call = {
            "id": call_id,
            "type": "function",
            "function": {"name": "find_order", "arguments": f'{{"id": "{label}"}}'},
        }
        order = {**find_order(label, None), "passenger": "Ada", "tracking": f"https://example.com/track/{label}"}
        messages += [
            {"role": "user", "content": f"Question {label}. " + "Where is my parcel, and when will it come? " * 8},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": json.dumps(order)},
            {"role": "assistant", "content": f"Answer {label}. " + "It has passed the depot – it’s on its way. " * 12},
        ]
        if turn >= 80:
            yield messages


def measure_history(name, url):
    """Time a model call whose argument is a long history. The first call of each conversation is all new text."""

    def complete(messages):
        return "It is on its way."

    if name == "spanloop":
        import spanloop

        spanloop.init(service="benchmark", endpoint=url)
        traced, flush = spanloop.llm(complete), spanloop.flush
    else:
        provider = host_provider(url)
        tracer, flush = provider.get_tracer("benchmark"), provider.force_flush

        def traced(messages):
            with tracer.start_as_current_span("complete") as span:
                span.set_attribute("input", json.dumps({"messages": messages}))
                span.set_attribute("output", json.dumps(complete(messages)))

    def converse(number):
        durations = []
        for messages in conversation(number):
            before = time.perf_counter()
            traced(messages)
            durations.append(time.perf_counter() - before)
            if len(durations) % 10 == 0:
                flush()
        return durations

    converse(0)
    cpu = time.process_time()
    durations = [duration for number in range(1, CONVERSATIONS) for duration in converse(number)]
    return {"caller": median(durations), "cpu": (time.process_time() - cpu) / len(durations)}


def measure_idle():
    """Return the nanoseconds that a decorator adds to each kind of call before `init`."""
    import spanloop

    def function(a, b): ...
    async def coroutine(a, b): ...
    def generator(a, b):
        yield

    async def async_generator(a, b):
        yield

    async def awaiting(call):
        for _ in range(20_000):
            await call(1, 2)

    async def iterating(call):
        for _ in range(20_000):
            async for _ in call(1, 2):
                pass

    drivers = {
        function: lambda call: timeit.timeit(lambda: call(1, 2), number=20_000),
        coroutine: lambda call: timeit.timeit(lambda: asyncio.run(awaiting(call)), number=1),
        generator: lambda call: timeit.timeit(lambda: list(call(1, 2)), number=20_000),
        async_generator: lambda call: timeit.timeit(lambda: asyncio.run(iterating(call)), number=1),
    }
    added = {}
    for plain, drive in drivers.items():
        times = [(drive(spanloop.tool(plain)), drive(plain)) for _ in range(15)]
        with_decorator, without = map(min, zip(*times, strict=True))
        added[plain.__name__] = (with_decorator - without) / 20_000 * 1e9
    return added


def measure_memory(calls):
    """Return peak resident megabytes at each tenth of a run in which the collector refuses connections."""
    import resource

    import spanloop

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        traced, _ = with_spanloop(f"http://127.0.0.1:{closed.getsockname()[1]}")
        peaks = [peak()]
        for _ in range(10):
            for _ in range(calls // 10):
                traced(*ARGUMENTS)
            peaks.append(peak())
        dropped = spanloop.dropped_spans()
        spanloop.shutdown()
    return {"peaks": peaks, "dropped": dropped}


class Keeper(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path.endswith("/traces"):
            self.server.bodies.append((self.headers.get("content-encoding"), body))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def count_spans(bodies):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    parse = ExportTraceServiceRequest.FromString
    requests = (parse(gzip.decompress(body) if encoding == "gzip" else body) for encoding, body in bodies)
    return sum(
        len(scope.spans) for request in requests for part in request.resource_spans for scope in part.scope_spans
    )


@contextmanager
def keeping_requests():
    with ThreadingHTTPServer(("127.0.0.1", 0), Keeper) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def in_child(python, job, *arguments, program=__file__):
    settings = ("OTEL_", "SPANLOOP_", "LANGFUSE_", "LOGFIRE_", "PHOENIX_", "TRACELOOP_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(settings)} | NO_TELEMETRY
    command = [python, program, "--child", json.dumps([job, *arguments])]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{job}{arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(job, pythons, rounds, calls):
    """Run a job for each SDK, and print its figures as ratios to the hand-written spans' in the same round."""
    runs = {name: [] for name in pythons}
    with keeping_requests() as server:
        for _ in range(rounds):
            for name, python in pythons.items():
                server.bodies = []
                runs[name].append(in_child(python, job, name, server.url))
                expected = 2 * calls if name == "spanloop beside a host" else calls
                if (arrived := count_spans(server.bodies)) != expected:
                    sys.exit(f"{name} delivered {arrived} of {expected} spans, so its cost means nothing")
    print("| SDK | µs in the caller | ratio | µs of CPU a call, with export | ratio | version | seconds to start |")
    print("|---|---|---|---|---|---|---|")
    for name, results in runs.items():
        cells = [name]
        for figure in ("caller", "cpu"):
            ratios = [ours[figure] / base[figure] for ours, base in zip(results, runs["by hand"], strict=True)]
            cells.append(f"{median(result[figure] for result in results) * 1e6:.1f}")
            cells.append(f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
        if "version" in results[0]:
            cells += [results[0]["version"], f"{median(result['start'] for result in results):.2f}"]
        print(f"| {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=PYTHON")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory-calls", type=int, default=1_000_000, help="0 skips the memory run")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        job, *arguments = json.loads(options.child)
        jobs = {"measure": measure, "history": measure_history, "idle": measure_idle, "memory": measure_memory}
        print(json.dumps(jobs[job](*arguments)))
        return
    peers = dict(peer.partition("=")[::2] for peer in options.peer)
    if not all(name in SDKS and python for name, python in peers.items()):
        parser.error(f"--peer takes NAME=PYTHON, with a name from: {', '.join(list(SDKS)[3:])}")
    print(
        f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores, {options.rounds} rounds\n"
    )
    ours = dict.fromkeys(["by hand", "spanloop"], sys.executable)
    compare(
        "measure", {**ours, "spanloop beside a host": sys.executable, **peers}, options.rounds, (BURSTS + 1) * CALLS
    )
    print("\nA call with a history of 200 KB that grows:\n")
    compare("history", ours, options.rounds, CONVERSATIONS * CALLS_IN_EACH)
    idle = in_child(sys.executable, "idle")
    print("\nAdded to a call before init:", ", ".join(f"{kind} {added:.0f} ns" for kind, added in idle.items()))
    if options.memory_calls:
        memory = in_child(sys.executable, "memory", options.memory_calls)
        print(f"\nPeak MB at the start and each tenth of {options.memory_calls:,} calls with the collector down:")
        print(" ".join(f"{peak:.0f}" for peak in memory["peaks"]), f"({memory['dropped']:,} spans counted as dropped)")


if __name__ == "__main__":
    main()
