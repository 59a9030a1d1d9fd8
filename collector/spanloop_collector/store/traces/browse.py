"""What a person browsing needs beside lists of traces: stretches of time, names to pick from, sessions and results."""

from __future__ import annotations

import time

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.rules.versions import RuleVersion
from spanloop_collector.store.traces.arrivals import current_arrivals
from spanloop_collector.store.traces.filters import TraceFilter, matching
from spanloop_collector.store.traces.scores import current
from spanloop_collector.store.traces.spans import get_traces
from spanloop_collector.store.traces.summary import summaries
from spanloop_evals._traces import Trace

_RECENT_ARRIVALS = 20_000
_MOST_NAMES = 100


def extent(store: Store, project: str) -> tuple[int, int] | None:
    """When the project's first and last traces are listed."""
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
    """The sessions that have a matching trace, by the newest of those."""
    sql, parameters = matching(store, project, where)
    rows = store.query(
        f"SELECT session_id FROM ({sql}) WHERE session_id != '' GROUP BY session_id"
        " ORDER BY max(at_ns) DESC, session_id LIMIT {limit:UInt32} OFFSET {offset:UInt64}",
        **parameters,
        limit=limit,
        offset=offset,
    )
    return [row["session_id"] for row in rows]


def session_figures(store: Store, project: str, session_ids: list[str], origin: str | None) -> dict[str, Row]:
    """Totals over each session's traces, whenever they were."""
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
    return {row["session_id"]: row for row in rows}


def session_turns(
    store: Store, project: str, session_id: str, origin: str | None, limit: int, offset: int
) -> list[str]:
    """The ids of a session's traces, oldest first."""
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
    """Traces with only the few spans that tell their input and output."""
    among = summaries(
        current_arrivals(store, {"project": project, "ids": trace_ids}, "trace_id IN {ids:Array(String)}")
    )
    rows = store.query(f"SELECT trace_id, telling FROM ({among})", project=project, ids=trace_ids)
    telling = {row["trace_id"]: row["telling"] for row in rows}
    return get_traces(store, project, list(telling), only=telling)


def scored_extent(store: Store, project: str) -> tuple[int, int]:
    """When the first and last traces that have scores were received; now, if there are none."""
    (row,) = store.query(
        "SELECT min(received_ns) AS low, max(received_ns) AS high FROM scores WHERE project = {project:String}",
        project=project,
    )
    return row["low"] or time.time_ns(), row["high"] or time.time_ns()


def rule_results(
    store: Store, rule: RuleVersion, since_ns: int, until_ns: int, outcome: str | None, limit: int, offset: int
) -> tuple[list[Row], int]:
    """A page of the current scores on what was received in a range, the failures first, and how many there are."""
    columns = "trace_id, span_id, received_ns, outcome, reason, selected_by"
    rows = store.query(
        f"""
        SELECT *, count() OVER () AS total
        FROM ({current("rule = {rule:String} AND scored_ns >= {since_ns:UInt64}", columns)})
        WHERE received_ns >= {{since_ns:UInt64}} AND received_ns < {{until_ns:UInt64}}
            AND ({{outcome:String}} = '' OR toString(outcome) = {{outcome:String}})
        ORDER BY outcome != 'fail', outcome != 'error', received_ns DESC, trace_id, span_id
        LIMIT {{limit:UInt32}} OFFSET {{offset:UInt64}}""",
        **rule.key,
        since_ns=since_ns,
        until_ns=until_ns,
        outcome=outcome or "",
        limit=limit,
        offset=offset,
    )
    return rows, rows[0]["total"] if rows else 0
