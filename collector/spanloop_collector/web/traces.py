"""The list of traces, and one trace with its waterfall."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from fastapi import HTTPException, Response

from spanloop_collector.http import paging
from spanloop_collector.http.context import TRACE_ID, TraceId
from spanloop_collector.services.explanations import explain_trace
from spanloop_collector.services.issues.analysis import titles_of_trace
from spanloop_collector.store.admin.deletions import deleted_at
from spanloop_collector.store.review.labels import labels_of, unknown_traces
from spanloop_collector.store.rules.versions import current_rules
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.feedback import get_feedback
from spanloop_collector.store.traces.listing import Sort, list_traces
from spanloop_collector.store.traces.outside_scores import outside_names
from spanloop_collector.store.traces.scores import StoredScore, scores_of_traces
from spanloop_collector.store.traces.spans import get_traces, opened_trace
from spanloop_collector.web import waterfall
from spanloop_collector.web.context import PageContext, Reading
from spanloop_collector.web.errors import Deleted
from spanloop_collector.web.filtering import Filtered, PageNumber, paged
from spanloop_collector.web.formats import iso
from spanloop_collector.web.forms import page_router
from spanloop_collector.web.images import images_in
from spanloop_evals._cases import case_id
from spanloop_evals._traces import Span, Trace, whole_span

router = page_router()

ROWS_PER_PAGE = 5000
DATASET_COOKIE = "spanloop_dataset"  # the one last added to, so that the next trace takes one click


@router.get("/traces")
def trace_list(
    context: Reading, chosen: Filtered, cursor: str | None = None, live: str = "on", sort: Sort = "newest"
) -> Response:
    words = (chosen.where.q or "").lower()
    if re.fullmatch(TRACE_ID, words) and not unknown_traces(context.store, context.project, [words]):
        return context.redirect(f"/traces/{words}")
    limit, after = paging.DEFAULT_LIMIT, paging.position(cursor, paging.BY_TIME)
    listed = list_traces(context.store, context.project, chosen.where, limit + 1, after, sort)
    found = paging.page(listed, limit, lambda trace: trace.position)
    return context.render(
        "traces.html",
        chosen=chosen,
        traces=found["items"],
        next_cursor=found["next_cursor"],
        cursor=cursor,
        live=live != "off",
        datasets=browse.dataset_names(context.store, context.project),
        sort=None if sort == "newest" else sort,
        names=browse.recent_names(context.store, context.project),
        rules=[rule.rule for rule in current_rules(context.store, context.project)]
        + outside_names(context.store, context.project),
    )


@router.get("/traces/{trace_id}")
def trace_page(
    context: Reading, trace_id: str, span: str | None = None, every: bool = False, page: PageNumber | None = None
) -> Response:
    with stored_trace(context, trace_id) as trace:
        return _trace_page(context, trace, span, every, page)


def _trace_page(context: PageContext, trace: Trace, span: str | None, every: bool, page: int | None) -> Response:
    scores = _scores(context, trace.trace_id)
    failed = {score.span_id for score in scores if score.outcome == "fail" and score.span_id}
    chosen = next((each for each in trace.spans if each.span_id == span), None) or waterfall.first_to_read(
        trace, failed
    )
    plumbing = waterfall.plumbing(trace) - {score.span_id for score in scores}
    every = every or chosen.span_id in plumbing
    tree = waterfall.rows(trace, set() if every else plumbing)
    place = next(place for place, row in enumerate(tree) if row.span is chosen)
    return context.render(
        "trace.html",
        trace=trace,
        **paged(tree, page or place // ROWS_PER_PAGE + 1, ROWS_PER_PAGE),
        datasets=browse.dataset_names(context.store, context.project),
        last_dataset=unquote(context.request.cookies.get(DATASET_COOKIE, "picked")),
        case_id=case_id(trace.trace_id),
        length_ms=waterfall.extent_ns(trace)[1] / 1e6,
        plumbing=len(plumbing),
        every=every,
        handovers=waterfall.handovers(trace),
        span=whole_span(chosen),
        scores=scores,
        failed=failed,
        names={each.span_id: each.name for each in trace.spans},
        unscored=[one for one in explain_trace(context.store, context.project, trace) if one.state != "scored"],
        issues=titles_of_trace(context.store, context.project, trace.trace_id),
        labels=labels_of(context.store, context.project, [trace.trace_id]).get(trace.trace_id, []),
        feedback=get_feedback(context.store, context.project, trace.trace_id),
    )


@router.get("/traces/{trace_id}/spans/{span_id}")
def span_pane(context: Reading, trace_id: TraceId, span_id: str) -> Response:
    """Render one span's pane. The other spans are not read, so it is as quick in a large trace as in a small one."""
    return context.render("span.html", span=_span(context, trace_id, span_id), scores=_scores(context, trace_id))


@router.get("/traces/{trace_id}/spans/{span_id}/images/{number}")
def image(context: Reading, trace_id: TraceId, span_id: str, number: int) -> Response:
    found = images_in(_span(context, trace_id, span_id))
    if not 0 <= number < len(found):
        raise HTTPException(404, "there is no such image")
    media_type, data = found[number]
    headers = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox", "cache-control": "no-store"}
    return Response(base64.b64decode(data[: len(data) // 4 * 4]), media_type=media_type, headers=headers)


def _span(context: PageContext, trace_id: str, span_id: str) -> Span:
    found = get_traces(context.store, context.project, [trace_id], only={trace_id: [span_id]})
    if not found:
        raise HTTPException(404, "there is no such span")
    return found[trace_id].spans[0]


@contextmanager
def stored_trace(context: PageContext, trace_id: str) -> Iterator[Trace]:
    if re.fullmatch(TRACE_ID, trace_id):
        with opened_trace(context.store, context.project, trace_id.lower()) as trace:
            if trace is not None:
                yield trace
                return
        if at_ns := deleted_at(context.store, context.project, trace_id.lower()):
            raise Deleted(404, f"there is no trace {trace_id} any more: it was deleted on request on {iso(at_ns)[:10]}")
    raise HTTPException(
        404, f"there is no trace {trace_id[:64]}: it has not arrived yet, or it is older than traces are kept"
    )


def _scores(context: PageContext, trace_id: str) -> list[StoredScore]:
    return scores_of_traces(context.store, context.project, [trace_id], details=True).get(trace_id, [])
