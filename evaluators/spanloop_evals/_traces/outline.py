"""A trace's shape and figures, from its spans' facts alone. Lists, rules and opened traces take them from here."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from spanloop_evals._traces.raw import SpanFacts
from spanloop_evals._traces.totals import Usage, usage_of


@dataclass(slots=True)
class Outline:
    spans: list[SpanFacts]  # in order of start, an enclosing span first
    parents: dict[str, str | None]
    top: SpanFacts  # a root, or else a span whose parent is missing
    rootless: bool
    duration_ms: float
    environment: str | None
    session_id: str | None
    user_id: str | None
    tags: list[str]
    variants: list[tuple[str, str, str, str]]  # the root's first
    origin: str | None
    metadata: dict[str, Any]
    error_spans: int
    usage: Usage

    @property
    def is_complete(self) -> bool:
        """Tell whether every span that the SDK announced with the root is here."""
        return not self.rootless and self.top.trace_spans == len(self.spans)

    def preview_span_ids(self) -> list[str]:
        """Return the ids of the spans that can hold the question and the answer, the top span's first."""
        calls, agents, steps = (
            [span.span_id for span in self.spans if span.kind == kind] for kind in ("llm", "agent", "step")
        )
        return list(dict.fromkeys([self.top.span_id, *agents[:2], *steps[:1], *calls[:2], *calls[-3:]]))


def outline_of(facts: Iterable[SpanFacts]) -> Outline:
    """Return the outline of a trace, given one copy of each of its spans."""
    spans = sorted(facts, key=lambda span: (span.start_ns, -span.end_ns, span.span_id))
    parents = {span.span_id: None if span.parent_id == span.span_id else span.parent_id for span in spans}
    top = spans[0]
    if top.parent_id is not None:
        top = min(spans, key=lambda span: (span.parent_id is not None) + (span.parent_id in parents))
    rootless = top.parent_id is not None
    length_ns = max(span.end_ns for span in spans) - spans[0].start_ns if rootless else top.end_ns - top.start_ns
    # The root's word on whose trace it is wins over another span's, and an earlier span's over a later one's.
    ranked = sorted(
        (s for s in spans if s.session_id or s.user_id or s.tags or s.variants or s.origin or s.metadata),
        key=lambda span: (span.parent_id is not None, span.start_ns, span.span_id),
    )
    return Outline(
        spans=spans,
        parents=parents,
        top=top,
        rootless=rootless,
        duration_ms=max(length_ns, 0) / 1e6,
        environment=top.environment or next((span.environment for span in spans if span.environment), None),
        session_id=next((span.session_id for span in ranked if span.session_id), None),
        user_id=next((span.user_id for span in ranked if span.user_id), None),
        tags=sorted({tag for span in ranked for tag in span.tags}),
        variants=list(dict.fromkeys(choice for span in ranked for choice in span.variants)),
        origin=next((span.origin for span in ranked if span.origin), None),
        metadata=_metadata(top, spans, ranked),
        error_spans=sum([span.failed for span in spans]),
        usage=usage_of(spans, parents),
    )


def _metadata(top: SpanFacts, spans: list[SpanFacts], ranked: list[SpanFacts]) -> dict[str, Any]:
    """Return the trace's metadata.

    Frameworks put their own bookkeeping in the metadata of inner spans, so only our SDK's is taken from those.
    """
    sources = [span for span in reversed(ranked) if span.has_own_metadata]
    if top.kind == "other":
        sources += [span for span in spans if span.kind == "agent"][:1]
    return {key: value for span in (*sources, top) if span.metadata for key, value in span.metadata.items()}
