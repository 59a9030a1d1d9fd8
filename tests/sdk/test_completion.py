"""A root says how many spans its trace has, only where no more can follow."""

import pytest
from opentelemetry import trace
from opentelemetry.trace import SpanKind

import spanloop


def announced(sink, work):
    spanloop.init(endpoint=sink.url, environment="staging")
    with spanloop.span("root"):
        with spanloop.span("step"), trace.get_tracer("library").start_as_current_span("foreign"):
            pass
        work()
    spanloop.flush()
    (root,) = [span for span in sink.spans() if span.name == "root"]
    assert root.resource["deployment.environment.name"] == "staging"
    return root.attributes.get("spanloop.trace.spans")


def test_a_root_that_ends_last_counts_its_spans_and_other_libraries(sink):
    assert announced(sink, lambda: None) == len(sink.spans()) == 3


@pytest.mark.parametrize(
    "work",
    [
        spanloop.headers,
        lambda: spanloop.carry(print),
        lambda: trace.get_tracer("library").start_span("still open"),
        lambda: trace.get_tracer("library").start_span("GET", kind=SpanKind.CLIENT).end(),
    ],
    ids=["headers", "carry", "an open span", "a request"],
)
def test_it_says_nothing_where_more_may_come(sink, work):
    assert announced(sink, work) is None
