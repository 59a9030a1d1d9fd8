"""Trace an AI agent with OpenTelemetry spans."""

from ._carry import carry
from ._decorators import agent, llm, retriever, step, tool
from ._scope import context, headers
from ._scores import feedback, score
from ._setup import dropped_spans, flush, init, shutdown
from ._span import Span
from ._tracing import current_span, span
from ._variant import variant

__all__ = [
    "Span",
    "agent",
    "carry",
    "context",
    "current_span",
    "dropped_spans",
    "feedback",
    "flush",
    "headers",
    "init",
    "llm",
    "retriever",
    "score",
    "shutdown",
    "span",
    "step",
    "tool",
    "variant",
]
