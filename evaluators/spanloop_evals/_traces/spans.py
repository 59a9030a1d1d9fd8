"""From one span as it was sent to the span that evaluators see."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import dig, first, label, text_of
from spanloop_evals._traces.dialects import dialect_of, messages, sdk
from spanloop_evals._traces.dialects.conversation import final_reply, last_user_text
from spanloop_evals._traces.dialects.payloads import read_documents
from spanloop_evals._traces.facts import returned_error
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import RawSpan, SpanFacts


def read_span(raw: RawSpan, facts: SpanFacts) -> Span:
    span = Span(
        trace_id=raw.trace_id,
        span_id=raw.span_id,
        parent_id=raw.parent_id,
        name=facts.name,
        kind=facts.kind,
        service=facts.service,
        start_ns=raw.start_ns,
        end_ns=raw.end_ns,
        duration_ms=max(raw.end_ns - raw.start_ns, 0) / 1e6,
        error=_error(raw) if facts.failed else None,
        model=facts.model,
        tool_name=facts.tool_name,
        agent_name=facts.agent_name,
        input_tokens=facts.input_tokens,
        output_tokens=facts.output_tokens,
        cached_input_tokens=facts.cached_input_tokens,
        cost_usd=facts.cost_usd,
        attributes=raw.attributes,
        events=raw.events,
        links=raw.links,
        resource=raw.resource,
        dropped=raw.dropped,
        library=label(raw.scope.get("name")),
    )
    dialect_of(raw.attributes).content(raw, span)
    sdk.restore_exact(raw, span)  # first for messages and documents to be derived from, then to have the last word
    _complete(span)
    sdk.restore_exact(raw, span)
    return span


def _complete(span: Span) -> None:
    """Derive messages from values and values from messages, so that every producer's span has both."""
    if span.kind == "llm":
        span.input_messages = span.input_messages or messages.request_messages(span.input)
        span.output_messages = span.output_messages or messages.response_messages(span.output)
        if span.input_messages:
            span.input = [messages.message_json(message) for message in span.input_messages]
        if any(not call.hosted for message in span.output_messages for call in message.tool_calls):
            span.output = [messages.message_json(message) for message in span.output_messages]
        elif span.output_messages:
            span.output = final_reply(span.output_messages)
        return
    if span.input is None:
        span.input = last_user_text(span.input_messages)
    if span.output is None:
        span.output = final_reply(span.output_messages)
    if span.kind == "retriever" and not span.documents:
        span.documents = read_documents(span.output)


def _error(raw: RawSpan) -> str:
    exception: Any = next((e.get("attributes", {}) for e in reversed(raw.events) if e.get("name") == "exception"), {})
    kind = text_of(dig(exception, "exception.type") or raw.attributes.get("error.type"))
    message = text_of(
        dig(exception, "exception.message")
        or raw.status_message.partition("Traceback (most recent call last)")[0].strip()
        or first(raw.attributes, "error.message", "langfuse.observation.status_message")
        or raw.status_message.strip().rpartition("\n")[2]
        or returned_error(raw.attributes)
    )
    if message.startswith(kind.rpartition(".")[2] + ":"):
        return message
    return ": ".join(filter(None, (kind, message))) or "error"
