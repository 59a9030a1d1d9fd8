"""Deleting traces from the disk: on request and on record, or by age."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import orjson

from spanloop_collector.store.datasets import purge as dataset_purge
from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import MAX_SPREAD_NS

MAX_UNFINISHED_TRACES = 3000  # spared by one pass of expiry; their ids are bound as one value

_IDS = "{ids:Array(String)}"
_PROJECT = "project = {project:String}"
_OF_TRACES = f"trace_id IN {_IDS}"

# Whatever holds or quotes a trace. Spans go last: they are how a deletion that was cut short finds a user's traces.
_HOLDERS = {
    "arrivals": _OF_TRACES,
    "scores": f"({_OF_TRACES} OR hasAny(earlier_ids, {_IDS}))",
    "feedback": _OF_TRACES,
    "labels": _OF_TRACES,
    "calibration_findings": _OF_TRACES,
    "cause_notes": _OF_TRACES,
    "cause_suggestions": _OF_TRACES,
    "spans": _OF_TRACES,
}

# Labels are people's work and hold nothing of a trace but its id, so age does not take them.
_AGES = {
    "arrivals": "received_ns",
    "scores": "received_ns",
    "feedback": "received_ns",
    "calibration_findings": "at_ns",
    "spans": "received_ns",
}


def delete_traces(
    store: Store,
    project: str,
    trace_ids: Sequence[str],
    user_id: str | None,
    *,
    purge_cases: bool,
    dry_run: bool,
    by: str,
) -> Row:
    """Deletes these traces and all that name the user. Returns the record, which says what still holds their data."""
    wanted = sorted({*trace_ids, *_traces_of(store, project, user_id)})
    holders = dataset_purge.find_holders(store, project, wanted, user_id)
    counts = [
        store.query(
            f"SELECT uniqExact(trace_id) AS traces, uniqExact(trace_id, span_id) AS spans FROM spans"
            f" WHERE {_PROJECT} AND {_OF_TRACES}",
            project=project,
            ids=ids,
        )[0]
        for ids in batches(wanted)
    ]
    record = {
        "at_ns": time.time_ns(),
        "by": by,
        "trace_ids": list(trace_ids),
        "user_id": user_id,
        **{key: sum(count[key] for count in counts) for key in ("traces", "spans")},
        "cases": asdict(holders),
        "cases_purged": purge_cases,
    }
    if dry_run:
        return {**record, "finished": False}

    def note(finished: bool) -> None:
        row = {"project": project, "at_ns": record["at_ns"], "finished": finished, "record": record}
        store.insert("deletions", [row])

    note(finished=False)
    if purge_cases:
        dataset_purge.purge(store, project, holders)
    if user_id:
        _delete(store, "feedback", f"{_PROJECT} AND user_id = {{user:String}}", project=project, user=user_id)
    for table, holding in _HOLDERS.items():
        for ids in batches(wanted):
            _delete(store, table, f"{_PROJECT} AND {holding}", project=project, ids=ids)
    note(finished=True)
    return {**record, "finished": True}


def list_deletions(store: Store, project: str, limit: int, before_ns: int | None = None) -> list[Row]:
    rows = store.query(
        f"SELECT record, finished FROM deletions WHERE {_PROJECT} AND at_ns < {{before:UInt64}}"
        " ORDER BY at_ns DESC, finished DESC LIMIT 1 BY at_ns LIMIT {limit:UInt32}",
        project=project,
        before=before_ns or 2**63,
        limit=limit,
    )
    return [{**orjson.loads(row["record"]), "finished": row["finished"]} for row in rows]


def expire(store: Store, cutoff_ns: int) -> None:
    """Deletes what was received before the cutoff, in every project. A trace that went on past it waits, whole."""
    going_on = store.query(
        "SELECT trace_id FROM arrivals WHERE received_ns BETWEEN {cutoff:UInt64} AND {cutoff:UInt64} + {spread:UInt64}"
        " AND trace_id IN (SELECT trace_id FROM arrivals WHERE received_ns < {cutoff:UInt64})"
        f" GROUP BY trace_id ORDER BY max(received_ns) DESC LIMIT {MAX_UNFINISHED_TRACES}",
        cutoff=cutoff_ns,
        spread=MAX_SPREAD_NS,
    )
    ids = [row["trace_id"] for row in going_on]
    for table, age in _AGES.items():
        where = f"{age} < {{cutoff:UInt64}} AND trace_id != '' AND NOT {_OF_TRACES}"
        _delete(store, table, where, cutoff=cutoff_ns, ids=ids)


def _traces_of(store: Store, project: str, user_id: str | None) -> list[str]:
    sql = f"SELECT DISTINCT trace_id FROM spans WHERE {_PROJECT} AND user_id = {{user:String}}"
    return [row["trace_id"] for row in store.query(sql, project=project, user=user_id)] if user_id else []


def _delete(store: Store, table: str, where: str, **parameters: Any) -> None:
    # Looking is far cheaper than a mutation, which visits every part.
    if store.query(f"SELECT 1 FROM {table} WHERE {where} LIMIT 1", **parameters):
        store.delete(table, where, **parameters)
