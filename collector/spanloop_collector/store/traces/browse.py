"""What a person browsing needs beside lists of traces: stretches of time, names to pick from, and sessions."""

from __future__ import annotations

import time
from dataclasses import dataclass

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.feedback import feedback_of
from spanloop_collector.store.traces.filters import TraceFilter, current_traces, matching
from spanloop_collector.store.traces.spans import get_traces
from spanloop_collector.store.traces.summaries import catch_up
from spanloop_evals._traces import Trace

_RECENT_TRACES = 5000
_LARGE_BYTES = 2 * 2**20
_MOST_STEPS = 4000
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


@dataclass(frozen=True, slots=True)
class RecentNames:
    """Values to choose a filter from."""

    services: list[str]
    environments: list[str]
    metadata_keys: list[str]


def extent(store: Store, project: str) -> tuple[int, int] | None:
    """Return when the project's first and last traces are listed."""
    catch_up(store)
    (row,) = store.query(
        "SELECT min(at_ns) AS low, max(at_ns) AS high FROM traces WHERE project = {project:String} AND NOT moved",
        project=project,
    )
    return (row["low"], row["high"]) if row["high"] else None


def newest_ns(store: Store, project: str, where: TraceFilter) -> int | None:
    """Return when the newest matching trace began, in any period."""
    sql, parameters = matching(store, project, where.model_copy(update={"since": None, "until": None}))
    found: int | None = store.query(f"SELECT maxOrNull(at_ns) AS ns FROM ({sql})", **parameters)[0]["ns"]
    return found


def session_votes(store: Store, project: str, session_ids: list[str]) -> dict[str, list[bool]]:
    """Return whether each vote on a session's traces is a thumbs-up."""
    sql = current_traces(store, "session_id IN {ids:Array(String)}", "trace_id, session_id")
    sessions = {row["trace_id"]: row["session_id"] for row in store.query(sql, project=project, ids=session_ids)}
    found: dict[str, list[bool]] = {}
    for trace_id, votes in feedback_of(store, project, list(sessions)).items():
        found.setdefault(sessions[trace_id], []).extend(vote.passed for vote in votes)
    return found


def recent_names(store: Store, project: str) -> RecentNames:
    catch_up(store)
    most = f"groupUniqArrayIf({_MOST_NAMES})"
    (row,) = store.query(
        f"""
        SELECT {most}(service, service != '') AS services, {most}(environment, environment != '') AS environments,
            groupUniqArrayArray({_MOST_NAMES})(keys) AS metadata_keys
        FROM (
            SELECT service, environment, metadata.keys AS keys FROM traces WHERE project = {{project:String}}
            ORDER BY project DESC, listed_second DESC LIMIT {_RECENT_TRACES})""",
        project=project,
    )
    return RecentNames(**{key: sorted(names) for key, names in row.items()})


def find_sessions(store: Store, project: str, where: TraceFilter, limit: int, offset: int = 0) -> dict[str, str]:
    """Return the id of each session's newest matching trace, by the session's id and in that order."""
    sql, parameters = matching(store, project, where)
    rows = store.query(
        f"SELECT session_id, argMax(trace_id, at_ns) AS hit FROM ({sql}) WHERE session_id != '' GROUP BY session_id"
        " ORDER BY max(at_ns) DESC, session_id LIMIT {limit:UInt32} OFFSET {offset:UInt64}",
        **parameters,
        limit=limit,
        offset=offset,
    )
    return {row["session_id"]: row["hit"] for row in rows}


def session_figures(
    store: Store, project: str, session_ids: list[str], origin: str | None
) -> dict[str, SessionFigures]:
    """Return the totals over each session's traces, whenever they were."""
    traces = current_traces(store, "session_id IN {ids:Array(String)}")
    rows = store.query(
        f"""
        SELECT session_id, count() AS traces, countIf(status = 'error') AS errors,
            min(start_ns) AS began_ns, max(start_ns) AS latest_ns,
            nullIf(argMinIf(user_id, start_ns, user_id != ''), '') AS user, argMin(service, start_ns) AS first_service,
            argMin(trace_id, (at_ns, trace_id)) AS first_trace_id,
            sumOrNull(input_tokens) AS tokens_in, sumOrNull(output_tokens) AS tokens_out, sumOrNull(cost_usd) AS cost,
            countIf(llm_calls > 0 AND (cost_usd IS NULL OR NOT priced)) AS unpriced_traces
        FROM ({traces})
        WHERE ({{origin:String}} = '' OR {{origin:String}} = if(origin = '', 'production', origin))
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


def turns_to_show(store: Store, project: str, trace_ids: list[str]) -> dict[str, Trace]:
    """Return traces with what a conversation shows of them. Of a large one, most model calls are not read."""
    others = f"arraySlice(arrayFilter((id, kind) -> kind != 'llm', spans.id, spans.kind), 1, {_MOST_STEPS})"
    columns = f"trace_id, arrayConcat(preview_span_ids, {others}) AS span_ids"
    sql = current_traces(store, f"trace_id IN {{ids:Array(String)}} AND bytes > {_LARGE_BYTES}", columns)
    large = {row["trace_id"]: set(row["span_ids"]) for row in store.query(sql, project=project, ids=trace_ids)}
    small = [id for id in trace_ids if id not in large]
    return get_traces(store, project, small) | get_traces(store, project, list(large), only=large)


def dataset_names(store: Store, project: str) -> list[str]:
    rows = store.query(
        "SELECT DISTINCT dataset FROM dataset_versions WHERE project = {project:String}"
        f" ORDER BY dataset LIMIT {_MOST_NAMES}",
        project=project,
    )
    return [row["dataset"] for row in rows]


def scored_extent(store: Store, project: str) -> tuple[int, int]:
    """Return when the first and the last scored trace were received, or the present time if there are none."""
    (row,) = store.query(
        "SELECT min(received_ns) AS low, max(received_ns) AS high FROM scores WHERE project = {project:String}",
        project=project,
    )
    return row["low"] or time.time_ns(), row["high"] or time.time_ns()
