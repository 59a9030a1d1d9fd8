"""Incidents, and the figures about traffic that alerts look at."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import current_traces, listed_between
from spanloop_collector.store.traces.summaries import catch_up

Kind = Literal["guardrail", "pass_rate", "latency", "cost", "stalled", "score", "new_issue", "returned_issue"]
Measure = Literal["duration_ms", "cost_usd"]
Histograms = dict[tuple[str, Measure], dict[float, int]]  # by service

MAX_EXAMPLES = 3

_MEASURES: tuple[Measure, ...] = ("duration_ms", "cost_usd")


class Incident(BaseModel):
    project: str = Field(exclude=True)
    incident_id: str
    kind: Kind
    rule: str = Field(description="The rule, the outside score or the issue's id; empty for latency and cost")
    service: str = Field(description="Where latency or cost rose; empty for a limit, which is on the whole project")
    summary: str
    example_ids: list[str] = Field(description="Traces that show it")
    opened_ns: int
    resolved_ns: int | None = None
    delivered_ns: int | None = None
    delivery_error: str | None = None


def put_incident(store: Store, incident: Incident) -> None:
    store.insert("alerts", [{**incident.model_dump(), "project": incident.project, "at_ns": time.time_ns()}])


def list_alerts(store: Store, project: str, limit: int, after: tuple[int, str] | None = None) -> list[Incident]:
    """Return a project's incidents, the newest first."""
    before_ns, before_id = after or (2**63, "")
    rows = store.query(
        """
        SELECT * EXCEPT at_ns FROM alerts
        WHERE project = {project:String} AND (opened_ns, incident_id) < ({before_ns:UInt64}, {before_id:String})
        ORDER BY opened_ns DESC, incident_id DESC, at_ns DESC LIMIT 1 BY incident_id LIMIT {limit:UInt32}""",
        project=project,
        before_ns=before_ns,
        before_id=before_id,
        limit=limit,
    )
    return [Incident(**row) for row in rows]


def recent_incidents(store: Store, undelivered_since_ns: int) -> list[Incident]:
    """Return the last incident about each thing, and any that is still undelivered, of all projects, oldest first."""
    rows = store.query(
        """
        WITH incidents AS (SELECT * EXCEPT at_ns FROM alerts ORDER BY at_ns DESC LIMIT 1 BY project, incident_id)
        SELECT * FROM incidents WHERE (delivered_ns IS NULL AND opened_ns >= {since:UInt64}) OR incident_id IN (
            SELECT argMax(incident_id, opened_ns) FROM incidents GROUP BY project, kind, rule, service)
        ORDER BY opened_ns""",
        since=undelivered_since_ns,
    )
    return [Incident(**row) for row in rows]


def active_projects(store: Store, since_ns: int) -> list[str]:
    catch_up(store)
    rows = store.query("SELECT DISTINCT project FROM traces WHERE last_ns >= {since:UInt64}", since=since_ns)
    return [row["project"] for row in rows]


def histograms(store: Store, project: str, low_ns: int, high_ns: int) -> Histograms:
    """Count the traces in a range by duration and by cost, in steps of a tenth."""
    traces, parameters = _production_traces(store, project, low_ns, high_ns)
    rows = store.query(
        f"""
        SELECT service, place, if(figure > 0, pow(1.1, round(log(figure) / log(1.1))), 0) AS step, count() AS traces
        FROM ({traces}) ARRAY JOIN [{", ".join(_MEASURES)}] AS figure, [0, 1] AS place
        WHERE figure IS NOT NULL GROUP BY ALL""",
        **parameters,
    )
    found: Histograms = defaultdict(dict)
    for row in rows:
        found[row["service"], _MEASURES[row["place"]]][row["step"]] = row["traces"]
    return dict(found)


class TrafficTotals(NamedTuple):
    traces: int
    slow: int
    usd: float


def traffic_totals(store: Store, project: str, low_ns: int, high_ns: int, slow_ms: float) -> TrafficTotals:
    """Count the traces in a range and those that took longer than `slow_ms`, and add up their cost."""
    traces, parameters = _production_traces(store, project, low_ns, high_ns)
    sums = "count() AS traces, countIf(duration_ms > {slow_ms:Float64}) AS slow, sum(ifNull(cost_usd, 0)) AS usd"
    return TrafficTotals(**store.query(f"SELECT {sums} FROM ({traces})", **parameters, slow_ms=slow_ms)[0])


def worst_traces(store: Store, project: str, low_ns: int, high_ns: int, measure: Measure, service: str) -> list[str]:
    traces, parameters = _production_traces(store, project, low_ns, high_ns)
    rows = store.query(
        f"""
        SELECT trace_id FROM ({traces}) WHERE ({{service:String}} = '' OR service = {{service:String}})
            AND {measure} IS NOT NULL
        ORDER BY {measure} DESC LIMIT {MAX_EXAMPLES}""",
        **parameters,
        service=service,
    )
    return [row["trace_id"] for row in rows]


def _production_traces(store: Store, project: str, low_ns: int, high_ns: int) -> tuple[str, Row]:
    """Return a query for the summaries of the production traces that began in a range, and its parameters."""
    within = listed_between("{low:UInt64}", "{high:UInt64}")
    return current_traces(store, f"{within} AND origin = '' AND NOT history"), {
        "project": project,
        "low": low_ns,
        "high": high_ns,
    }
