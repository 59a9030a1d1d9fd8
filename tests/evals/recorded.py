"""The recorded OTLP bodies in tests/fixtures/recordings, and spans made by hand."""

import json
from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from spanloop.testing import capture
from spanloop_collector.ingest.otlp import decode
from spanloop_evals._traces.raw import RawSpan
from spanloop_evals._traces.reading import read_trace

RECORDINGS = Path(__file__).parents[1] / "fixtures" / "recordings"
EXPECTED = {
    f"{path.parent.name}:{trace['scenario']}:{number}": (path.parent, trace)
    for path in sorted(RECORDINGS.glob("*/expected.json"))
    for number, trace in enumerate(json.loads(path.read_text(encoding="utf-8"))["traces"])
}
_clock = count(1_750_000_000 * 10**9, 10**6)


@cache
def traces_in(folder):
    traces = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if path.suffix in (".pb", ".json") and path.name != "expected.json":
            for raw in decode(path.read_bytes(), path.suffix == ".json").spans:
                traces[raw.trace_id].append(raw)
    return traces


def raw(span_id, parent_id=None, attributes=None, *, name=None, scope="test", millis=1000, **fields):
    """Each span starts after the one made before it. Lists and objects are written as JSON text."""
    start = next(_clock)
    values = {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in (attributes or {}).items()}
    defaults = {"start_ns": start, "end_ns": start + millis * 10**6, "scope": {"name": scope}, "attributes": values}
    return RawSpan("a" * 32, span_id, parent_id, name or span_id, **defaults | fields)


def event(name, attributes):
    values = {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in attributes.items()}
    return {"name": name, "time_ns": 0, "attributes": values}


def traced(function, *args, **kwargs):
    """The trace of one call of a function under our SDK, after the trip through OTLP."""
    with capture() as spans, suppress(RuntimeError):
        function(*args, **kwargs)
    return read_trace(decode(encode_spans(spans).SerializeToString(), False).spans)


def as_a_list_page_fetches(spans, trace):
    def of(kind):
        return [span.span_id for span in trace.spans if span.kind == kind]

    kept = {trace.root_span_id, *of("step")[:1], *of("agent")[:2], *of("llm")[:2], *of("llm")[-3:]}
    return [span for span in spans if span.span_id in kept]
