"""What a list shows of a trace's content: its question and its answer, cut short."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import orjson

from spanloop._values import snapshot
from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.cache import SizedCache
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.events import last_event_ns
from spanloop_collector.store.traces.filters import current_traces
from spanloop_collector.store.traces.spans import iter_traces
from spanloop_evals._traces import Trace, speaks_for_trace

MAX_VALUE_BYTES = 32 * 1024

PREVIEW_COLUMNS = "trace_id, row_version, preview_span_ids, bytes"


@dataclass(frozen=True, slots=True)
class Preview:
    name: str
    input: Any
    output: Any
    question: Any
    answer: Any
    error: str | None
    cut: bool  # one of these was too long for a list


_CACHE_BYTES = 8 * 2**20
_CACHES: WeakKeyDictionary[Store, SizedCache[Preview]] = WeakKeyDictionary()


def previews_by_id(store: Store, project: str, trace_ids: Collection[str]) -> dict[str, Preview]:
    """Return the previews of the traces that are stored."""
    sql = current_traces(store, "trace_id IN {ids:Array(String)}", PREVIEW_COLUMNS)
    rows = [row for ids in batches(trace_ids) for row in store.query(sql, project=project, ids=ids)]
    return previews(store, project, rows)


def previews(store: Store, project: str, rows: Sequence[Row]) -> dict[str, Preview]:
    """Return previews by trace id, given rows with PREVIEW_COLUMNS.

    A live list asks for the same traces every few seconds, so they are remembered until they change.
    """
    cache, logged = _CACHES.setdefault(store, SizedCache(_CACHE_BYTES)), last_event_ns(store, project)
    keys = {row["trace_id"]: (project, row["trace_id"], row["row_version"], logged) for row in rows}
    found = {id: preview for id, key in keys.items() if (preview := cache.get(key))}
    for id, preview in _read(store, project, [row for row in rows if row["trace_id"] not in found]).items():
        found[id] = preview
        cache.put(keys[id], preview, len(orjson.dumps(preview)))
    return found


def _read(store: Store, project: str, rows: Sequence[Row]) -> dict[str, Preview]:
    """Read previews from the spans. For most traces the top span is enough."""
    sizes, span_ids = ({row["trace_id"]: row[column] for row in rows} for column in ("bytes", "preview_span_ids"))
    found, unclear = {}, {}
    for trace, _ in iter_traces(store, project, sizes, {id: ids[:1] for id, ids in span_ids.items()}):
        if len(span_ids[id := trace.trace_id]) == 1 or speaks_for_trace(trace.spans[0]):
            found[id] = _preview(trace, span_ids[id][0])
        else:
            unclear[id] = sizes[id]
    for trace, _ in iter_traces(store, project, unclear, span_ids):
        found[trace.trace_id] = _preview(trace, span_ids[trace.trace_id][0])
    return found


def cut_short(value: Any) -> tuple[Any, bool]:
    """Return a value as a list gives it, and whether anything was left out."""
    if value is None or len(orjson.dumps(value)) <= MAX_VALUE_BYTES:
        return value, False
    return orjson.loads(snapshot(value, MAX_VALUE_BYTES)[0]), True


def _preview(trace: Trace, top_id: str) -> Preview:
    top = next((span for span in trace.spans if span.span_id == top_id), trace.spans[0])
    whole = (top.name, trace.input, trace.output, trace.question, trace.answer, top.error)
    values, cuts = zip(*map(cut_short, whole), strict=True)
    return Preview(*values, any(cuts))  # type: ignore[call-arg]
