import asyncio
import gc
import logging
import shutil
import ssl
import subprocess
import threading
import time
import tracemalloc
from email.utils import formatdate

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import spanloop
from spanloop._destination import find_destination
from spanloop._transport import HttpTransport
from tests.sdk.sink import HANG, Sink, wait_until


@spanloop.step
def work(text=""):
    return None


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_spans_go_out_by_themselves_with_key_and_resource(sink):
    spanloop.init(service="support", endpoint=sink.url + "/", api_key="k1\n", version="7")
    work()
    wait_until(sink.spans)
    (request,) = sink.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/traces", "Bearer k1")
    assert request.headers["content-type"] == "application/x-protobuf"
    assert {"service.name": "support", "service.version": "7"}.items() <= sink.span("work").resource.items()


def test_opentelemetrys_variables(sink, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url + "/base")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b,Authorization=Basic abc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "billing")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "region=eu")
    spanloop.init()
    work()
    assert spanloop.flush(30)
    (request,) = sink.requests
    assert request.path == "/base/v1/traces"
    assert [request.headers[name] for name in ("x-team", "authorization", "content-encoding")] == [
        "a b",
        "Basic abc",
        "gzip",
    ]
    assert {"service.name": "billing", "region": "eu"}.items() <= sink.span("work").resource.items()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_checks_the_certificate(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = (
        "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        ["openssl", "req", *options.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    tls, sink = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Sink()
    tls.load_cert_chain(certificate, key)
    sink.socket = tls.wrap_socket(sink.socket, server_side=True)
    with sink:
        url = sink.url.replace("http", "https")
        assert "CERTIFICATE_VERIFY_FAILED" in HttpTransport(find_destination(url, None)).send(b"", 0).problem
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(certificate))
        assert not HttpTransport(find_destination(url, None)).send(b"", 0).problem and len(sink.accepted) == 1


def test_disabled_means_nothing_is_traced(sink, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    spanloop.init(endpoint=sink.url)
    with spanloop.span("s") as span:
        work()
    assert span.trace_id is None and spanloop.flush() and not sink.requests


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"endpoint": "localhost:4318"}, "must be a URL"),
        ({"endpoint": "http://user:word@localhost"}, "pass api_key"),
        ({"api_key": "a\nb"}, "HTTP header"),
        ({"pii": ["e-mail"]}, "choose from email"),
        ({"instrument": ["gemini"]}, "choose from openai"),
        ({"max_value_bytes": 0}, "max_value_bytes"),
    ],
)
def test_bad_settings_are_named_and_change_nothing(sink, settings, message):
    spanloop.init(endpoint=sink.url)
    with pytest.raises(ValueError, match=message):
        spanloop.init(**{"endpoint": sink.url, **settings})
    work()
    assert spanloop.flush(30) and sink.names() == ["work"]


def test_init_again_doubles_nothing_and_loses_nothing(sink):
    for service in ("a", "a", "b"):
        spanloop.init(service=service, endpoint=sink.url)
        work()
    assert spanloop.shutdown()
    assert [span.resource["service.name"] for span in sink.spans()] == ["a", "a", "b"]
    wait_until(
        lambda: not [thread for thread in threading.enumerate() if thread.name in ("spanloop-pack", "spanloop-send")]
    )


def test_many_threads_lose_nothing(sink):
    spanloop.init(endpoint=sink.url)
    flushed = []

    def burst():
        for _ in range(500):
            work()
        flushed.append(spanloop.flush(60))

    threads = [threading.Thread(target=burst) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert flushed == [True] * 6 and len({span.span_id for span in sink.spans()}) == len(sink.spans()) == 3000


def test_batches_are_split_by_uncompressed_size(sink, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    spanloop.init(endpoint=sink.url)
    for size in [10, 3_000_000] * 10:
        work("a" * size)
    assert spanloop.flush(30) and len(sink.spans()) == 20
    assert max(map(len, sink.accepted)) < 1024 * 1024


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_retryable_answers_are_retried(sink, status):
    sink.replies = [(status, {"retry-after": "soon"}, b"")]
    spanloop.init(endpoint=sink.url)
    work()
    assert spanloop.flush(30) and sink.names() == ["work"] and len(sink.requests) == 2


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured_even_by_a_flush(sink, as_date):
    spanloop.init(endpoint=sink.url)
    began = time.monotonic()
    sink.replies = [(503, {"retry-after": formatdate(time.time() + 2, usegmt=True) if as_date else 1}, b"")]
    work()
    assert spanloop.flush(30)
    assert sink.requests[1].at - began >= 0.99


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((400, {}, b""), "HTTP 400"),
        ((401, {}, b""), "check the API key"),
        ((413, {}, b""), "HTTP 413"),
        ((500, {}, b""), "HTTP 500"),
        ((302, {"location": "/elsewhere"}, b""), "HTTP 302"),
        ((200, {}, b"<html>Sign in</html>"), "not an OTLP endpoint"),
    ],
)
def test_a_refusal_is_final_counted_and_warned_of_once(sink, caplog, reply, reason):
    sink.replies = [reply, reply]
    spanloop.init(endpoint=sink.url)
    results = []
    for _ in range(3):
        work()
        results.append(spanloop.flush(30))
    assert (results, spanloop.dropped_spans(), len(sink.requests)) == ([False, False, True], 2, 3)
    (warning,) = warnings(caplog)
    assert reason in warning


def test_a_partial_success_is_not_a_delivery(sink, caplog):
    response = ExportTraceServiceResponse(partial_success={"rejected_spans": 1, "error_message": "bad id"})
    sink.replies = [(200, {}, response.SerializeToString())]
    spanloop.init(endpoint=sink.url)
    work()
    assert not spanloop.flush(30) and spanloop.dropped_spans() == 1 and "bad id" in caplog.text


def test_calls_go_on_while_the_collector_hangs(sink):
    sink.reply = HANG
    spanloop.init(endpoint=sink.url, exit_seconds=0)
    work()
    wait_until(lambda: sink.requests)
    for _ in range(2000):
        work()
    assert not spanloop.flush(0.1) and not sink.accepted


def test_a_request_that_times_out_is_sent_again(sink, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.3")
    sink.replies = [HANG]
    spanloop.init(endpoint=sink.url)
    work()
    assert spanloop.flush(30) and "work" in sink.names()


def test_every_span_is_delivered_or_counted_after_an_outage(sink, caplog):
    sink.reply = (503, {}, b"")
    spanloop.init(endpoint=sink.url, max_buffer_bytes=200_000)
    for _ in range(500):
        work("x" * 1000)
    sink.reply = (200, {}, b"")
    assert not spanloop.flush(30)
    assert 0 < len(sink.spans()) == 500 - spanloop.dropped_spans() and len(sink.bytes()) <= 200_000
    (warning,) = warnings(caplog)
    assert "buffer is full" in warning
    work()
    assert spanloop.flush(30)


def test_memory_is_bounded_with_the_collector_down(nowhere):
    spanloop.init(endpoint=nowhere, max_buffer_bytes=500_000)
    tracemalloc.start()
    try:
        for n in range(3000):
            work(f"{n:5000}")
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2_000_000  # of 15 MB


def test_flush_on_a_decorator_includes_its_own_span(sink):
    @spanloop.step(flush=True)
    def handler():
        raise ValueError

    @spanloop.step(flush=True)
    async def async_handler():
        work()

    @spanloop.step(flush=True)
    def stream():
        yield

    spanloop.init(endpoint=sink.url, exit_seconds=30)
    with pytest.raises(ValueError):
        handler()
    assert sink.names() == ["handler"]
    asyncio.run(async_handler())
    assert sink.names()[1:] == ["work", "async_handler"]
    list(stream())
    assert sink.names()[3:] == ["stream"]


def test_the_spool_carries_redacted_spans_over_an_outage_and_a_restart(nowhere, tmp_path, caplog):
    spanloop.init(endpoint=nowhere, spool=tmp_path / "spool", max_buffer_bytes=100_000, exit_seconds=30)
    for batch in range(1, 11):  # in all, several times the buffer
        for _ in range(5):
            work("password=canary " + "x" * 4000)
        spanloop.flush(0)
        wait_until(lambda batch=batch: sum(int(f.stem.split("-")[-1]) for f in tmp_path.glob("*/*.otlp")) == 5 * batch)
    assert not spanloop.shutdown() and "left 50 spans" in caplog.text
    files = list((tmp_path / "spool").iterdir())
    assert not any(b"canary" in file.read_bytes() or file.stat().st_mode & 0o077 for file in files)
    (tmp_path / "spool" / "notes.txt").write_text("not ours")
    with Sink() as sink:
        spanloop.init(endpoint=sink.url, spool=tmp_path / "spool")
        assert spanloop.flush(30) and len(sink.spans()) == 50
    assert [file.name for file in (tmp_path / "spool").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("breaks", ["before", "after"])
def test_a_spool_that_cannot_be_written_falls_back_to_memory(sink, tmp_path, caplog, breaks):
    spool = tmp_path / "spool"
    if breaks == "before":
        spool.write_text("a file")
    spanloop.init(endpoint=sink.url, spool=spool)
    if breaks == "after":
        spool.rmdir()
    work()
    assert spanloop.flush(30) and sink.names() == ["work"] and "keeps spans in memory" in caplog.text


def test_batches_that_wait_for_a_slow_backend_go_out_together(sink):
    sink.replies = [(503, {"retry-after": "1"}, b"")]
    spanloop.init(endpoint=sink.url)
    for _ in range(20):
        work()
        spanloop.flush(0.01)  # each makes a batch
    assert spanloop.flush(30)
    assert len(sink.spans()) == 20 and len(sink.accepted) < 10


def test_the_count_of_dropped_spans_outlives_a_shutdown(nowhere):
    spanloop.init(endpoint=nowhere)
    work()
    assert not spanloop.shutdown() and spanloop.dropped_spans() == 1
