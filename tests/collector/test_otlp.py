"""Conformance of OTLP over HTTP and gRPC."""

import base64
import gzip
import json
import random
import zlib
from contextlib import suppress

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from spanloop_collector.ingest.limits import MAX_BODY_BYTES, MAX_SPANS, Refusal
from spanloop_collector.ingest.otlp import decode
from tests.harness import PROTOBUF, free_port, new_trace_id, request, span

JSON = {"content-type": "application/json"}
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@pytest.fixture(scope="module")
def api(start_module_collector):
    port = free_port()
    api = start_module_collector(grpc_port=port)
    api.grpc = f"127.0.0.1:{port}"
    return api


def post(api, body, headers=PROTOBUF, **more):
    return api.http.post("/v1/traces", content=body, headers=headers | more)


def envelope(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def json_span(trace_id, number=1, **fields):
    return {"traceId": trace_id, "spanId": f"{number:016x}", "name": "span", **fields}


def test_stock_exporters(api):
    exporters = [HttpExporter(f"{api.url}/v1/traces", compression=kind) for kind in Compression]
    exporters += [GrpcExporter(api.grpc, insecure=True, compression=kind) for kind in (None, grpc.Compression.Gzip)]
    for exporter in exporters:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        values = {"text": "订单", "count": 2**63 - 1, "zero": 0, "no": False, "share": 0.5, "list": [1, 2], "empty": ""}
        with provider.get_tracer("stock").start_as_current_span("work", attributes=values) as sent:
            sent.add_event("step", {"n": 1})
        provider.shutdown()
        [stored] = api.get(f"/traces/{sent.context.trace_id:032x}")["spans"]
        assert json.dumps(stored["attributes"]) == json.dumps(values)
        assert [(event["name"], event["attributes"]) for event in stored["events"]] == [("step", {"n": 1})]


def test_json_as_the_specification_and_its_senders_write_it(api):
    trace_id = new_trace_id()
    values = [
        ("as text", {"intValue": "9007199254740993"}, 9007199254740993),
        ("as number", {"intValue": 9007199254740993}, 9007199254740993),
        ("nan", {"doubleValue": "NaN"}, "NaN"),
        ("low", {"doubleValue": "-Infinity"}, "-Infinity"),
        ("bytes", {"bytesValue": "AAE="}, "AAE="),
        ("half", {"stringValue": "a\ud83eb 🦊 \\ud83e"}, "a\ufffdb 🦊 \\ud83e"),
        ("nothing", {}, None),
        ("map", {"kvlistValue": {"values": [{"key": "k", "value": {"boolValue": True}}]}}, {"k": True}),
    ]
    sent = json_span(
        trace_id.upper(),
        parent_span_id="0" * 16,
        kind="SPAN_KIND_SERVER",
        startTimeUnixNano=1544712660000000001,
        endTimeUnixNano="1544712661000000001",
        unheardOf={"a": 1},
        attributes=[{"key": key, "value": value} for key, value, _ in values],
        links=[{"traceId": "AB" * 16, "spanId": "CD" * 8}],
    )
    body = gzip.compress(envelope(sent))
    reply = post(api, iter([body[:20], body[20:]]), JSON, **{"content-encoding": "gzip"})
    assert (reply.status_code, reply.headers["content-type"], reply.json()) == (200, "application/json", {})
    [stored] = api.get(f"/traces/{trace_id}")["spans"]
    assert stored["attributes"] == {key: expected for key, _, expected in values}
    assert (stored["start_ns"], stored["duration_ms"], stored["parent_id"]) == (1544712660000000001, 1000, None)
    assert stored["links"][0]["trace_id"] == "ab" * 16


def test_a_bad_span_is_rejected_alone(api):
    trace_id, before = new_trace_id(), api.get("/stats")["spans"]
    short, zero, deep = span(trace_id, 2), span("0" * 32, 3), span(trace_id, 4)
    short.span_id = b"abc"
    value = deep.attributes.add(key="deep").value
    for _ in range(40):
        value = value.array_value.values.add()
    body = request([span(trace_id, 1), short, zero, deep, span(trace_id, 5, name="@@@@")])
    reply = post(api, body.replace(b"@@@@", b"\xff\xfe\xfd\xfc"))
    partial = service.ExportTraceServiceResponse.FromString(reply.content).partial_success
    assert (reply.status_code, partial.rejected_spans) == (200, 4)
    assert partial.error_message == "span 2: the span id must be 8 bytes, not all zero"

    bad = [json_span("not hex"), json_span(trace_id, 7, startTimeUnixNano="soon"), 5, json_span(trace_id, 8, links=3)]
    reply = post(api, envelope(json_span(trace_id, 6), *bad), JSON)
    assert reply.json()["partialSuccess"]["rejectedSpans"] == "4"
    assert api.get("/stats")["spans"] == before + 2


def test_refusals_are_in_the_requests_encoding(api):
    before = api.get("/stats")["spans"]
    good, zipped = request([span(new_trace_id())]), {"content-encoding": "gzip"}
    bomb = gzip.compress(bytes(2**20), 9) * (MAX_BODY_BYTES // 2**20 + 1)
    crowd = service.ExportTraceServiceRequest()
    crowd.resource_spans.add().scope_spans.add().spans.extend([span("0" * 32)] * (MAX_SPANS + 1))
    for body, headers, status, words in [
        (good[:-3], {}, 400, "not an OTLP export request"),
        (gzip.compress(good)[:-6], zipped, 400, "cut off"),
        (good, zipped, 400, "cannot be inflated"),
        (bomb, zipped, 413, "64 MiB"),
        (iter([bytes(2**20)] * 65), {}, 413, "64 MiB"),
        (crowd.SerializeToString(), {}, 413, "200,000 spans"),
        (good, {"content-encoding": "br"}, 415, "Content-Encoding"),
        (good, {"content-type": "text/plain"}, 415, "Content-Type"),
    ]:
        reply = post(api, body, **headers)
        assert (reply.status_code, reply.headers["content-type"]) == (status, PROTOBUF["content-type"])
        assert words in Status.FromString(reply.content).message
    nested = {"stringValue": "x"}
    for _ in range(60):
        nested = {"arrayValue": {"values": [nested]}}
    deep = envelope(json_span(new_trace_id(), attributes=[{"key": "k", "value": nested}]))
    for body, words in [(b"{", "not an OTLP"), (b"[]", "object"), (b"[" * 10**6, "nested"), (deep, "nested")]:
        reply = post(api, body, JSON)
        assert (reply.status_code, words in reply.json()["message"]) == (400, True)
    assert api.get("/stats")["spans"] == before
    assert [post(api, b"").status_code, post(api, b"{}", JSON).status_code] == [200, 200]
    assert post(api, zlib.compress(good), **{"content-encoding": "deflate"}).status_code == 200


def test_grpc_status_codes(api):
    with grpc.insecure_channel(api.grpc) as channel:
        export = channel.unary_unary(EXPORT)
        for body, code in [(b"\x0a\x7f", "INVALID_ARGUMENT"), (bytes(MAX_BODY_BYTES + 1), "RESOURCE_EXHAUSTED")]:
            with pytest.raises(grpc.RpcError) as refusal:
                export(body, compression=grpc.Compression.Gzip)
            assert refusal.value.code().name == code
        reply = export(request([span(new_trace_id()), span("0" * 32)]))
    assert service.ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans == 1


def test_odd_times_and_long_values_are_kept(api):
    times = {new_trace_id(): start for start in (0, 2**64 - 2 * 10**7, 5)}
    api.send(*(span(trace_id, start_ns=start) for trace_id, start in times.items()))
    backwards, long = new_trace_id(), "长" * 4_000_000
    api.send(span(backwards, ms=-50, attributes={"long": long}))
    listed = api.get("/traces", limit=1000)["items"]
    assert {item["trace_id"]: item["start_ns"] for item in listed}.items() > times.items()
    trace = api.get(f"/traces/{backwards}")
    assert (trace["duration_ms"], trace["spans"][0]["attributes"]["long"]) == (0, long)


def random_request(rng):
    made = service.ExportTraceServiceRequest()
    values = [0, -1, 2**40, 0.25, True, False, "", "naïve\n", "x" * 200, b"\x00", ["a", "b"], [1]]
    for _ in range(rng.randint(1, 3)):
        group = made.resource_spans.add(schema_url="s")
        group.resource.attributes.add(key="n").value.int_value = rng.randrange(99)
        for _ in range(rng.randint(0, 3)):
            scope = group.scope_spans.add()
            scope.scope.name = rng.choice(["", "scope"])
            for number in range(1, rng.randint(1, 4)):
                attributes = {f"k{key}": rng.choice(values) for key in range(rng.randrange(5))}
                scope.spans.append(span(rng.randbytes(16).hex(), number, number - 1, "n", attributes, start_ns=number))
    return made


def test_both_encodings_give_what_the_stock_parser_holds():
    rng = random.Random(1)
    for _ in range(100):
        made = random_request(rng)
        as_json = MessageToDict(made)
        for each in (s for r in as_json["resourceSpans"] for c in r.get("scopeSpans", []) for s in c.get("spans", [])):
            each.update({key: base64.b64decode(each[key]).hex() for key in each if key.endswith("Id")})
        spans = decode(made.SerializeToString(), json=False).spans
        assert spans == decode(json.dumps(as_json).encode(), json=True).spans
        assert [(s.resource["n"], s.scope["name"], s.trace_id, len(s.attributes)) for s in spans] == [
            (r.resource.attributes[0].value.int_value, c.scope.name, s.trace_id.hex(), len(s.attributes))
            for r in made.resource_spans
            for c in r.scope_spans
            for s in c.spans
        ]


def test_a_damaged_body_is_decoded_or_refused():
    rng, rejected = random.Random(2), 0
    for _ in range(1500):
        body = bytearray(random_request(rng).SerializeToString())
        body[rng.randrange(len(body))] = rng.randrange(256)
        with suppress(Refusal):
            rejected += decode(bytes(body), json=False).rejected
    assert rejected > 100
