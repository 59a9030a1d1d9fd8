"""The model of a trace, and how it is read from the spans of any producer."""

from spanloop_evals._traces.conversations import TraceSource, earlier_turns, is_side_work, session_turns
from spanloop_evals._traces.dialects.context import CASE_ID, RUN_ID, TRIAL_INDEX
from spanloop_evals._traces.dialects.conversation import history, is_answer_tool, speaks_for_trace
from spanloop_evals._traces.dialects.messages import message_json, request_messages, unwrap_result
from spanloop_evals._traces.dialects.payloads import error_in_result, reported_error
from spanloop_evals._traces.dialects.tool_calls import declared_schemas, has_untraced_tools
from spanloop_evals._traces.dialects.usage import output_with_reasoning
from spanloop_evals._traces.entry import agent_view, entry_span, is_decorated, top_span
from spanloop_evals._traces.facts import deployment_of, read_facts
from spanloop_evals._traces.labels import metadata_labels
from spanloop_evals._traces.large_spans import SPAN_BYTES, derived_from, whole_span
from spanloop_evals._traces.model import Document, Message, Session, Span, ToolCall, Trace
from spanloop_evals._traces.outline import Outline, outline_of
from spanloop_evals._traces.prices import NO_PRICES, Prices
from spanloop_evals._traces.raw import Kind, RawSpan, SpanFacts
from spanloop_evals._traces.reading import TraceReader, read_trace
from spanloop_evals._traces.repeats import same_calls
from spanloop_evals._traces.sampling import in_sample
from spanloop_evals._traces.totals import totals_of
from spanloop_evals._traces.tree import outermost, parents_of, within
from spanloop_evals._traces.turns import answer_of, question_of, reply_in, turn_of

__all__ = [
    "CASE_ID",
    "NO_PRICES",
    "RUN_ID",
    "SPAN_BYTES",
    "TRIAL_INDEX",
    "Document",
    "Kind",
    "Message",
    "Outline",
    "Prices",
    "RawSpan",
    "Session",
    "Span",
    "SpanFacts",
    "ToolCall",
    "Trace",
    "TraceReader",
    "TraceSource",
    "agent_view",
    "answer_of",
    "declared_schemas",
    "deployment_of",
    "derived_from",
    "earlier_turns",
    "entry_span",
    "error_in_result",
    "has_untraced_tools",
    "history",
    "in_sample",
    "is_answer_tool",
    "is_decorated",
    "is_side_work",
    "message_json",
    "metadata_labels",
    "outermost",
    "outline_of",
    "output_with_reasoning",
    "parents_of",
    "question_of",
    "read_facts",
    "read_trace",
    "reply_in",
    "reported_error",
    "request_messages",
    "same_calls",
    "session_turns",
    "speaks_for_trace",
    "top_span",
    "totals_of",
    "turn_of",
    "unwrap_result",
    "whole_span",
    "within",
]
