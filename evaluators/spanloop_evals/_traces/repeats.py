"""Which spans describe the same call.

A framework, a protocol library, an instrumentor and a decorator may each record one call, as spans nested in one
another. The model call or tool call must still count once.
"""

from __future__ import annotations

from collections import defaultdict

from spanloop_evals._traces.raw import SpanFacts

_CALLS = ("tool", "llm", "agent")


def same_calls(spans: list[SpanFacts]) -> list[list[SpanFacts]]:
    """Return the spans of each tool call, outermost first, in order of the calls.

    A nested span from the same producer is a tool that calls itself, and so a call of its own.
    """
    tools = [span for span in spans if span.kind == "tool"]
    if len({span.producer for span in tools}) < 2:
        return [[span] for span in tools]
    above = _nearest_calls_above(spans)
    beneath: dict[str, SpanFacts] = {}
    for span in spans:
        outer = above[span.span_id]
        if span.kind == "tool" and outer is not None and outer is not span and _is_same_tool(outer, span):
            beneath.setdefault(outer.span_id, span)  # a second one is a retry, and so a call of its own
    inner_ids = {span.span_id for span in beneath.values()}
    calls: dict[str, list[SpanFacts]] = {}
    seen: set[str] = set()
    for outermost in sorted(tools, key=lambda span: span.span_id in inner_ids):  # an inner one is first only in a loop
        call: list[SpanFacts] = []
        at: SpanFacts | None = outermost
        while at is not None and at.span_id not in seen:
            if not call or at.producer in [other.producer for other in call]:
                call = calls[at.span_id] = []
            call.append(at)
            seen.add(at.span_id)
            at = beneath.get(at.span_id)
    return [calls[span.span_id] for span in tools if span.span_id in calls]


def repeated_model_calls(spans: list[SpanFacts]) -> dict[str, str]:
    """Map each model span whose call is also recorded by its twin, or by the one span beneath it, to that span."""
    calls = [span for span in spans if span.kind == "llm"]
    if len(calls) < 2:
        return {}
    above = _nearest_calls_above(spans)
    beneath: dict[str, list[SpanFacts]] = defaultdict(list)
    for span in calls:
        if (outer := above[span.span_id]) is not None and outer.kind == "llm" and outer is not span:
            beneath[outer.span_id].append(span)
    ranked = sorted(calls, key=lambda span: (span.authority, span.span_id))
    best = {span.response_id: span.span_id for span in ranked if span.response_id and span.span_id not in beneath}
    repeated = {}
    for span in calls:
        if len(inner := beneath.get(span.span_id, [])) == 1:
            repeated[span.span_id] = inner[0].span_id
        elif (twin := best.get(span.response_id or "", span.span_id)) != span.span_id:
            repeated[span.span_id] = twin
    return repeated


def _is_same_tool(outer: SpanFacts, inner: SpanFacts) -> bool:
    if outer.kind != "tool":
        return False
    outer_name, inner_name = outer.tool_name or outer.name, inner.tool_name or inner.name
    # Frameworks put a server's name before the names of its tools.
    return outer_name == inner_name or (inner.is_mcp and outer_name.endswith(inner_name))


def _nearest_calls_above(spans: list[SpanFacts]) -> dict[str, SpanFacts | None]:
    """Map each span's id to the nearest tool, model call or agent above it."""
    by_id = {span.span_id: span for span in spans}
    found: dict[str, SpanFacts | None] = {}
    for span in spans:
        path = []
        at: SpanFacts | None = span
        nearest = None
        while at is not None:
            if at.span_id in found:
                nearest = found[at.span_id]
                break
            found[at.span_id] = None  # ends a loop
            path.append(at.span_id)
            at = by_id.get(at.parent_id or "")
            if at is not None and at.kind in _CALLS:
                nearest = at
                break
        found.update(dict.fromkeys(path, nearest))
    return found
