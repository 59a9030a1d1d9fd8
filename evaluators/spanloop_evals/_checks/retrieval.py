"""Checks of what was retrieved, against the sources that are known to be relevant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spanloop_evals._checks.definition import (
    Positive,
    Share,
    Texts,
    define_check,
    factory,
    fail,
    inner_span,
    listed,
    quoted,
    skip,
    traces_of,
    wanted,
)
from spanloop_evals._data import label, text_of
from spanloop_evals._evaluation import Evaluator, Score
from spanloop_evals._traces import Document, Session, Span, Trace

_SOURCE_KEYS = ("id", "doc_id", "document_id", "source", "url", "uri", "path", "file_path", "file_name", "title")
_Rankings = list[list[Document]]  # one for each retrieval, best first


def _names(document: Document) -> set[str]:
    """Return what a case may call a document: its id, source or file name, or its text where it has nothing else."""
    names = {name for value in (document.id, *map(document.metadata.get, _SOURCE_KEYS)) if (name := label(value))}
    return names | {name.rpartition("/")[2] for name in names} or {document.content or ""}


def _rankings(trace: Trace) -> _Rankings:
    seen = set(map(id, trace.documents))
    spans = [span for span in trace.spans if span.documents and id(span.documents[0]) in seen]
    return [span.documents for span in spans] or ([trace.documents] if trace.documents else [])


def _retrieval_check(claim: str, sources: Any, verdict: Callable[[_Rankings, set[str]], Score]) -> Callable[..., Score]:
    def check(
        trace: Trace | None = None, expected: Any = None, span: Span | None = None, session: Session | None = None
    ) -> Score:
        if not (target := wanted(sources, expected, "sources")):
            return skip("the case has no expected sources")
        inner, traces = inner_span(span, trace), traces_of(trace, session)
        if not traces and not inner:
            return skip("there is no trace to evaluate")
        if inner and inner.kind == "retriever":
            spans, rankings = [inner], [inner.documents] if inner.documents else []
        else:
            spans = [each for trace in traces for each in trace.spans if each.kind == "retriever"]
            rankings = [ranking for trace in traces for ranking in _rankings(trace)]
        if not rankings and any(each.output is None and not each.error for each in spans):
            return skip("the retrieved documents were not recorded")
        return verdict(rankings, set(map(text_of, listed(target))))

    check.__name__ = claim
    return check


def _recall(rankings: _Rankings, relevant: set[str], k: int | None, at_least: float) -> Score:
    missing = relevant.difference(*(_names(document) for ranking in rankings for document in ranking[:k]))
    recall = (len(relevant) - len(missing)) / len(relevant)
    if recall >= at_least:
        return Score(True, value=recall)
    where = "nothing was retrieved, so not" if not rankings else f"not in the top {k}:" if k else "not retrieved:"
    return fail("incomplete", f"recall is {recall:.2f}; {where} {quoted(sorted(missing))}", recall)


@factory
def recall_at_k(
    k: Positive,
    sources: Texts | None = None,
    *,
    at_least: Share = 1.0,
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if at least this share of the sources, by default the case's, is among the first `k` of some retrieval."""
    check = _retrieval_check("recall_at_k", sources, lambda found, relevant: _recall(found, relevant, k, at_least))
    return define_check(check, name, guardrail, k, sources, at_least, needs_expected=sources is None)


@factory
def expected_sources(sources: Texts | None = None, *, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if every source, by default of the case's `sources`, was retrieved, at any rank."""
    check = _retrieval_check("expected_sources", sources, lambda found, relevant: _recall(found, relevant, None, 1))
    return define_check(check, name, guardrail, sources, needs_expected=sources is None)


@factory
def precision_at_k(
    k: Positive,
    sources: Texts | None = None,
    *,
    at_least: Share = 0.5,
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if at least this share of the first `k` places holds one of the sources, on average over the retrievals."""

    def verdict(rankings: _Rankings, relevant: set[str]) -> Score:
        hits = sum(not relevant.isdisjoint(_names(document)) for ranking in rankings for document in ranking[:k])
        places = k * max(len(rankings), 1)
        if (precision := hits / places) >= at_least:
            return Score(True, value=precision)
        reason = f"precision is {precision:.2f}, below {at_least:g}: {hits} of {places} places hold an expected source"
        return fail("incomplete", reason, precision)

    check = _retrieval_check("precision_at_k", sources, verdict)
    return define_check(check, name, guardrail, k, sources, at_least, needs_expected=sources is None)
