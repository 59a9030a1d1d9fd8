"""From spans as they were sent to the one model of a trace."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from spanloop_evals._data import dig, first, label, parse, text_of
from spanloop_evals._traces.dialects import context, dialect_of, messages, sdk
from spanloop_evals._traces.dialects.conversation import final_reply, last_user_text, question_and_answer
from spanloop_evals._traces.dialects.payloads import error_in_result, read_documents
from spanloop_evals._traces.dialects.tool_calls import executed_calls
from spanloop_evals._traces.dialects.usage import output_with_reasoning
from spanloop_evals._traces.model import Span, Trace
from spanloop_evals._traces.prices import Prices
from spanloop_evals._traces.raw import RawSpan, SpanFacts
from spanloop_evals._traces.repeats import mark_repeated_model_calls
from spanloop_evals._traces.totals import add_usage
from spanloop_evals._traces.tree import outermost, parents_of
from spanloop_evals._traces.turns import add_question_and_answer

_DEFAULT_PRICES = Prices()
_MAX_COST_USD = 1e9
_UNIQUE_ID_LENGTH = 16


def read_facts(raw: RawSpan, prices: Prices | None = None) -> SpanFacts:
    """Return the facts that the store indexes. This never raises, whatever the attributes hold."""
    attributes = raw.attributes
    facts = SpanFacts("other", raw.name)
    if raw.status_code == 2 or (raw.status_code == 0 and "error.type" in attributes):
        facts.failed = raw.status_code == 2 or "spanloop.ending" not in attributes
    dialect_of(attributes).facts(raw, facts)
    if not context.KEYS.isdisjoint(attributes):
        context.read_context(attributes, facts)
    kind = facts.kind
    if kind == "tool":
        facts.tool_name = facts.tool_name or facts.name
        facts.failed = facts.failed or _returned_error(attributes) is not None
    elif kind == "agent":
        facts.agent_name = facts.agent_name or facts.name.removeprefix("invoke_agent ")
    if facts.response_id is not None:
        if kind != "llm":
            facts.response_id = None
        elif len(facts.response_id) < _UNIQUE_ID_LENGTH:  # Ollama's "chatcmpl-417" repeats within a long run
            facts.response_id += f"/{facts.input_tokens}"
    if facts.input_tokens is None and facts.output_tokens is None:
        facts.cost_usd = facts.cached_input_tokens = facts.cache_write_tokens = None
        return facts
    if facts.model is not None:
        if kind == "llm" and facts.total_tokens and facts.input_tokens is not None and facts.output_tokens is not None:
            facts.output_tokens = output_with_reasoning(
                facts.model, facts.input_tokens, facts.output_tokens, facts.total_tokens
            )
        cost = (prices or _DEFAULT_PRICES).cost(
            facts.model,
            facts.input_tokens or 0,
            facts.output_tokens or 0,
            facts.cached_input_tokens or 0,
            facts.cache_write_tokens or 0,
            facts.provider,
            raw.start_ns,
        )
        if cost is not None:
            facts.cost_usd = cost
            return facts
    if facts.cost_usd is not None and not 0 <= facts.cost_usd <= _MAX_COST_USD:  # the producer's own figure
        facts.cost_usd = None
    return facts


def read_trace(
    spans: Iterable[RawSpan], costs: Mapping[str, float | None] | None = None, prices: Prices | None = None
) -> Trace:
    """Build a trace from its spans, in any order and with any repeats. `costs`, by span id, win over `prices`."""
    raws = _distinct(spans)
    if not raws:
        raise ValueError("a trace has at least one span")
    facts = {
        span_id: read_facts(raw, _NO_PRICES if costs and span_id in costs else prices) for span_id, raw in raws.items()
    }
    for span_id in facts.keys() & (costs or {}).keys():
        facts[span_id].cost_usd = (costs or {})[span_id]
    read = [_read_span(raw, facts[span_id]) for span_id, raw in raws.items()]
    top = min(read, key=lambda span: (span.parent_id is not None) + (span.parent_id in raws))
    rootless = top.parent_id is not None
    roots_first = sorted(read, key=lambda span: (span.parent_id is not None, span.start_ns, span.span_id))
    ranked = [facts[span.span_id] for span in roots_first]
    extent_ns = max(span.end_ns for span in read) - read[0].start_ns
    trace = Trace(
        trace_id=top.trace_id,
        name=top.name,
        service=top.service,
        version=label(top.resource.get("service.version")),
        session_id=next((each.session_id for each in ranked if each.session_id), None),
        user_id=next((each.user_id for each in ranked if each.user_id), None),
        tags=sorted({tag for each in ranked for tag in each.tags}),
        metadata=_metadata(top, roots_first),
        variants={test: arm for each in reversed(ranked) for test, arm, *_ in each.variants},
        origin=next((each.origin for each in ranked if each.origin), None),
        root_span_id=top.span_id,
        rootless=rootless,
        start_ns=read[0].start_ns,
        duration_ms=max(extent_ns, 0) / 1e6 if rootless else top.duration_ms,
        error=top.error,
        error_spans=sum(each.failed for each in ranked),
        spans=read,
        tool_calls=executed_calls(read, raws),
    )
    trace.input, trace.output = question_and_answer(top, read)
    parents = parents_of(read)
    add_usage(trace, facts, parents)
    mark_repeated_model_calls(read, facts)
    # A retriever inside another is a stage of it: the agent saw only what the outer one returned.
    trace.documents = [d for span in outermost([s for s in read if s.documents], parents) for d in span.documents]
    return add_question_and_answer(trace)


class _NoPrices(Prices):
    """Prices that know no model. They spare a process that is given every cost from loading the list."""

    def cost(self, *args: Any, **kwargs: Any) -> None:
        return None


_NO_PRICES = _NoPrices()


def _distinct(spans: Iterable[RawSpan]) -> dict[str, RawSpan]:
    """Return one copy of each span by id, in order of start, an enclosing span first."""
    found: dict[str, RawSpan] = {}
    for raw in spans:
        other = found.setdefault(raw.span_id, raw)
        if other is not raw and other != raw:
            found[raw.span_id] = max(other, raw, key=lambda each: (each.end_ns, len(each.attributes), repr(each)))
    return {
        raw.span_id: raw for raw in sorted(found.values(), key=lambda raw: (raw.start_ns, -raw.end_ns, raw.span_id))
    }


def _read_span(raw: RawSpan, facts: SpanFacts) -> Span:
    span = Span(
        trace_id=raw.trace_id,
        span_id=raw.span_id,
        parent_id=raw.parent_id,
        name=facts.name,
        kind=facts.kind,
        service=label(raw.resource.get("service.name")),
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


def _returned_error(attributes: dict[str, Any]) -> str | None:
    """Return the message of a tool that reported its failure in its result, as MCP's do."""
    result = first(attributes, "gen_ai.tool.call.result", "output.value")
    is_marked = isinstance(result, str) and ('"isError"' in result or '"is_error"' in result)
    return error_in_result(parse(result)) if is_marked else None


def _error(raw: RawSpan) -> str:
    exception: Any = next((e.get("attributes", {}) for e in reversed(raw.events) if e.get("name") == "exception"), {})
    kind = text_of(dig(exception, "exception.type") or raw.attributes.get("error.type"))
    message = text_of(
        dig(exception, "exception.message")
        or raw.status_message.partition("Traceback (most recent call last)")[0].strip()
        or first(raw.attributes, "error.message", "langfuse.observation.status_message")
        or raw.status_message.strip().rpartition("\n")[2]
        or _returned_error(raw.attributes)
    )
    if message.startswith(kind.rpartition(".")[2] + ":"):
        return message
    return ": ".join(filter(None, (kind, message))) or "error"


def _metadata(top: Span, roots_first: list[Span]) -> dict[str, Any]:
    """Return the trace's metadata.

    Frameworks put their own bookkeeping in the metadata of inner spans, so only our SDK's is taken from those.
    """
    sources = [span for span in reversed(roots_first) if "spanloop.metadata" in span.attributes]
    sources += [span for span in roots_first if span.kind == "agent"][:1] if top.kind == "other" else []
    return {key: value for span in (*sources, top) for key, value in context.read_metadata(span.attributes).items()}
