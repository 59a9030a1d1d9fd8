"""What is wrong with each trace, and the issue that each such finding belongs to."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._issues import Place, Signature

FINDINGS = "findings FINAL WHERE project = {project:String}"
OCCURRENCES = "findings FINAL ARRAY JOIN found WHERE project = {project:String}"

_FOUND = (
    "issue",
    "source",
    "name",
    "service",
    "place",
    "pattern",
    "detector",
    "span_id",
    "message",
    "severity",
    "chance",
)
_COLUMNS = [
    *("project", "trace_id", "seen_ns", "made_ns", "received_ns", "at_ns", "history", "user_id", "session_id"),
    *(f"found.{name}" for name in _FOUND),
]


class Occurrence(NamedTuple):
    issue: str
    signature: Signature
    detector: str  # empty for a rule's or an outside score's
    span_id: str
    message: str
    severity: int
    chance: float


@dataclass(frozen=True, slots=True)
class Candidate:
    """A trace that may have to be examined, with what its row says."""

    trace_id: str
    last_ns: int
    at_ns: int
    history: bool
    rootless: bool
    has_errors: bool
    bytes: int
    span_count: int
    service: str
    name: str
    user_id: str
    session_id: str


class FirstOccurrence(NamedTuple):
    issue: str
    signature: Signature
    severity: int  # the highest of any


def put_findings(store: Store, project: str, examined: Sequence[tuple[Candidate, int, list[Occurrence]]]) -> None:
    """Store all that is wrong with each trace, with the time of the last arrival that was taken into account."""
    now_ns, rows = time.time_ns(), []
    for trace, seen_ns, found in examined:
        values = [(each.issue, *each.signature.place, each.signature.pattern, *each[2:]) for each in found]
        head = project, trace.trace_id, seen_ns, now_ns, trace.last_ns, trace.at_ns, trace.history
        columns = list(zip(*values, strict=True)) or [()] * len(_FOUND)
        rows.append(orjson.dumps((*head, trace.user_id, trace.session_id, *columns)))
    if rows:
        store.insert_encoded("findings", b"\n".join(rows), _COLUMNS)


def examined(store: Store, project: str, trace_ids: Collection[str]) -> dict[str, tuple[int, bool]]:
    """Return, for each trace that has a row, the last arrival that it takes in, and whether anything was found."""
    sql = (
        f"SELECT trace_id, seen_ns, notEmpty(found.issue) AS any FROM {FINDINGS} AND trace_id IN {{ids:Array(String)}}"
    )
    rows = (row for ids in batches(trace_ids) for row in store.query(sql, project=project, ids=ids))
    return {row["trace_id"]: (row["seen_ns"], bool(row["any"])) for row in rows}


def first_occurrences(store: Store, project: str) -> list[FirstOccurrence]:
    """Return each issue with its earliest stored occurrence, in the order in which they were found."""
    rows = store.query(
        f"""
        SELECT found.issue AS issue, max(found.severity) AS severity, min(made_ns) AS found_ns,
            argMin((found.source, found.name, found.service, found.place, found.pattern),
                (made_ns, seen_ns, trace_id)) AS first
        FROM {OCCURRENCES} GROUP BY issue ORDER BY found_ns, issue""",
        project=project,
    )
    return [
        FirstOccurrence(row["issue"], Signature(Place(*row["first"][:4]), row["first"][4]), row["severity"])
        for row in rows
    ]


def issues_of_traces(store: Store, project: str, trace_ids: Collection[str]) -> dict[str, list[str]]:
    sql = f"SELECT trace_id, found.issue AS issues FROM {FINDINGS} AND trace_id IN {{ids:Array(String)}}"
    rows = (row for ids in batches(trace_ids) for row in store.query(sql, project=project, ids=ids))
    return {row["trace_id"]: row["issues"] for row in rows if row["issues"]}


def in_issue(store: Store, project: str, issue: str) -> tuple[str, list[str]]:
    """Return the condition that a trace is in an issue, and its `{issue_ids}`: all that are merged with it."""
    sql = "SELECT cause_id, merged_into FROM cause_changes WHERE project = {project:String} AND merged_into != ''"
    ids, pairs = {issue}, [set(row.values()) for row in store.query(sql, project=project)]
    while joined := [pair for pair in pairs if pair & ids and not pair <= ids]:
        ids = ids.union(*joined)
    noted = """
        SELECT any(trace_id) FROM cause_notes WHERE project = {project:String}
        GROUP BY note_id HAVING argMax(cause_id, at_ns) IN {issue_ids:Array(String)}"""
    found = f"SELECT trace_id FROM {FINDINGS} AND hasAny(found.issue, {{issue_ids:Array(String)}})"
    return f"trace_id IN ({found} UNION ALL {noted})", sorted(ids)
