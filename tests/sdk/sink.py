"""A loopback OTLP/HTTP endpoint that can be told to misbehave, and a way to run a program against it."""

import gzip
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

HANG = "hang"


class Sink(ThreadingHTTPServer):
    """Answers with `replies` in turn, then with `reply`. Each is HANG or (status, headers, body)."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.reply = [], (200, {}, b"")
        self.requests, self.accepted = [], []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def spans(self):
        return [span for body in self.accepted for span in decode(body)]

    def names(self):
        return [span.name for span in self.spans()]

    def span(self, name):
        (found,) = [span for span in self.spans() if span.name == name]
        return found

    def bytes(self):
        return b"".join(self.accepted)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        reply = self.server.replies.pop(0) if self.server.replies else self.server.reply
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, at=time.monotonic()))
        if reply == HANG:
            self.server.closing.wait()
            return
        status, headers, content = reply
        if status == 200:
            self.server.accepted.append(body)
        self.send_response(status)
        for name, value in {**headers, "content-length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def decode(body):
    return [
        SimpleNamespace(
            name=span.name,
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex() or None,
            attributes=pairs(span.attributes),
            resource=pairs(by_resource.resource.attributes),
            scope=by_scope.scope.name,
            proto=span,
        )
        for by_resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for by_scope in by_resource.scope_spans
        for span in by_scope.spans
    ]


def pairs(attributes):
    return {pair.key: _value(pair.value) for pair in attributes}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return pairs(value.kvlist_value.values)
    return kind and getattr(value, kind)


def refusing_socket():
    """Hold a port on which nothing listens, so that no other program can be reached by mistake."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def run(program, endpoint, directory, **variables):
    """Run a program in a new interpreter, and return the finished process."""
    path = directory / "program.py"
    path.write_text("import spanloop\n" + textwrap.dedent(program), encoding="utf-8")
    environment = {**os.environ, "SPANLOOP_ENDPOINT": endpoint, **variables}
    done = subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done
