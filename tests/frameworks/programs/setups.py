"""The ways in which a program may come to be traced. Each program here calls `set_up` before it imports its framework.

A program takes the set-up's name and runs every variant of its agent. A variant's question is its name.
"""

import importlib
import json
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import spanloop

SETUP = sys.argv[1]
_exporter = InMemorySpanExporter()
_tracer = trace.NoOpTracer()


def openinference(*names):
    """What the manual of each instrumentor says to write."""

    def instrument(**provider):
        for name in names:
            module, _, kind = name.partition(":")
            getattr(importlib.import_module(f"openinference.instrumentation.{module}"), kind)().instrument(**provider)

    return instrument


def set_up(instrument):
    global _tracer
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(_exporter))
    if SETUP in ("beside a host", "instrumented before"):
        trace.set_tracer_provider(provider)
        _tracer = trace.get_tracer("host")
    if SETUP == "instrumented before":
        instrument()
    spanloop.init()
    if SETUP == "instrumented after":
        instrument()
    if SETUP == "instrumented after, into another provider":
        instrument(tracer_provider=provider)


def request():
    """The host's span for a request, if it has a provider."""
    return _tracer.start_as_current_span("POST /chat")


def query():
    """The host's span for work inside a tool."""
    _tracer.start_span("SELECT orders").end()


def tools(decorated):
    def get_order(order_id: str) -> dict[str, str]:
        """Look an order up."""
        query()
        return {"status": "pending"}

    def cancel_order(order_id: str, reason: str) -> str:
        """Cancel an order."""
        query()
        return "cancelled"

    if decorated:
        return [spanloop.tool(get_order, read_only=True), spanloop.tool(cancel_order)]
    return [get_order, cancel_order]


def shop(decorated=False):
    from mcp.server import MCPServer

    server = MCPServer("shop", log_level="ERROR")
    for tool in tools(decorated):
        server.tool()(tool)
    return server


def finish():
    """Deliver to the collector, and print what the host's own exporter got."""
    assert spanloop.flush(60)
    print(json.dumps([json.loads(span.to_json()) for span in _exporter.get_finished_spans()]))
