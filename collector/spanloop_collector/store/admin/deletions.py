"""Deleting traces from the disk: on request and on record, or by age."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import orjson
from pydantic import BaseModel

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.encoding import WHOLE_PROJECT
from spanloop_collector.store.traces.summaries import catch_up, summarize

MAX_UNFINISHED_TRACES = 3000  # spared by one pass of expiry; their ids are bound as one value

_IDS = "{ids:Array(String)}"
_PROJECT = "project = {project:String}"
_OF_TRACES = f"trace_id IN {_IDS}"
_SHARED_HASHES = """arrayJoin(arrayConcat(
    JSONExtract(pieces, 'resource', 'Array(String)'), JSONExtract(pieces, 'scope', 'Array(String)')))"""

# Whatever holds or quotes a trace. Spans go last: they are how a deletion that was cut short finds a user's traces.
_TRACE_TABLES = {
    "traces": _OF_TRACES,
    "scores": f"({_OF_TRACES} OR hasAny(earlier_ids, {_IDS}))",
    "tryouts": f"({_OF_TRACES} OR hasAny(earlier_ids, {_IDS}))",
    "feedback": _OF_TRACES,
    "labels": _OF_TRACES,
    "calibration_findings": _OF_TRACES,
    "cause_notes": _OF_TRACES,
    "cause_suggestions": _OF_TRACES,
    "findings": _OF_TRACES,
    "span_events": _OF_TRACES,
    "contents": _OF_TRACES,
    "spans": _OF_TRACES,
}

# Labels are people's work and hold nothing of a trace but its id, so age does not take them.
_AGES = {
    "traces": "last_ns",
    "scores": "received_ns",
    "feedback": "received_ns",
    "calibration_findings": "at_ns",
    "tryouts": "at_ns",
    "findings": "received_ns",
    "span_events": "received_ns",
    "spans": "received_ns",
    "contents": "received_ns",
}


@dataclass(frozen=True, slots=True)
class Holders:
    """The ids of the cases that hold the data, by dataset (in any version) and by run id."""

    datasets: dict[str, list[str]]
    runs: dict[str, list[str]]


class Deletion(BaseModel):
    at_ns: int
    by: str
    trace_ids: list[str]
    user_id: str | None
    traces: int
    spans: int
    cases: Holders
    cases_purged: bool
    finished: bool


def traces_of_user(store: Store, project: str, user_id: str) -> list[str]:
    """Return the ids of the traces in which any span names the user."""
    sql = f"SELECT DISTINCT trace_id FROM spans WHERE {_PROJECT} AND user_id = {{user:String}}"
    return [row["trace_id"] for row in store.query(sql, project=project, user=user_id)]


def count_spans(store: Store, project: str, trace_ids: Iterable[str]) -> tuple[int, int]:
    """Return how many of these traces are stored, and how many spans they have."""
    figures = "uniqExact(trace_id) AS traces, uniqExact(trace_id, span_id) AS spans"
    sql = f"SELECT {figures} FROM spans WHERE {_PROJECT} AND {_OF_TRACES}"
    counts = [store.query(sql, project=project, ids=ids)[0] for ids in batches(trace_ids)]
    return sum(count["traces"] for count in counts), sum(count["spans"] for count in counts)


def erase_traces(store: Store, project: str, trace_ids: Collection[str], user_id: str | None) -> None:
    """Delete the traces from every table that holds or quotes them, and the user's feedback on any trace."""
    if user_id:
        _delete(store, "feedback", f"{_PROJECT} AND user_id = {{user:String}}", project=project, user=user_id)
    catch_up(store)
    for ids in batches(trace_ids):
        sql = f"SELECT DISTINCT {_SHARED_HASHES} AS hash FROM spans WHERE {_PROJECT} AND {_OF_TRACES} AND pieces != ''"
        shared = [row["hash"] for row in store.query(sql, project=project, ids=ids)]
        # A comment on a whole session may quote any of its turns.
        sql = f"SELECT DISTINCT session_id FROM spans WHERE {_PROJECT} AND {_OF_TRACES} AND session_id != ''"
        for subjects in batches([*ids, *(row["session_id"] for row in store.query(sql, project=project, ids=ids))]):
            _delete(store, "outside_scores", f"{_PROJECT} AND subject IN {_IDS}", project=project, ids=subjects)
            quoting = f"session_id IN {_IDS} AND has(found.source, 'rule')"  # a rule's reason may too
            _delete(store, "findings", f"{_PROJECT} AND {quoting}", project=project, ids=subjects)
        for table, holding in _TRACE_TABLES.items():
            _delete(store, table, f"{_PROJECT} AND {holding}", project=project, ids=ids)
        # A span that arrived meanwhile has been summarised together with those that are now gone.
        catch_up(store)
        _delete(store, "traces", f"{_PROJECT} AND {_OF_TRACES}", project=project, ids=ids)
        summarize(store, project, ids)
        _delete_unused_resources(store, project, shared)


def _delete_unused_resources(store: Store, project: str, hashes: Collection[str]) -> None:
    """Delete those of the pieces of resources and scopes that no span of the project refers to."""
    if hashes:
        sql = f"SELECT DISTINCT {_SHARED_HASHES} AS hash FROM spans WHERE {_PROJECT} AND pieces != ''"
        used = {row["hash"] for row in store.query(sql, project=project)}
        where = f"{_PROJECT} AND trace_id = '{WHOLE_PROJECT}' AND hash IN {_IDS}"
        for ids in batches(set(hashes) - used):
            _delete(store, "contents", where, project=project, ids=ids)


def add_deletion(store: Store, project: str, deletion: Deletion, erased: Collection[str] = ()) -> None:
    """Put a deletion on record. Call this before it starts, and again when it has finished."""
    row = {"project": project, "at_ns": deletion.at_ns, "finished": deletion.finished, "erased": list(erased)}
    store.insert("deletions", [{**row, "record": deletion.model_dump(exclude={"finished"})}])


def deleted_at(store: Store, project: str, trace_id: str) -> int | None:
    """Return when a trace was deleted on request, if it was."""
    named = "has(erased, {id:String}) OR has(JSONExtract(record, 'trace_ids', 'Array(String)'), {id:String})"
    sql = f"SELECT maxOrNull(at_ns) AS ns FROM deletions WHERE {_PROJECT} AND ({named})"
    found: int | None = store.query(sql, project=project, id=trace_id)[0]["ns"]
    return found


def list_deletions(store: Store, project: str, limit: int = 2**32 - 1, before_ns: int | None = None) -> list[Deletion]:
    """Return the record of deletions, newest first."""
    rows = store.query(
        f"SELECT record, finished FROM deletions WHERE {_PROJECT} AND at_ns < {{before:UInt64}}"
        " ORDER BY at_ns DESC, finished DESC LIMIT 1 BY at_ns LIMIT {limit:UInt32}",
        project=project,
        before=before_ns or 2**63,
        limit=limit,
    )
    return [Deletion(**orjson.loads(row["record"]), finished=row["finished"]) for row in rows]


def expire(store: Store, cutoff_ns: int) -> None:
    """Delete what was received before the cutoff, in every project. A trace that went on past it waits, whole."""
    catch_up(store)
    unfinished = store.query(
        "SELECT trace_id FROM traces WHERE first_ns < {cutoff:UInt64} AND last_ns >= {cutoff:UInt64}"
        f" GROUP BY trace_id ORDER BY max(last_ns) DESC LIMIT {MAX_UNFINISHED_TRACES}",
        cutoff=cutoff_ns,
    )
    ids = [WHOLE_PROJECT, *(row["trace_id"] for row in unfinished)]
    for table, age in _AGES.items():
        where = f"{age} < {{cutoff:UInt64}} AND trace_id != '' AND NOT {_OF_TRACES}"
        _delete(store, table, where, cutoff=cutoff_ns, ids=ids)
    _delete(store, "outside_scores", "received_ns < {cutoff:UInt64}", cutoff=cutoff_ns)
    sql = f"""
        SELECT project, groupUniqArray(hash) AS hashes FROM contents
        WHERE trace_id = '{WHOLE_PROJECT}' AND received_ns < {{cutoff:UInt64}} GROUP BY project"""
    for row in store.query(sql, cutoff=cutoff_ns):
        _delete_unused_resources(store, row["project"], row["hashes"])


def require_no_mutation(store: Store) -> None:
    """Raise StoreError while a server still works on an earlier deletion, which may have outlasted our wait for it."""
    sql = "SELECT table FROM system.mutations WHERE database = currentDatabase() AND NOT is_done LIMIT 1"
    if running := store.query(sql):
        raise StoreError(f"the server is still rewriting the table {running[0]['table']}")


def _delete(store: Store, table: str, where: str, **parameters: Any) -> None:
    # Looking is far cheaper than a mutation, which visits every part.
    if store.query(f"SELECT 1 FROM {table} WHERE {where} LIMIT 1", **parameters):
        store.delete(table, where, **parameters)
