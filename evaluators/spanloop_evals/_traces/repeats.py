"""Which spans describe the same call.

A framework, a protocol library, an instrumentor and a decorator may each record one call, as spans nested in one
another. The model call or tool call must still count once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import SpanFacts

_CALLS = ("tool", "llm", "agent")


def same_calls(spans: list[Span], producers: Mapping[str, object]) -> list[list[Span]]:
    """Return the spans of each tool call, outermost first, in order of the calls.

    `producers` says, by span id, what made each span. The same producer again is a tool that calls itself.
    """
    above = _nearest_calls_above(spans)
    beneath: dict[str, Span] = {}
    for span in spans:
        outer = above[span.span_id]
        if span.kind == "tool" and outer is not None and outer is not span and _is_same_tool(outer, span):
            beneath.setdefault(outer.span_id, span)  # a second one is a retry, and so a call of its own
    inner_ids = {span.span_id for span in beneath.values()}
    tools = [span for span in spans if span.kind == "tool"]
    calls: dict[str, list[Span]] = {}
    seen: set[str] = set()
    for outermost in sorted(tools, key=lambda span: span.span_id in inner_ids):  # an inner one is first only in a loop
        call: list[Span] = []
        at: Span | None = outermost
        while at is not None and at.span_id not in seen:
            if not call or producers[at.span_id] in [producers[other.span_id] for other in call]:
                call = calls[at.span_id] = []
            call.append(at)
            seen.add(at.span_id)
            at = beneath.get(at.span_id)
    return [calls[span.span_id] for span in tools if span.span_id in calls]


def mark_repeated_model_calls(spans: list[Span], facts: Mapping[str, SpanFacts]) -> None:
    """Set `same_call_as` on each model span whose call is also recorded by its twin, or by the one span beneath it."""
    calls = [span for span in spans if span.kind == "llm"]
    if len(calls) < 2:
        return
    above = _nearest_calls_above(spans)
    beneath: dict[str, list[Span]] = defaultdict(list)
    for span in calls:
        if (outer := above[span.span_id]) is not None and outer.kind == "llm" and outer is not span:
            beneath[outer.span_id].append(span)
    best: dict[str | None, str] = {}
    for span in sorted(calls, key=lambda span: (facts[span.span_id].authority, span.span_id)):
        if span.span_id not in beneath:
            best[facts[span.span_id].response_id] = span.span_id
    for span in calls:
        if len(inner := beneath.get(span.span_id, [])) == 1:
            span.same_call_as = inner[0].span_id
        elif (response_id := facts[span.span_id].response_id) and best.get(response_id) != span.span_id:
            span.same_call_as = best.get(response_id)


def _is_same_tool(outer: Span, inner: Span) -> bool:
    if outer.kind != "tool":
        return False
    outer_name, inner_name = outer.tool_name or outer.name, inner.tool_name or inner.name
    # Frameworks put a server's name before the names of its tools.
    return outer_name == inner_name or ("mcp.method.name" in inner.attributes and outer_name.endswith(inner_name))


def _nearest_calls_above(spans: list[Span]) -> dict[str, Span | None]:
    """Map each span's id to the nearest tool, model call or agent above it."""
    by_id = {span.span_id: span for span in spans}
    found: dict[str, Span | None] = {}
    for span in spans:
        path = []
        at: Span | None = span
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
