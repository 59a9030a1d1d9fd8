"""Figures by tool, model and step, and the spans behind them."""

from __future__ import annotations

from typing import Literal

from fastapi import Response

from spanloop_collector.http import paging
from spanloop_collector.store.traces import browse
from spanloop_collector.store.traces.across import SpanFilter, list_spans, span_figures
from spanloop_collector.store.traces.listing import Sort
from spanloop_collector.web.context import Reading
from spanloop_collector.web.filtering import filter_in
from spanloop_collector.web.forms import page_router

router = page_router()

_MOST_GROUPS = 200
_SPANS_SHOWN = 20
_KINDS = {"tool": "tool", "model": "llm", "step": "step", "agent": "agent"}


@router.get("/spans")
def spans(
    context: Reading,
    by: Literal["tool", "model", "step", "agent"] = "tool",
    sort: Sort = "duration",
    cursor: str | None = None,
) -> Response:
    store, project, chosen = context.store, context.project, filter_in(context.request, SpanFilter)
    if extent := browse.extent(store, project):
        chosen = chosen.or_recent(extent[1])
    where = SpanFilter.model_validate(chosen.where.model_dump())
    groups = span_figures(store, project, where, by)
    groups.sort(key=lambda group: -(group.cost_usd or 0) if sort == "cost" else -(group.p95_ms or 0))
    of_kind = where.model_copy(update={"kind": _KINDS[by]})
    listed = list_spans(store, project, of_kind, _SPANS_SHOWN + 1, paging.position(cursor, paging.BY_TIME), sort)
    return context.render(
        "spans.html",
        chosen=chosen,
        by=by,
        sort=sort,
        names=browse.recent_names(store, project),
        groups=groups[:_MOST_GROUPS],
        more_groups=len(groups[_MOST_GROUPS:]),
        **paging.page(listed, _SPANS_SHOWN, lambda span: span.position),
    )
