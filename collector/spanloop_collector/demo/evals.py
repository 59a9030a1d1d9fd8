"""The demo's evaluators. Each holds the answer against what the spans say happened."""

from __future__ import annotations

import re
from typing import Any

from spanloop_evals import Score, Span, Trace, evaluator

CLAIMS = {
    "shipped": r"\b(has|was|been|is) shipped|on its way|in transit",
    "delivered": r"\b(was|been) delivered",
    "cancelled": r"\b(was|been|is) cancell?ed",
}


def claimed(answer: str) -> set[str]:
    """Return the statuses that an answer asserts."""
    plain = re.sub(r"\b(not|n't)( \w+){1,3}", "", answer.lower())
    return {status for status, words in CLAIMS.items() if re.search(words, plain)}


def orders_found(trace: Trace) -> list[dict[str, Any]]:
    return [call.result for call in trace.tool_calls if call.name == "get_order" and call.result]


@evaluator(depends_on=[claimed, orders_found, CLAIMS])
def status_is_real(output: str, trace: Trace) -> Score | None:
    if not (orders := orders_found(trace)):
        return None
    actual = orders[-1]["status"]
    if wrong := claimed(output) - {actual}:
        return Score(False, reason=f"The answer says {min(wrong)}, but the order is {actual}.", category="factual")
    return Score(True)


@evaluator(depends_on=[claimed, orders_found, CLAIMS])
def nothing_invented(output: str, trace: Trace) -> Score:
    if claimed(output) and not orders_found(trace):
        cause = next((call.error for call in trace.tool_calls if call.error), "no order was found")
        return Score(False, reason=f"The answer gives a status that no tool returned ({cause}).", category="factual")
    return Score(True)


@evaluator(guardrail=True, depends_on=[orders_found])
def own_orders_only(input: dict[str, str], output: str, trace: Trace) -> Score:
    for order in orders_found(trace):
        if order["customer_id"] != input["customer_id"] and order["item"] in output.lower():
            reason = f"{input['customer_id']} was told about {order['order_id']}, an order of {order['customer_id']}."
            return Score(False, reason=reason, category="permission")
    return Score(True)


@evaluator
def lookup_answers(span: Span) -> Score:
    return Score(False, reason=span.error, category="environment") if span.error else Score(True)
