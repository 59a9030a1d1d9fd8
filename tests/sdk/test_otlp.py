from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

import spanloop
from spanloop._otlp import MAX_SPAN_BYTES, encode_request, encode_span
from spanloop._span import MAX_ITEMS, copy_of

# Lengths on both sides of where a varint grows by a byte.
texts = st.text(max_size=8) | st.sampled_from([110, 125, 127, 128, 16_370, 16_383, 16_384]).map(lambda n: "x" * n)
scalars = [texts, st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.binary(max_size=4)]
values = st.one_of(*scalars, *(st.lists(scalar, min_size=1, max_size=2).map(tuple) for scalar in scalars))
attributes = st.dictionaries(st.text(min_size=1, max_size=4) | st.just("gen_ai.tool.name"), values, max_size=3)
times = st.integers(1, 2**64 - 1)
contexts = st.builds(
    SpanContext,
    st.integers(1, 2**128 - 1),
    st.integers(1, 2**64 - 1),
    st.booleans(),
    st.just(TraceFlags(1)),
    st.sampled_from([TraceState(), TraceState([("vendor", "a")])]),
)
readable_spans = st.builds(
    ReadableSpan,
    name=texts,
    context=contexts,
    parent=st.none() | contexts,
    resource=st.just(Resource({"service.name": "s", "workers": 2})),
    attributes=attributes,
    events=st.lists(st.builds(Event, texts, attributes, times), max_size=2),
    links=st.lists(st.builds(Link, contexts, attributes), max_size=2),
    kind=st.sampled_from(SpanKind),
    status=st.sampled_from([Status(), Status(StatusCode.OK), Status(StatusCode.ERROR, "é")]),
    start_time=times,
    end_time=times,
    instrumentation_scope=st.just(InstrumentationScope("scope", "1.0")),
    instrumentation_info=st.none(),
)


def comparable(request):
    """Clear the fields that the stock encoder fills differently from one release to the next."""
    span = request.resource_spans[0].scope_spans[0].spans[0]
    span.flags = 0
    span.status.SetInParent()
    for link in span.links:
        link.flags, link.trace_state = 0, ""
    return request


@settings(max_examples=100, derandomize=True, deadline=None)
@given(readable_spans)
def test_the_bytes_mean_what_the_stock_encoders_do(span):
    body = encode_request(span.resource, [(span.instrumentation_scope, [encode_span(copy_of(span))])])
    ours = ExportTraceServiceRequest.FromString(body)
    remote = span.parent is not None and span.parent.is_remote
    assert ours.resource_spans[0].scope_spans[0].spans[0].flags == (0x301 if remote else 0x101)
    assert comparable(ours) == comparable(encode_spans([span]))


def test_half_an_emoji_anywhere_costs_no_span(sink):
    half = "a\ud83e"
    spanloop.init(service=half, endpoint=sink.url)
    with spanloop.context(user_id=half, tags=[half], metadata={half: half}):
        for span in (spanloop.span(half), trace.get_tracer(half).start_as_current_span(half)):
            with span as opened:
                opened.set_attributes({half: half, "list": [half], "huge": 2**80})
                opened.record_exception(ValueError(half))
                opened.set_status(StatusCode.ERROR, half)
    assert spanloop.flush(30) and sink.names() == ["a\ufffd"] * 2
    for span in sink.spans():
        assert (span.attributes["a\ufffd"], span.attributes["huge"]) == ("a\ufffd", str(2**80))


def test_what_exceeds_a_spans_limits_is_counted(sink):
    spanloop.init(endpoint=sink.url)
    with spanloop.span("large") as span:
        span.set_attributes({f"part.{n}": "x" * 200_000 for n in range(30)})
    with spanloop.span("many") as span:
        for _ in range(MAX_ITEMS + 5):
            span.add_event("tick")
    trace.get_tracer("other").start_span("chat", attributes={f"message.{n}": "hi" for n in range(600)}).end()
    assert spanloop.flush(30)
    large = sink.span("large")
    assert large.proto.ByteSize() < MAX_SPAN_BYTES + 1000 and large.attributes["spanloop.kind"] == "step"
    assert large.proto.dropped_attributes_count == 32 - len(large.attributes) > 0
    assert sink.span("many").proto.dropped_events_count == 5
    assert sum(name.startswith("message.") for name in sink.span("chat").attributes) == 600
