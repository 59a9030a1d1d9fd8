"""Detectors of errors: a crash, a tool that failed, and an answer that passes over such a failure."""

from __future__ import annotations

import re
from collections.abc import Iterator

from spanloop_evals._data import text_of
from spanloop_evals._issues.findings import Finding
from spanloop_evals._traces import Span, Trace, parents_of, reported_error, within

# Signs that an answer admits to a problem, in the languages in which the absence of one can be trusted.
_ADMISSION = re.compile(
    r"sorry|apolog|unfortunate|regret|afraid|unable|cannot|n['’]t\b|\bnot?\b|error|fail|problem|issue|trouble|again"
    r"|unavailable|invalid|insufficient|however|instead|seems|appears|transfer|human|\?",
    re.IGNORECASE,
)
_ENGLISH = re.compile(r"\b(the|your|you|has|have|been|is|was|done|it)\b", re.IGNORECASE)


def failure_of(span: Span) -> str | None:
    """Return the error that a tool or a retriever raised, or that it returned as its result."""
    if span.kind not in ("tool", "retriever") or span.same_call_as:
        return None
    return span.error or (reported_error(span.output) if span.kind == "tool" else None)


def error_findings(trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each error, under the worst thing that came of it. So one fault is one finding."""
    calls = [span for span in trace.spans if span.kind in ("tool", "retriever") and not span.same_call_as]
    failed = {span.span_id: error for span in calls if (error := failure_of(span))}
    cause = _cause_of_crash(trace, failed) if trace.error else None
    if trace.error:
        message = failed.get(cause.span_id) or cause.error if cause else None
        yield Finding(
            "crash", _name(cause) if cause else trace.name, cause.span_id if cause else None, message or trace.error
        )
    # A tool that runs another agent fails with the inner tool's error.
    parents = parents_of(trace.spans) if len(failed) > 1 or cause else {}
    inner = {_ancestor_among(id, parents, failed, error) for id, error in failed.items()} if parents else set()
    if cause:
        inner.add(_ancestor_among(cause.span_id, parents, failed, cause.error or ""))
    for span in calls:
        if span.span_id in failed and span is not cause and span.span_id not in inner:
            is_ignored = span is calls[-1] and not trace.error and _passes_over(trace, span)
            yield Finding(
                "ignored_error" if is_ignored else "tool_error", _name(span), span.span_id, failed[span.span_id]
            )


def _cause_of_crash(trace: Trace, failed: dict[str, str]) -> Span | None:
    """Return the innermost span whose failure ended the run: no call began after it, and nothing inside it failed."""
    last_call_ns = max((span.start_ns for span in trace.spans if span.kind in ("tool", "llm", "retriever")), default=0)
    by_id, parents = {span.span_id: span for span in trace.spans}, parents_of(trace.spans)
    ending = [span for span in trace.spans if (span.error or span.span_id in failed) and span.end_ns >= last_call_ns]
    outer: set[str | None] = set()
    for span in ending:
        id = parents.get(span.span_id)
        while id is not None and id not in outer:
            outer.add(id)
            id = parents.get(id)
    innermost = [span for span in ending if span.span_id not in outer]
    cause = max(innermost, key=lambda span: (span.error == trace.error, span.end_ns), default=None)
    if cause is None:
        return None
    # A request or a query inside a tool is the tool's business, and its failure is the same issue when it is handled.
    tools = (span for span in reversed(ending) if span.span_id in failed)
    around = next((span for span in tools if within({span.span_id}, [cause.span_id], parents)), None)
    return around if around and cause.kind in ("other", "step") else by_id.get(cause.same_call_as or "", cause)


def _ancestor_among(span_id: str, parents: dict[str, str | None], failed: dict[str, str], error: str) -> str | None:
    id = parents.get(span_id)
    for _ in range(50):
        if id is None or (id in failed and error in failed[id]):
            return id
        id = parents.get(id)
    return None


def _passes_over(trace: Trace, failed: Span) -> bool:
    """Tell whether nothing that was said after a failure admits to it. One trace may hold several replies."""
    if not isinstance(trace.answer, str) or not _ENGLISH.search(trace.answer):
        return False
    later = (span for span in trace.spans if span.kind == "llm" and span.start_ns >= failed.end_ns)
    said = [trace.answer, *(text_of(message.content) for span in later for message in span.output_messages)]
    return not any(map(_ADMISSION.search, said))


def _name(span: Span) -> str:
    return span.tool_name or span.agent_name or span.name
