"""A trace's totals, with each model call counted once. The store repeats these rules in SQL."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from spanloop_evals._traces.model import Trace
from spanloop_evals._traces.raw import SpanFacts
from spanloop_evals._traces.tree import innermost, within

_Number = TypeVar("_Number", int, float)


def add_usage(trace: Trace, facts: dict[str, SpanFacts], parents: Mapping[str, str | None]) -> None:
    with_usage = [key for key, each in facts.items() if each.input_tokens is not None or each.output_tokens is not None]
    counted = _one_per_response(innermost(with_usage, parents), facts)
    trace.input_tokens = _total(facts[key].input_tokens for key in counted)
    trace.output_tokens = _total(facts[key].output_tokens for key in counted)
    trace.cached_input_tokens = _total(facts[key].cached_input_tokens for key in counted)
    trace.cost_usd = _total(facts[key].cost_usd for key in counted)
    calls = innermost([key for key, each in facts.items() if each.kind == "llm" and not each.stub], parents)
    calls = _one_per_response(calls, facts)
    trace.llm_calls = len(calls)

    # A call is accounted for by its own usage, a twin's, or that of a counted span around it.
    responses = {facts[key].response_id for key in counted} - {None}
    covered = within(set(counted), calls, parents)
    trace.calls_without_usage = sum(
        not (key in covered or facts[key].response_id in responses or facts[key].failed) for key in calls
    )
    trace.calls_without_cost = trace.calls_without_usage + sum(facts[key].cost_usd is None for key in counted)


def _one_per_response(span_ids: list[str], facts: Mapping[str, SpanFacts]) -> list[str]:
    best = {}
    for span_id in sorted(span_ids, key=lambda key: (facts[key].authority, key)):
        best[facts[span_id].response_id or (span_id,)] = span_id
    return list(best.values())


def _total(values: Iterable[_Number | None]) -> _Number | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
