"""Spans' events that arrived apart from them, as log records. They join their span when a trace is read."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import orjson

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store

_RECENT_NS = 7 * 86_400 * 10**9  # how far back a response id is looked for
_LAST_NS: WeakKeyDictionary[Store, dict[str, int]] = WeakKeyDictionary()


class SpanEvent(NamedTuple):
    project: str
    trace_id: str
    span_id: str
    event_id: str
    time_ns: int
    name: str
    attributes: dict[str, Any]


def add_events(store: Store, events: Sequence[SpanEvent]) -> None:
    now_ns = time.time_ns()
    rows = [{**event._asdict(), "received_ns": now_ns, "position": at} for at, event in enumerate(events)]
    try:
        store.insert("span_events", rows)
    finally:
        _LAST_NS[store] = {}


def last_event_ns(store: Store, project: str) -> int:
    """Return when the project last got an event, or 0. Most never do, and an embedded store need not be asked again."""
    known = {} if store.location.is_shared else _LAST_NS.setdefault(store, {})
    if project not in known:
        sql = "SELECT max(received_ns) AS last_ns FROM span_events WHERE project = {project:String}"
        known[project] = store.query(sql, project=project)[0]["last_ns"]
    return known[project]


def events_of_spans(
    store: Store, project: str, trace_ids: Sequence[str]
) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """Return events in the form of a span's own and in the order in which they were sent, by trace id and span id."""
    if not store.location.is_shared and not last_event_ns(store, project):
        return {}
    rows = store.query(
        """
        SELECT trace_id, span_id, name, time_ns, attributes FROM span_events
        WHERE project = {project:String} AND trace_id IN {ids:Array(String)}
        ORDER BY time_ns, received_ns, position LIMIT 1 BY trace_id, span_id, event_id""",
        project=project,
        ids=trace_ids,
    )
    found = defaultdict(list)
    for row in rows:
        event = {"name": row["name"], "time_ns": row["time_ns"], "attributes": orjson.loads(row["attributes"])}
        found[row["trace_id"], row["span_id"]].append(event)
    return dict(found)


def spans_of_responses(store: Store, project: str, response_ids: Collection[str]) -> dict[str, tuple[str, str]]:
    """Return the trace id and span id of each of these model responses that was received lately."""
    sql = """
        SELECT response_id, trace_id, span_id FROM spans
        WHERE project = {project:String} AND received_ns > {since:UInt64} AND response_id IN {ids:Array(String)}
        ORDER BY authority, span_id"""
    since = time.time_ns() - _RECENT_NS
    rows = (row for ids in batches(response_ids) for row in store.query(sql, project=project, since=since, ids=ids))
    return {row["response_id"]: (row["trace_id"], row["span_id"]) for row in rows}
