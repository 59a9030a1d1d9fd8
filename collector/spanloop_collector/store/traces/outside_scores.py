"""Scores that no rule made. They have a table of their own, so that none can enter a rule's sampled rate."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.summaries import CURRENT_TRACES, catch_up
from spanloop_evals._evaluation import Level, Outcome

Value = bool | float | str

_OF_PROJECT = "outside_scores WHERE project = {project:String}"
_LAST_NS: WeakKeyDictionary[Store, dict[str, int]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True, kw_only=True)
class NewScore:
    project: str
    name: str
    level: Level
    subject: str  # the trace's id, or the session's
    span_id: str
    value: Value | None
    outcome: Outcome | None
    comment: str
    source: str
    history: bool  # it raises no alert and makes no case
    given_ns: int


def add_outside_scores(store: Store, scores: Sequence[NewScore]) -> None:
    """Store the scores in one insert. Of two that were given at once, the later in the list counts."""
    now_ns = time.time_ns()
    try:
        store.insert("outside_scores", [_row(score, now_ns + place) for place, score in enumerate(scores)])
    finally:
        _LAST_NS[store] = {}


def last_outside_ns(store: Store, project: str) -> int:
    """Return when the project last got an outside score, or 0. An embedded store need not be asked again."""
    known = {} if store.location.is_shared else _LAST_NS.setdefault(store, {})
    if project not in known:
        known[project] = store.query(f"SELECT max(received_ns) AS ns FROM {_OF_PROJECT}", project=project)[0]["ns"]
    return known[project]


def current_outside(condition: str = "1") -> str:
    """Return a query for `{project}`'s current outside scores. The condition takes all of a target's rows or none."""
    return f"""
        SELECT * FROM {_OF_PROJECT} AND {condition}
        ORDER BY given_ns DESC, received_ns DESC LIMIT 1 BY name, level, subject, span_id"""


def placed_outside(condition: str = "1") -> str:
    """Return `current_outside` with a session's scores on its last trace, as a session rule's are."""
    sessions = f"""
        SELECT session_id, toString(argMax(trace_id, (start_ns, trace_id))) AS last_trace_id FROM {CURRENT_TRACES}
            AND origin = '' AND session_id IN (SELECT subject FROM {_OF_PROJECT} AND level = 'session' AND {condition})
        GROUP BY session_id"""
    return f"""
        SELECT o.* EXCEPT trace_id, if(level = 'session', last_trace_id, o.trace_id) AS trace_id
        FROM ({current_outside(condition)}) o LEFT JOIN ({sessions}) s ON o.subject = s.session_id"""


def about_traces(ids: str) -> str:
    """Return the condition for the scores of some traces and of their sessions. `ids` is SQL for a set of them."""
    return f"""(subject IN {ids} OR subject IN (
        SELECT session_id FROM traces WHERE project = {{project:String}} AND trace_id IN {ids} AND session_id != ''))"""


def newly_scored(
    store: Store, project: str, name: str, since_ns: int, quiet_ns: int, now_ns: int
) -> list[tuple[str, int]]:
    """Return the settled production traces that ever failed this score, and that got one or settled since a time.

    Each comes with the time of the latest arrival, of a score or of a span.
    """
    catch_up(store)
    failed = f"SELECT subject FROM {_OF_PROJECT} AND name = {{name:String}} AND outcome = 'fail' AND NOT history"
    lately = f"""
        SELECT subject FROM {_OF_PROJECT} AND name = {{name:String}} AND received_ns >= {{since_ns:UInt64}}
        UNION ALL SELECT arrayJoin([toString(trace_id), session_id]) FROM traces
        WHERE project = {{project:String}} AND last_ns >= {{arrived_ns:UInt64}}"""
    scores = placed_outside(f"name = {{name:String}} AND subject IN ({failed} AND subject IN ({lately}))")
    rows = store.query(
        f"""
        SELECT s.trace_id AS trace_id, greatest(max(received_ns), max(last_ns)) AS latest_ns FROM ({scores}) s JOIN (
            SELECT toString(trace_id) AS id, last_ns FROM {CURRENT_TRACES} AND origin = ''
                AND last_ns <= {{settled_ns:UInt64}}
                AND trace_id IN (SELECT trace_id FROM ({scores}) WHERE trace_id != '')
        ) t ON s.trace_id = t.id GROUP BY s.trace_id ORDER BY latest_ns""",
        project=project,
        name=name,
        since_ns=since_ns,
        arrived_ns=max(since_ns - quiet_ns, 0),
        settled_ns=now_ns - quiet_ns,
    )
    return [(row["trace_id"], row["latest_ns"]) for row in rows]


def last_given(store: Store, project: str, subjects: Collection[str]) -> dict[tuple[str, str, str], int]:
    """Return when each score of these traces or sessions was last given, by name, subject and span id."""
    sql = f"""
        SELECT name, subject, span_id, max(given_ns) AS ns FROM {_OF_PROJECT} AND subject IN {{ids:Array(String)}}
        GROUP BY name, subject, span_id"""
    rows = (row for ids in batches(subjects) for row in store.query(sql, project=project, ids=ids))
    return {(row["name"], row["subject"], row["span_id"]): row["ns"] for row in rows}


def outside_names(store: Store, project: str) -> list[str]:
    """Return names of outside scores to choose a filter from."""
    sql = f"SELECT DISTINCT name FROM {_OF_PROJECT} ORDER BY name LIMIT 100"
    return [row["name"] for row in store.query(sql, project=project)] if last_outside_ns(store, project) else []


def projects_scored_since(store: Store, since_ns: int) -> list[str]:
    sql = "SELECT DISTINCT project FROM outside_scores WHERE received_ns >= {since_ns:UInt64} AND NOT history"
    return [row["project"] for row in store.query(sql, since_ns=since_ns)]


def value_of(row: Row) -> Value | None:
    values: dict[str, Value] = {
        "boolean": bool(row["number"]),
        "number": float(row["number"]),
        "category": row["category"],
    }
    return values.get(row["kind"])


def _row(score: NewScore, received_ns: int) -> Row:
    value = score.value
    kind = "" if value is None else {bool: "boolean", str: "category"}.get(type(value), "number")
    return {
        **{name: getattr(score, name) for name in score.__slots__ if name != "value"},
        "trace_id": "" if score.level == "session" else score.subject,
        "kind": kind,
        "number": 0 if isinstance(value, str) else float(value or 0),
        "category": value if isinstance(value, str) else "",
        "outcome": score.outcome or "",
        "received_ns": received_ns,
    }
