"""The model of a trace, and how it is read from the spans of any producer."""

from spanloop_evals._traces.conversations import (
    CASE_ID,
    RUN_ID,
    TRIAL_INDEX,
    earlier_turns,
    is_side_work,
    session_turns,
)
from spanloop_evals._traces.dialects.conversation import history
from spanloop_evals._traces.dialects.tool_calls import declared_schemas, has_untraced_tools
from spanloop_evals._traces.entry import agent_view, entry_span, top_span
from spanloop_evals._traces.model import Document, Session, Span, ToolCall, Trace
from spanloop_evals._traces.prices import Prices
from spanloop_evals._traces.raw import Kind, RawSpan, SpanFacts
from spanloop_evals._traces.reading import read_facts, read_trace
from spanloop_evals._traces.sampling import in_sample
from spanloop_evals._traces.tree import outermost, parents_of

__all__ = [
    "CASE_ID",
    "RUN_ID",
    "TRIAL_INDEX",
    "Document",
    "Kind",
    "Prices",
    "RawSpan",
    "Session",
    "Span",
    "SpanFacts",
    "ToolCall",
    "Trace",
    "agent_view",
    "declared_schemas",
    "earlier_turns",
    "entry_span",
    "has_untraced_tools",
    "history",
    "in_sample",
    "is_side_work",
    "outermost",
    "parents_of",
    "read_facts",
    "read_trace",
    "session_turns",
    "top_span",
]
