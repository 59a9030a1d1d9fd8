"""Where spans go and with which key, when OpenTelemetry's variables describe another backend or gRPC."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import spanloop
from spanloop._destination import find_destination
from tests.sdk.sink import decode


def send_one(**settings):
    spanloop.init(**settings)
    with spanloop.span("work") as span:
        span.add_event("tried", {"times": 2})
        span.set_output(["é"])
    return spanloop.flush(30)


def test_which_endpoint_wins(monkeypatch):
    assert find_destination(None, None).url == "http://127.0.0.1:4318/v1/traces"
    for name, url in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://localhost:1/v1/traces"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://localhost:2/exact"),
        ("SPANLOOP_ENDPOINT", "http://localhost:3/v1/traces"),
    ]:
        monkeypatch.setenv(name, url.removesuffix("/v1/traces"))
        assert find_destination(None, None).url == url
    assert find_destination("http://localhost:4/v1/traces", None).url == "http://localhost:4/v1/traces"


@pytest.mark.parametrize("vendor_has_endpoint", [True, False])
def test_a_vendors_headers_do_not_reach_the_collector(sink, nowhere, monkeypatch, vendor_has_endpoint):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor-key=theirs")
    monkeypatch.setenv("SPANLOOP_HEADERS", "x-proxy=ours")
    if vendor_has_endpoint:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", nowhere)
    assert send_one(endpoint=sink.url, api_key="our-key")
    headers = sink.requests[0].headers
    assert (headers["x-vendor-key"], headers["x-proxy"], headers["authorization"]) == (None, "ours", "Bearer our-key")


def test_our_key_does_not_reach_a_vendor_even_when_it_refuses(sink, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-vendor-key=theirs")
    monkeypatch.setenv("SPANLOOP_API_KEY", "our-key")
    sink.replies = [(401, {"www-authenticate": "Bearer"}, b"")]
    assert not send_one() and send_one()
    sent = [(request.headers["x-vendor-key"], request.headers["authorization"]) for request in sink.requests]
    assert sent == [("theirs", None)] * 2
    assert "set SPANLOOP_ENDPOINT" in caplog.text


def test_a_collector_that_only_opentelemetrys_variable_names_gets_the_key_once_it_asks(sink, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", sink.url)
    sink.replies = [(401, {"www-authenticate": 'Bearer realm="spanloop"'}, b"")]
    assert send_one(api_key="our-key")
    assert [request.headers["authorization"] for request in sink.requests] == [None, "Bearer our-key"]


@pytest.mark.parametrize(("text", "seconds"), [("0", None), ("10s", 10), ("", 10), ("2500", 2.5), ("0.3", 0.3)])
def test_timeouts(sink, monkeypatch, caplog, text, seconds):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", text)
    assert find_destination(None, None).timeout_seconds == seconds
    assert send_one(endpoint=sink.url)
    assert sum(record.levelno == logging.WARNING for record in caplog.records) == (text == "10s")


@pytest.fixture
def grpc_sink():
    """A gRPC endpoint: its address, the requests that it took, and the codes that it answers with first."""
    grpc = pytest.importorskip("grpc")
    taken, refusals = [], []

    def export(body, context):
        if body and refusals:
            context.abort(getattr(grpc.StatusCode, refusals.pop(0)), "no")
        taken.append((dict(context.invocation_metadata()), body))
        return ExportTraceServiceResponse().SerializeToString()

    with ThreadPoolExecutor(2) as threads:
        server, methods = grpc.server(threads), {"Export": grpc.unary_unary_rpc_method_handler(export)}
        service = "opentelemetry.proto.collector.trace.v1.TraceService"
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        address = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        yield address, taken, refusals
        spanloop.shutdown()
        server.stop(0).wait()


def test_grpc_delivers_whole_spans_and_counts_a_refusal(grpc_sink, monkeypatch):
    address, taken, refusals = grpc_sink
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", address)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a")
    assert send_one(service="support")
    ((headers, body),) = taken
    (span,) = decode(body)
    assert (headers["x-team"], span.name, span.resource["service.name"]) == ("a", "work", "support")
    assert (span.attributes["spanloop.output"], span.proto.events[0].name) == ('["é"]', "tried")

    refusals += ["INVALID_ARGUMENT"] * 3
    assert not send_one(service="support") and spanloop.dropped_spans() == 1
    assert send_one(service="support")
