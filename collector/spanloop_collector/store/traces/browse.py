"""What a person browsing needs beside lists of traces: stretches of time, names to pick from, and sessions."""

from __future__ import annotations

import time
from dataclasses import dataclass

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.arrivals import current_arrivals
from spanloop_collector.store.traces.filters import TraceFilter, matching
from spanloop_collector.store.traces.spans import get_traces
from spanloop_collector.store.traces.summary import summaries
from spanloop_evals._traces import Trace

_RECENT_ARRIVALS = 20_000
_MOST_NAMES = 100


@dataclass(frozen=True, slots=True)
class SessionFigures:
    session_id: str
    traces: int
    errors: int
    began_ns: int
    latest_ns: int
    user: str | None
    first_service: str
    first_trace_id: str
    tokens_in: int | None
    tokens_out: int | None
    cost: float | None
    unpriced_traces: int


def extent(store: Store, project: str) -> tuple[int, int] | None:
    """Return when the project's first and last traces are listed."""
    listed = "SELECT listed_ns FROM arrivals WHERE project = {project:String}"
    first, last = (f"({listed} ORDER BY project {way}, listed_ns {way} LIMIT 1)" for way in ("ASC", "DESC"))
    rows = store.query(f"{first} UNION ALL {last}", project=project)
    times = [row["listed_ns"] for row in rows]
    return (min(times), max(times)) if times else None


def recent_services(store: Store, project: str) -> list[str]:
    rows = store.query(
        f"""
        SELECT DISTINCT arrayJoin(services) AS service FROM (
            SELECT tops.service AS services FROM arrivals WHERE project = {{project:String}}
            ORDER BY project DESC, listed_ns DESC LIMIT {_RECENT_ARRIVALS})
        WHERE service != '' ORDER BY service LIMIT {_MOST_NAMES}""",
        project=project,
    )
    return [row["service"] for row in rows]


def find_sessions(store: Store, project: str, where: TraceFilter, limit: int, offset: int = 0) -> list[str]:
    """Return the ids of the sessions that have a matching trace, ordered by the newest of those traces."""
    sql, parameters = matching(store, project, where)
    rows = store.query(
        f"SELECT session_id FROM ({sql}) WHERE session_id != '' GROUP BY session_id"
        " ORDER BY max(at_ns) DESC, session_id LIMIT {limit:UInt32} OFFSET {offset:UInt64}",
        **parameters,
        limit=limit,
        offset=offset,
    )
    return [row["session_id"] for row in rows]


def session_figures(
    store: Store, project: str, session_ids: list[str], origin: str | None
) -> dict[str, SessionFigures]:
    """Return the totals over each session's traces, whenever they were."""
    claimed = "SELECT trace_id FROM arrivals WHERE project = {project:String} AND session.value IN {ids:Array(String)}"
    arrivals = current_arrivals(store, {"project": project, "ids": session_ids}, f"trace_id IN ({claimed})")
    rows = store.query(
        f"""
        SELECT session_id, count() AS traces, countIf(status = 'error') AS errors,
            min(start_ns) AS began_ns, max(start_ns) AS latest_ns,
            nullIf(argMinIf(user_id, start_ns, user_id != ''), '') AS user, argMin(service, start_ns) AS first_service,
            argMin(trace_id, (at_ns, trace_id)) AS first_trace_id,
            sumOrNull(input_tokens) AS tokens_in, sumOrNull(output_tokens) AS tokens_out, sumOrNull(cost_usd) AS cost,
            countIf(llm_calls > 0 AND (cost_usd IS NULL OR has(counted.cost_usd, NULL))) AS unpriced_traces
        FROM ({summaries(arrivals)})
        WHERE session_id IN {{ids:Array(String)}}
            AND ({{origin:String}} = '' OR {{origin:String}} = if(origin = '', 'production', origin))
        GROUP BY session_id""",
        project=project,
        ids=session_ids,
        origin=origin or "",
    )
    return {row["session_id"]: SessionFigures(**row) for row in rows}


def session_turns(
    store: Store, project: str, session_id: str, origin: str | None, limit: int, offset: int
) -> list[str]:
    """Return the ids of a session's traces, oldest first."""
    sql, parameters = matching(store, project, TraceFilter.model_validate({"session_id": session_id, "origin": origin}))
    rows = store.query(
        f"SELECT trace_id FROM ({sql}) ORDER BY at_ns, trace_id LIMIT {{limit:UInt32}} OFFSET {{offset:UInt64}}",
        **parameters,
        limit=limit,
        offset=offset,
    )
    return [row["trace_id"] for row in rows]


def dataset_names(store: Store, project: str) -> list[str]:
    rows = store.query(
        "SELECT DISTINCT dataset FROM dataset_versions WHERE project = {project:String}"
        f" ORDER BY dataset LIMIT {_MOST_NAMES}",
        project=project,
    )
    return [row["dataset"] for row in rows]


def briefly(store: Store, project: str, trace_ids: list[str]) -> dict[str, Trace]:
    """Return traces with only the few spans that hold their input and output."""
    among = summaries(
        current_arrivals(store, {"project": project, "ids": trace_ids}, "trace_id IN {ids:Array(String)}")
    )
    rows = store.query(f"SELECT trace_id, preview_span_ids FROM ({among})", project=project, ids=trace_ids)
    preview_span_ids = {row["trace_id"]: row["preview_span_ids"] for row in rows}
    return get_traces(store, project, list(preview_span_ids), only=preview_span_ids)


def scored_extent(store: Store, project: str) -> tuple[int, int]:
    """Return when the first and the last scored trace were received, or the present time if there are none."""
    (row,) = store.query(
        "SELECT min(received_ns) AS low, max(received_ns) AS high FROM scores WHERE project = {project:String}",
        project=project,
    )
    return row["low"] or time.time_ns(), row["high"] or time.time_ns()
