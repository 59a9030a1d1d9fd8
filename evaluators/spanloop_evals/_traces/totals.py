"""A trace's totals, with each model call counted once. The store repeats these rules in SQL."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from spanloop_evals._traces.model import Span, Trace
from spanloop_evals._traces.raw import SpanFacts

_Number = TypeVar("_Number", int, float)


def add_usage(trace: Trace, facts: dict[str, SpanFacts], parents: Mapping[str, str | None]) -> None:
    with_usage = [key for key, each in facts.items() if each.input_tokens is not None or each.output_tokens is not None]
    counted = _one_per_response(_innermost(with_usage, parents), facts)
    trace.input_tokens = _total(facts[key].input_tokens for key in counted)
    trace.output_tokens = _total(facts[key].output_tokens for key in counted)
    trace.cached_input_tokens = _total(facts[key].cached_input_tokens for key in counted)
    trace.cost_usd = _total(facts[key].cost_usd for key in counted)
    calls = _innermost([key for key, each in facts.items() if each.kind == "llm" and not each.stub], parents)
    calls = _one_per_response(calls, facts)
    trace.llm_calls = len(calls)

    # A call is accounted for by its own usage, a twin's, or that of a counted span around it.
    responses = {facts[key].response_id for key in counted} - {None}
    covered = _within(set(counted), calls, parents)
    trace.calls_without_usage = sum(
        not (key in covered or facts[key].response_id in responses or facts[key].failed) for key in calls
    )
    trace.calls_without_cost = trace.calls_without_usage + sum(facts[key].cost_usd is None for key in counted)


def _innermost(span_ids: list[str], parents: Mapping[str, str | None]) -> list[str]:
    """Those with none of the others beneath them."""
    above: set[str] = set()
    for span_id in span_ids:
        parent = parents.get(span_id)
        while parent is not None and parent != span_id and parent not in above:
            above.add(parent)
            parent = parents.get(parent)
    return [span_id for span_id in span_ids if span_id not in above]


def _within(ancestors: set[str], span_ids: Iterable[str], parents: Mapping[str, str | None]) -> set[str]:
    """Those that are one of `ancestors` or beneath one."""
    known: dict[str | None, bool] = {None: False} | dict.fromkeys(ancestors, True)
    found = set()
    for span_id in span_ids:
        path = []
        at: str | None = span_id
        while at is not None and at not in known:
            known[at] = False  # ends a loop
            path.append(at)
            at = parents.get(at)
        known.update(dict.fromkeys(path, known[at]))
        if known[span_id]:
            found.add(span_id)
    return found


def outermost(spans: list[Span], parents: Mapping[str, str | None]) -> list[Span]:
    nested = _within({span.span_id for span in spans}, filter(None, (parents.get(s.span_id) for s in spans)), parents)
    return [span for span in spans if parents.get(span.span_id) not in nested]


def _one_per_response(span_ids: list[str], facts: Mapping[str, SpanFacts]) -> list[str]:
    best = {}
    for span_id in sorted(span_ids, key=lambda key: (facts[key].authority, key)):
        best[facts[span_id].response_id or (span_id,)] = span_id
    return list(best.values())


def _total(values: Iterable[_Number | None]) -> _Number | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
