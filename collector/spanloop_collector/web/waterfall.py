"""A trace's spans as rows of a tree, each with its place on the trace's time line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass
from itertools import chain, pairwise

from spanloop_evals._traces import Span, Trace, parents_of

_NARROWEST = 1.0  # so that the briefest span still shows
_BURYING = 8
_MOST_AGENTS = 50
_OVERLAP_NS = 10**6


@dataclass(slots=True)
class WaterfallRow:
    span: Span
    depth: int
    left: float  # this and the width are in hundredths of the time line
    width: float
    has_children: bool = False


def extent_ns(trace: Trace) -> tuple[int, int]:
    """The time line's start and length. A span with no start would otherwise stretch it back to 1970."""
    timed = [span for span in trace.spans if span.start_ns] or trace.spans
    start = min(span.start_ns for span in timed)
    return start, max(max(span.end_ns, span.start_ns) for span in timed) - start


def plumbing(trace: Trace) -> set[str]:
    """Spans of HTTP, queues and the like that hold nothing to read, where they are enough to bury the agent's own."""
    bare = {
        span.span_id
        for span in trace.spans
        if span.kind == "other" and span.input is span.output is span.error is None
        if span.span_id != trace.root_span_id
    }
    return bare if len(bare) >= _BURYING and any(span.kind != "other" for span in trace.spans) else set()


def rows(trace: Trace, hidden: Set[str] = frozenset()) -> list[WaterfallRow]:
    """Every span that is not hidden once, parents first, whether a parent is missing or the parents form a loop."""
    start, length = extent_ns(trace)
    known = {span.span_id for span in trace.spans}
    children: defaultdict[str | None, list[Span]] = defaultdict(list)
    for span in trace.spans:
        children[span.parent_id if span.parent_id in known else None].append(span)
    placed: list[WaterfallRow] = []
    seen: set[str] = set()
    for top in (*children[None], *trace.spans):
        pending = [(top, 0)]
        while pending:
            span, depth = pending.pop()
            if span.span_id in seen:
                continue
            seen.add(span.span_id)
            if span.span_id not in hidden:
                left = min(max(span.start_ns - start, 0) * 100 / (length or 1), 100 - _NARROWEST)
                width = max(min(span.duration_ms * 1e8 / (length or 1), 100 - left), _NARROWEST)
                placed.append(WaterfallRow(span, depth, round(left, 2), round(width, 2)))
                depth += 1
            pending += [(child, depth) for child in reversed(children[span.span_id])]
    for row, following in pairwise(placed):
        row.has_children = following.depth > row.depth
    return placed


def first_to_read(trace: Trace, failed_ids: Set[str]) -> Span:
    """The span that a rule failed; else where an error began; else the last model call, which tells the most."""
    passed_on = {span.parent_id for span in trace.spans if span.error}
    broken = [span for span in trace.spans if span.error and span.span_id not in passed_on]
    candidates = chain(
        (span for span in trace.spans if span.span_id in failed_ids),
        reversed(broken) if trace.error else (span for span in broken if span.kind != "other"),
        (span for span in reversed(trace.spans) if span.kind == "llm" and span.input_messages),
        (span for span in trace.spans if span.span_id == trace.root_span_id),
    )
    return next(candidates)


def handovers(trace: Trace) -> list[tuple[str, bool, Span]]:
    """Return each change of agent: who had the work, whether they waited for it to come back, and who took it."""
    parents, by_id = parents_of(trace.spans), {span.span_id: span for span in trace.spans}
    agents = sorted(
        (span for span in trace.spans if span.kind == "agent" and not span.same_call_as), key=lambda span: span.start_ns
    )
    found, last_inside = [], dict[str | None, Span]()
    for agent in agents[:_MOST_AGENTS]:
        outer, through_tool = parents.get(agent.span_id), False
        while outer and outer in by_id and by_id[outer].kind != "agent":
            through_tool = through_tool or by_id[outer].kind == "tool"
            outer = parents.get(outer)
        before = None if through_tool else last_inside.get(outer)
        is_called = before is None or before.end_ns > agent.start_ns + _OVERLAP_NS
        giver = by_id.get(outer or "") if is_called else before
        if giver and (name := giver.agent_name or giver.name) != (agent.agent_name or agent.name):
            found.append((name, is_called, agent))
        last_inside[outer] = agent
    return found
