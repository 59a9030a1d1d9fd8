"""Which traces a query is about, and the SQL that says so."""

from __future__ import annotations

import json
from datetime import datetime, timedelta, timezone
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.arrivals import current_arrivals
from spanloop_collector.store.traces.scores import scored_traces
from spanloop_collector.store.traces.summary import summaries

# A query by time looks this far outside its range for the other spans of the traces that it finds.
MAX_SPREAD_NS = 7 * 86_400 * 10**9
END_OF_TIME_NS = 2**63 - 1

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


class TraceFilter(BaseModel):
    """Every field that is given must hold."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    since: datetime | None = Field(None, description="Started at or after this time; UTC unless it names a zone")
    until: datetime | None = Field(None, description="Started before this time")
    service: str | None = None
    version: str | None = None
    name: str | None = Field(None, description="The top span's name, or its agent's")
    status: Literal["ok", "recovered", "error"] | None = Field(
        None, description="error: the top span failed; recovered: only others did"
    )
    session_id: str | None = None
    user_id: str | None = None
    tag: str | None = None
    origin: Literal["production", "experiment", "judge"] | None = None
    min_duration_ms: float | None = None
    max_duration_ms: float | None = None
    min_cost_usd: float | None = None
    max_cost_usd: float | None = None
    rule: str | None = Field(None, description="Has a current score from this rule")
    outcome: Literal["pass", "fail", "skipped", "error"] | None = Field(None, description="Has such a current score")
    feedback: Literal["up", "down"] | None = None
    q: str | None = Field(None, max_length=200, description="Text in any span, in any letter case")


# Each filter's exact condition on a summary, and a cheaper one that some arrival of a matching trace meets.
_CONDITIONS: dict[str, tuple[str, str | None]] = {
    "service": ("service = {service:String}", "has(tops.service, {service:String})"),
    "version": ("version = {version:String}", "has(tops.version, {version:String})"),
    "name": (
        "(name = {name:String} OR agent_name = {name:String})",
        "(has(tops.name, {name:String}) OR has(tops.agent_name, {name:String}))",
    ),
    "status": ("status = {status:String}", "({status:String} = 'ok' OR notEmpty(failed_ids))"),
    "session_id": ("session_id = {session_id:String}", "session.value = {session_id:String}"),
    "user_id": ("user_id = {user_id:String}", "user.value = {user_id:String}"),
    "tag": ("has(tags, {tag:String})", "has(tags, {tag:String})"),
    "origin": ("if(origin = '', 'production', origin) = {origin:String}", None),
    "min_duration_ms": ("duration_ms >= {min_duration_ms:Float64}", None),
    "max_duration_ms": ("duration_ms <= {max_duration_ms:Float64}", None),
    "min_cost_usd": ("cost_usd >= {min_cost_usd:Float64}", None),
    "max_cost_usd": ("cost_usd <= {max_cost_usd:Float64}", None),
}

# One vote for each person and trace: their latest.
FEEDBACK = """
    SELECT trace_id, user_id, argMax(passed, (given_ns, feedback_id)) AS up, argMax(comment, (given_ns, feedback_id))
        AS remark, max(given_ns) AS at_ns
    FROM feedback WHERE project = {project:String} GROUP BY trace_id, user_id"""


def to_ns(moment: datetime) -> int:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
    return min(max((aware - _EPOCH) // timedelta(microseconds=1) * 1000, 0), END_OF_TIME_NS)


def time_range(where: TraceFilter) -> tuple[int, int]:
    return to_ns(where.since) if where.since else 0, to_ns(where.until) if where.until else END_OF_TIME_NS


def matching(
    store: Store, project: str, where: TraceFilter, window: tuple[int, int] | None = None, few: bool = False
) -> tuple[str, dict[str, Any]]:
    """A query for the summaries of the matching traces, and its parameters.

    A `window` in nanoseconds takes the place of the filter's own times. Where it holds `few` traces, they are
    looked at one by one; otherwise each condition scans for its own matches first.
    """
    low, high = window or time_range(where)
    given = where.model_dump(include=set(TraceFilter.model_fields) - {"since", "until"}, exclude_none=True)
    parameters = {
        **given,
        "project": project,
        "low": low,
        "high": high,
        "wide_low": max(low - MAX_SPREAD_NS, 0),
        "wide_high": min(high + MAX_SPREAD_NS, END_OF_TIME_NS),
    }
    near = "listed_ns >= {wide_low:UInt64} AND listed_ns <= {wide_high:UInt64}"
    within = "project = {project:String} AND listed_ns >= {low:UInt64} AND listed_ns < {high:UInt64}"
    in_window = f"SELECT trace_id FROM arrivals WHERE {within}"

    sets = [in_window] if (low, high) != (0, END_OF_TIME_NS) else []
    sets += [
        f"SELECT trace_id FROM arrivals WHERE project = {{project:String}} AND {near} AND {hint}"
        for key, (_, hint) in _CONDITIONS.items()
        if hint and key in given and not few
    ]
    if where.rule or where.outcome:
        sets.append(scored_traces(bool(where.rule), bool(where.outcome)))
    if where.feedback:
        sets.append(f"SELECT trace_id FROM ({FEEDBACK}) WHERE up = ({{feedback:String}} = 'up')")
    condition = " AND ".join([near, *(f"trace_id IN ({ids})" for ids in sets)])
    if where.q:
        parameters["spellings"] = _spellings(where.q)
        # A span is listed at most an hour after its receipt, which rules out older partitions.
        scope = "received_ns + 3600000000000 >= {wide_low:UInt64}" + (f" AND trace_id IN ({in_window})" if few else "")
        arrivals = current_arrivals(store, parameters, condition, _contains(where.q), scope)
    else:
        arrivals = current_arrivals(store, parameters, condition)
    exact = [condition for key, (condition, _) in _CONDITIONS.items() if key in given]
    checks = " AND ".join(["at_ns >= {low:UInt64} AND at_ns < {high:UInt64}", *exact])
    return f"SELECT * FROM ({summaries(arrivals)}) WHERE {checks}", parameters


def _contains(text: str) -> str:
    search = "multiSearchAnyCaseInsensitive" if text.isascii() else "multiSearchAnyCaseInsensitiveUTF8"
    columns = ("name", "status_message", "attribute_values", "events")
    found = [f"{search}({column}, {{spellings:Array(String)}})" for column in columns]
    logged = f"project = {{project:String}} AND {search}(attributes, {{spellings:Array(String)}})"
    return f"({' OR '.join(found)} OR trace_id IN (SELECT trace_id FROM span_events WHERE {logged}))"


def _spellings(text: str) -> list[str]:
    """Values are stored as JSON, and often hold JSON themselves, with or without \\u escapes."""

    def escaped(text: str, ascii: bool = False) -> str:
        return json.dumps(text, ensure_ascii=ascii)[1:-1]

    once = [text, escaped(text), escaped(text, True), escaped(escaped(text)), escaped(escaped(text, True))]
    return sorted({text, *map(escaped, once)})
