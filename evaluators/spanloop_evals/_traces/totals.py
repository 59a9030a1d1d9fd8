"""A trace's model calls and their usage, with each call counted once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from spanloop_evals._traces.raw import SpanFacts
from spanloop_evals._traces.tree import innermost, within

_Number = TypeVar("_Number", int, float)


@dataclass(slots=True)
class Usage:
    calls: list[SpanFacts]  # one span for each model call
    counted: list[SpanFacts]  # the spans whose usage adds up to the totals
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cost_usd: float | None

    def calls_without_usage(self, parents: Mapping[str, str | None]) -> int:
        """Count the calls that have no usage of their own, nor a twin's, nor that of a counted span around them."""
        responses = {span.response_id for span in self.counted} - {None}
        covered = within({span.span_id for span in self.counted}, (span.span_id for span in self.calls), parents)
        return sum(not (span.span_id in covered or span.response_id in responses or span.failed) for span in self.calls)


def usage_of(spans: list[SpanFacts], parents: Mapping[str, str | None]) -> Usage:
    reports = [span for span in spans if span.input_tokens is not None or span.output_tokens is not None]
    requests = [span for span in spans if span.kind == "llm" and not span.stub]
    counted = _one_per_call(reports, parents)
    is_same = len(requests) == len(reports) and all(one is other for one, other in zip(requests, reports, strict=True))
    return Usage(counted if is_same else _one_per_call(requests, parents), counted, *totals_of(counted))


def totals_of(counted: list[SpanFacts]) -> tuple[int | None, int | None, int | None, float | None]:
    """Return the input, output and cached tokens of these spans, and their cost. What none reports is None."""
    return (
        _total([span.input_tokens for span in counted if span.input_tokens is not None]),
        _total([span.output_tokens for span in counted if span.output_tokens is not None]),
        _total([span.cached_input_tokens for span in counted if span.cached_input_tokens is not None]),
        _total([span.cost_usd for span in counted if span.cost_usd is not None]),
    )


def _one_per_call(spans: list[SpanFacts], parents: Mapping[str, str | None]) -> list[SpanFacts]:
    """Keep the spans that have none of the others beneath them, and the most trusted of each response."""
    by_id = {span.span_id: span for span in spans}
    best: dict[object, SpanFacts] = {}
    for span_id in innermost(list(by_id), parents):
        span = by_id[span_id]
        other = best.setdefault(key := span.response_id or (span_id,), span)
        if other is not span and (span.authority, span_id) > (other.authority, other.span_id):
            best[key] = span
    return list(best.values())


def _total(known: list[_Number]) -> _Number | None:
    return sum(known) if known else None
