"""Real collectors for tests, in this process or in their own, and OTLP to send them."""

import os
import re
import socket
import ssl
import subprocess
import sys
import time
import weakref
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.forking import Fork

SPANLOOP = str(Path(sys.executable).with_name("spanloop"))
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
PROTOBUF = {"content-type": "application/x-protobuf"}
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's takes longer than many a test

needs_shared_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the public data is not beside this checkout")


def wait_for(probe, seconds=60):
    """Return the first true value that `probe` returns. It backs off, to leave the processor to what is awaited."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def new_trace_id():
    return os.urandom(16).hex()


def span(trace_id, number=1, parent=None, name="span", attributes=None, *, start_ns=None, ms=10, error=None):
    """An OTLP span whose id, like its parent's, is a small number."""
    start_ns = time.time_ns() if start_ns is None else start_ns
    made = Span(
        trace_id=bytes.fromhex(trace_id),
        span_id=number.to_bytes(8, "big"),
        parent_span_id=parent.to_bytes(8, "big") if parent else b"",
        name=name,
        start_time_unix_nano=start_ns,
        end_time_unix_nano=start_ns + int(ms * 10**6),
    )
    if error:
        made.status.code, made.status.message = 2, error
    for key, value in (attributes or {}).items():
        _set(made.attributes.add(key=key).value, value)
    return made


def _set(holder, value):
    if isinstance(value, list):
        for item in value:
            _set(holder.array_value.values.add(), item)
    else:
        kinds = {bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes"}
        setattr(holder, f"{kinds[type(value)]}_value", value)


def request(spans, service="test", version=None, environment=None, **more):
    made = ExportTraceServiceRequest()
    group = made.resource_spans.add()
    resource = {"service.name": service, "service.version": version, "deployment.environment.name": environment, **more}
    for key, value in resource.items():
        if value:
            _set(group.resource.attributes.add(key=key).value, value)
    group.scope_spans.add().spans.extend(spans)
    return made.SerializeToString()


def http_client(url, **options):
    """Return a client that closes itself, so that no test has to."""
    transport = httpx.HTTPTransport(verify=_NO_CERTIFICATES)
    client = httpx.Client(base_url=url, timeout=60, transport=transport, **options)
    weakref.finalize(client, transport.close)
    return client


class Api:
    """A collector as its clients see it. `get` and `post` take paths under /api/v1, and insist on success."""

    def __init__(self, url, key=None):
        self.url = url
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = http_client(url, headers=headers)

    def send(self, *spans, **resource):
        reply = self.http.post("/v1/traces", content=request(spans, **resource), headers=PROTOBUF)
        assert (reply.status_code, reply.content) == (200, b"")

    def get(self, path, **query):
        return _json(self.http.get(f"/api/v1{path}", params=query))

    def post(self, path, body=None, **query):
        return _json(self.http.post(f"/api/v1{path}", json=body, params=query))

    def cli(self, *arguments, **options):
        return cli(*arguments, "--endpoint", self.url, **options)


def _json(reply):
    assert reply.is_success, (reply.status_code, reply.text)
    return reply.json()


def cli(*arguments, cwd=None, env=None, input="", fresh=False):
    """Run a command to its end, and return a CompletedProcess with text. `env` is added to the environment.

    The command runs in a fork that has spanloop imported. `fresh=True` starts the console script instead, for a test of
    what happens at start-up, such as what is imported. So does a variable in `env` that Python reads as it starts.
    """
    fresh = fresh or any(name.startswith(("PYTHON", "LC_", "LANG")) for name in env or ())
    arguments, env = list(map(str, arguments)), {**os.environ, "COLUMNS": "200", **(env or {})}
    if fresh:
        return subprocess.run([SPANLOOP, *arguments], capture_output=True, text=True, cwd=cwd, env=env, input=input)
    with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        stdin.write(input)
        stdin.seek(0)
        with Fork(arguments, stdin, stdout, stderr, cwd, env) as process:
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout.read(), stderr.read())


def start(*arguments, cwd, log):
    """Start a command that writes to the file `log`. Use the result in a `with`, which kills it at the end."""
    with open(os.devnull) as stdin, open(log, "w") as output:
        return Fork(list(map(str, arguments)), stdin, output, output, cwd)


@contextmanager
def serving(directory, *flags):
    """`spanloop serve` in a process of its own, working in `directory`. Gives an Api with `.process` and `.log`."""
    log = Path(directory) / f"serve-{time.time_ns()}.log"

    def url():
        assert process.poll() is None, log.read_text()
        return re.search(r"listening on (\S+)", log.read_text())

    with start("serve", "--port", 0, "--grpc-port", 0, *flags, cwd=directory, log=log) as process:
        api = Api(wait_for(url)[1])
        api.process, api.log = process, log
        yield api
