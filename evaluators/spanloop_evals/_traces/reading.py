"""From spans as they were sent to the one model of a trace."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from spanloop_evals._traces.dialects import sdk
from spanloop_evals._traces.dialects.conversation import question_and_answer
from spanloop_evals._traces.dialects.tool_calls import executed_calls
from spanloop_evals._traces.facts import read_facts
from spanloop_evals._traces.large_spans import Packer
from spanloop_evals._traces.model import Span, Trace
from spanloop_evals._traces.outline import outline_of
from spanloop_evals._traces.prices import NO_PRICES, Prices
from spanloop_evals._traces.raw import RawSpan, SpanFacts
from spanloop_evals._traces.repeats import repeated_model_calls, same_calls
from spanloop_evals._traces.spans import read_span
from spanloop_evals._traces.tree import outermost
from spanloop_evals._traces.turns import add_question_and_answer


class TraceReader:
    """Builds a trace one span at a time, so that a long one is never in memory as it was sent."""

    def __init__(self) -> None:
        self._facts: dict[str, SpanFacts] = {}
        self._spans: dict[str, Span] = {}
        self._exact: set[str] = set()  # the spans whose values our own decorators recorded
        self._packer = Packer()

    @property
    def held_bytes(self) -> int:
        """About how much text the trace holds so far, with an allowance for each span."""
        return self._packer.held_bytes

    def add(self, raw: RawSpan, prices: Prices | None = None) -> None:
        """Add a span, in place of any earlier one with its id."""
        self._add(raw, read_facts(raw, prices))

    def add_priced(self, raw: RawSpan, cost_usd: float | None) -> None:
        """Add a span whose cost was worked out when it was received."""
        facts = read_facts(raw, NO_PRICES)
        facts.cost_usd = cost_usd
        self._add(raw, facts)

    def _add(self, raw: RawSpan, facts: SpanFacts) -> None:
        self._facts[raw.span_id] = facts
        self._spans[raw.span_id] = self._packer.keep(read_span(raw, facts), raw, facts)
        if sdk.is_ours(raw):
            self._exact.add(raw.span_id)

    def trace(self) -> Trace:
        if not self._facts:
            raise ValueError("a trace has at least one span")
        outline, by_id = outline_of(self._facts.values()), self._spans
        spans, top = [by_id[each.span_id] for each in outline.spans], by_id[outline.top.span_id]
        calls = [[by_id[each.span_id] for each in call] for call in same_calls(outline.spans)]
        usage = outline.usage
        trace = Trace(
            trace_id=top.trace_id,
            name=top.name,
            service=top.service,
            version=outline.top.version,
            environment=outline.environment,
            session_id=outline.session_id,
            user_id=outline.user_id,
            tags=outline.tags,
            metadata=outline.metadata,
            variants={test: arm for test, arm, *_ in reversed(outline.variants)},
            origin=outline.origin,
            root_span_id=top.span_id,
            rootless=outline.rootless,
            start_ns=spans[0].start_ns,
            duration_ms=outline.duration_ms,
            error=top.error,
            error_spans=outline.error_spans,
            llm_calls=len(usage.calls),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_input_tokens=usage.cached_input_tokens,
            cost_usd=usage.cost_usd,
            calls_without_usage=(without_usage := usage.calls_without_usage(outline.parents)),
            calls_without_cost=without_usage + sum(each.cost_usd is None for each in usage.counted),
            spans=spans,
            tool_calls=executed_calls(spans, calls, self._exact),
        )
        trace.input, trace.output = question_and_answer(top, spans)
        for span_id, other_id in repeated_model_calls(outline.spans).items():
            by_id[span_id].same_call_as = other_id
        # A retriever inside another is a stage of it: the agent saw only what the outer one returned.
        retrievers = outermost([span for span in spans if span.documents], outline.parents)
        trace.documents = [document for span in retrievers for document in span.documents]
        return add_question_and_answer(trace)


def read_trace(
    spans: Iterable[RawSpan], costs: Mapping[str, float | None] | None = None, prices: Prices | None = None
) -> Trace:
    """Build a trace from its spans, in any order and with any repeats. `costs`, by span id, win over `prices`."""
    reader = TraceReader()
    for raw in _distinct(spans):
        if costs and raw.span_id in costs:
            reader.add_priced(raw, costs[raw.span_id])
        else:
            reader.add(raw, prices)
    return reader.trace()


def _distinct(spans: Iterable[RawSpan]) -> Iterable[RawSpan]:
    """Return one copy of each span: the fullest, whatever the order in which they came."""
    found: dict[str, RawSpan] = {}
    for raw in spans:
        other = found.setdefault(raw.span_id, raw)
        if other is not raw and other != raw:
            found[raw.span_id] = max(other, raw, key=lambda each: (each.end_ns, len(each.attributes), repr(each)))
    return found.values()
