"""Scores, from rules and from outside. A target has one current score, however often it was scored."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.outside_scores import (
    Value,
    about_traces,
    last_outside_ns,
    placed_outside,
    value_of,
)
from spanloop_collector.store.traces.summaries import catch_up
from spanloop_collector.store.traces.times import END_OF_TIME_NS, to_ns
from spanloop_evals._evaluation import Level, Outcome

Position = tuple[int, str]  # when a score was made, and its id

SCORE_FIELDS = (
    "project, rule, subject, span_id, revision, scored_ns, received_ns, settled_ns, level, trace_id, session_id,"
    " evaluator, version, guardrail, selected_by, probability, draw, backfill_id, over_budget, outcome, value, reason,"
    " category, cost_usd"
)
_SCORE_ID = "lower(hex(sipHash128(rule, subject, span_id, version, revision)))"

_OUTSIDE_ID = "lower(hex(sipHash128(name, level, subject, span_id)))"
_FROM_RULE = "rule"

# The filters that ask one score of a trace to be a certain way.
SCORE_CONDITIONS = {
    "rule": "rule = {rule:String}",
    "outcome": "outcome = {outcome:String}",
    "category": "category = {category:String}",
    "min_score": "value >= {min_score:Float64}",
    "max_score": "value <= {max_score:Float64}",
}

SelectedBy = Literal["hash", "error", "feedback"]


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredScore:
    """One result for one span, trace or session. Of an outside score, `rule` is its name and `reason` its comment."""

    project: str
    rule: str
    level: Level = "trace"
    subject: str  # the trace's id, or the session's for a session rule
    trace_id: str  # for a session, its last turn
    span_id: str | None = None
    session_id: str | None = None
    revision: int = 0  # how many spans the subject had
    received_ns: int = 0
    settled_ns: int = 0
    scored_ns: int = 0
    selected_by: SelectedBy | None = "hash"
    probability: float | None = 1.0
    draw: float = 0.0
    backfill_id: str = ""
    evaluator: str = ""
    version: str = ""
    guardrail: bool = False
    outcome: Outcome | None  # only an outside number or category can have none
    over_budget: bool = False
    value: Value | None = None
    reason: str | None = None
    category: str | None = None
    cost_usd: float | None = None
    details: dict[str, Any] | None = None  # can be long, so it is read only on request
    earlier_ids: Sequence[str] = ()  # the other traces that the evaluator saw; stored for deletion, and not read back
    score_id: str = ""  # derived on reading
    source: str = _FROM_RULE

    @property
    def is_outside(self) -> bool:
        return self.source != _FROM_RULE

    @property
    def is_conclusive(self) -> bool:
        """Tell whether the score says anything about its target. An error or a skip for want of budget does not."""
        return self.outcome != "error" and not self.over_budget


class ScoreFilter(BaseModel):
    """Every field that is given must hold."""

    model_config = ConfigDict(extra="forbid")

    rule: str | None = Field(None, description="A rule, or the name of an outside score")
    source: str | None = Field(None, description="rule, or where an outside score came from, such as api or sdk")
    since: datetime | None = Field(None, description="Made at or after this time; UTC unless it names a zone")
    until: datetime | None = None
    trace_id: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")
    session_id: str | None = None
    outcome: Literal["pass", "fail", "skipped", "error"] | None = None
    evaluator: str | None = None
    version: str | None = None
    category: str | None = None
    selected_by: Literal["hash", "error", "feedback"] | None = None


def current(condition: str = "1", columns: str = SCORE_FIELDS) -> str:
    """A query for the current scores of `{project}`. The condition must take all of a target's rows or none."""
    return f"""
        SELECT {columns} FROM scores WHERE project = {{project:String}} AND {condition}
        ORDER BY revision DESC, scored_ns DESC LIMIT 1 BY rule, subject, span_id"""


def scored_traces(keys: Collection[str]) -> str:
    """Return a query for the ids of the traces with a current score that meets these of SCORE_CONDITIONS."""
    named = "rule" in keys
    of_rules = current(SCORE_CONDITIONS["rule"] if named else "1", "trace_id, outcome, category, value")
    outside = f"""
        SELECT trace_id, outcome, category, if(kind IN ('number', 'boolean'), number, NULL) AS value
        FROM ({placed_outside("name = {rule:String}" if named else "1")}) WHERE trace_id != ''"""
    wanted = " AND ".join(["1", *(SCORE_CONDITIONS[key] for key in keys if key != "rule")])
    return f"""
        SELECT toString(trace_id) FROM ({of_rules}) WHERE {wanted}
        UNION ALL SELECT trace_id FROM ({outside}) WHERE {wanted}"""


def add_scores(store: Store, scores: Sequence[StoredScore]) -> None:
    store.insert("scores", [_row(score) for score in scores])


def scores_of_traces(
    store: Store, project: str, trace_ids: Sequence[str], details: bool = False
) -> dict[str, list[StoredScore]]:
    """Current scores by trace id. A session's score is with its last trace."""
    among, columns = "trace_id IN {ids:Array(String)}", f"{SCORE_FIELDS}, details" if details else SCORE_FIELDS
    found = defaultdict(list)
    for ids in batches(trace_ids):
        rows = store.query(current(among, f"{columns}, {_SCORE_ID} AS score_id"), project=project, ids=ids)
        if any(row["level"] == "session" for row in rows):  # a later turn may have taken the score with it
            sql = f"SELECT *, {_SCORE_ID} AS score_id FROM ({current(_same_subject(among), columns)}) WHERE {among}"
            rows = store.query(sql, project=project, ids=ids)
        for row in sorted(rows, key=lambda row: (row["rule"], row["span_id"])):
            found[row["trace_id"]].append(read_score(row))
        if last_outside_ns(store, project):
            catch_up(store)
            sql = f"""
                SELECT *, {_OUTSIDE_ID} AS score_id FROM ({placed_outside(about_traces("{ids:Array(String)}"))})
                WHERE {among} ORDER BY name, span_id"""
            for row in store.query(sql, project=project, ids=ids):
                found[row["trace_id"]].append(_read_outside(row))
    return dict(found)


def list_scores(
    store: Store, project: str, where: ScoreFilter, limit: int, after: Position | None = None, details: bool = False
) -> list[StoredScore]:
    """Return current scores, the latest first."""
    given = where.model_dump(include=set(ScoreFilter.model_fields) - {"since", "until"}, exclude_none=True)
    before_ns, before_id = min(
        after or (END_OF_TIME_NS, ""), (to_ns(where.until) if where.until else END_OF_TIME_NS, "")
    )
    bounds = {"since_ns": to_ns(where.since) if where.since else 0, "before_ns": before_ns, "before_id": before_id}
    parameters = {**given, **bounds, "project": project, "limit": limit}
    found = _listed_from_rules(store, given, parameters, details) if where.source in (None, _FROM_RULE) else []
    if last_outside_ns(store, project) and not given.keys() & {"evaluator", "version", "selected_by"}:
        found += _listed_from_outside(store, given, parameters)
    return sorted(found, key=lambda score: (score.scored_ns, score.score_id), reverse=True)[:limit]


def _page_of(scores: str, conditions: Sequence[str]) -> str:
    past = "scored_ns >= {since_ns:UInt64} AND (scored_ns, score_id) < ({before_ns:UInt64}, {before_id:String})"
    return f"""
        SELECT * FROM ({scores}) WHERE {" AND ".join([past, *conditions])}
        ORDER BY scored_ns DESC, score_id DESC LIMIT {{limit:UInt32}}"""


def _listed_from_outside(store: Store, given: Collection[str], parameters: dict[str, Any]) -> list[StoredScore]:
    catch_up(store)
    narrow = {
        "rule": "name = {rule:String}",
        "trace_id": about_traces("[{trace_id:String}]"),
        "session_id": """(subject = {session_id:String} OR subject IN (
            SELECT toString(trace_id) FROM traces
            WHERE project = {project:String} AND session_id = {session_id:String}))""",
    }
    scores = placed_outside(" AND ".join(["1", *(sql for key, sql in narrow.items() if key in given)]))
    exact = [f"{key} = {{{key}:String}}" for key in given if key not in ("rule", "session_id")]
    sql = _page_of(f"SELECT *, given_ns AS scored_ns, {_OUTSIDE_ID} AS score_id FROM ({scores})", exact)
    return [_read_outside(row) for row in store.query(sql, **parameters)]


def _listed_from_rules(
    store: Store, given: Collection[str], parameters: dict[str, Any], details: bool
) -> list[StoredScore]:
    exact = {key: f"{key} = {{{key}:String}}" for key in given if key != "source"}
    narrow = [_same_subject(exact[key]) for key in ("trace_id", "session_id") if key in exact]
    scores = current(" AND ".join([exact.get("rule", "1"), *narrow]))
    sql = _page_of(f"SELECT *, {_SCORE_ID} AS score_id FROM ({scores})", list(exact.values()))
    rows, project = store.query(sql, **parameters), parameters["project"]
    if not details:
        return [read_score(row) for row in rows]
    # A judge's prompts are long, so they are read for one page and never sorted.
    whole = scores_of_traces(store, project, list({row["trace_id"] for row in rows}), details=True)
    kept = {score.score_id: score.details for scores in whole.values() for score in scores}
    return [replace(read_score(row), details=kept.get(row["score_id"])) for row in rows]


def _same_subject(condition: str) -> str:
    return f"(rule, subject) IN (SELECT rule, subject FROM scores WHERE project = {{project:String}} AND {condition})"


def _row(score: StoredScore) -> Row:
    row = {
        field.name: getattr(score, field.name) for field in fields(score) if field.name not in ("score_id", "source")
    }
    row["span_id"], row["session_id"] = score.span_id or "", score.session_id or ""
    row["details"] = json.dumps(score.details or {}, ensure_ascii=False)
    return row


def read_score(row: Row) -> StoredScore:
    row["span_id"], row["session_id"] = row["span_id"] or None, row["session_id"] or None
    if "details" in row:
        row["details"] = orjson.loads(row["details"])
    return StoredScore(**row)


def _read_outside(row: Row) -> StoredScore:
    return StoredScore(
        **{key: row[key] for key in ("project", "level", "subject", "trace_id", "received_ns", "score_id", "source")},
        rule=row["name"],
        evaluator=row["name"],
        span_id=row["span_id"] or None,
        session_id=row["subject"] if row["level"] == "session" else None,
        settled_ns=row["received_ns"],
        scored_ns=row["given_ns"],
        selected_by=None,
        probability=None,
        outcome=row["outcome"] or None,
        value=value_of(row),
        reason=row["comment"] or None,
        category=row["category"] or None,
    )
