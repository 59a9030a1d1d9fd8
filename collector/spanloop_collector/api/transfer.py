"""The routes behind `spanloop export` and `spanloop import`. Imported spans take the way of ingest."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Response

from spanloop_collector.api.spans import SpanItem
from spanloop_collector.http.context import CanRead, CanWrite
from spanloop_collector.http.downloads import spooled
from spanloop_collector.http.paging import BY_TIME, cursor_after, position
from spanloop_collector.services.transfer import Remarks, import_remarks, otlp_lines
from spanloop_collector.store.traces.across import SpanFilter, next_whole_spans
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_collector.store.traces.listing import Position, next_stretch
from spanloop_evals._client import NEXT_CURSOR

router = APIRouter(tags=["import and export"])


class TracePage(TraceFilter):
    cursor: str | None = None


class SpanPage(SpanFilter):
    cursor: str | None = None


@router.get("/export/otlp")
def export_otlp(access: CanRead, query: Annotated[TracePage, Query()]) -> Response:
    """A page of the matching traces, as lines of OTLP/JSON. The header spanloop-next-cursor leads to the next."""
    stretch = next_stretch(access.store, access.project, query, position(query.cursor, BY_TIME))
    return _page(otlp_lines(access.store, access.project, stretch.trace_ids), stretch.after)


@router.get("/export/spans")
def export_spans(access: CanRead, query: Annotated[SpanPage, Query()]) -> Response:
    """A page of the matching spans, uncut, as JSON Lines. The header spanloop-next-cursor leads to the next."""
    spans, after = next_whole_spans(access.store, access.project, query, position(query.cursor, BY_TIME))
    names = list(SpanItem.model_fields)
    return _page((orjson.dumps({name: getattr(span, name) for name in names}) + b"\n" for span in spans), after)


@router.post("/import/remarks")
def add_remarks(access: CanWrite, body: Remarks) -> dict[str, int]:
    """Store scores, feedback and labels as history, and count those that were new."""
    return import_remarks(access.store, access.project, body, access.online.config.scores)


def _page(lines: Iterable[bytes], after: Position | None) -> Response:
    return spooled(lines, "application/x-ndjson", {NEXT_CURSOR: cursor_after(after)} if after else None)
