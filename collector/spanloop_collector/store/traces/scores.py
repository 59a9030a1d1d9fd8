"""Rules' results. A target has one current score, however often it was scored."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_evals._evaluation import Level, Outcome

Position = tuple[int, str]  # when a score was made, and its id

SCORE_FIELDS = (
    "project, rule, subject, span_id, revision, scored_ns, received_ns, settled_ns, level, trace_id, session_id,"
    " evaluator, version, guardrail, selected_by, probability, draw, backfill_id, over_budget, outcome, value, reason,"
    " category, cost_usd"
)
_SCORE_ID = "lower(hex(sipHash128(rule, subject, span_id, version, revision)))"

SelectedBy = Literal["hash", "error", "feedback"]


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredScore:
    """One result of a rule for one span, trace or session."""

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
    selected_by: SelectedBy = "hash"
    probability: float = 1.0
    draw: float = 0.0
    backfill_id: str = ""
    evaluator: str = ""
    version: str = ""
    guardrail: bool = False
    outcome: Outcome
    over_budget: bool = False
    value: float | None = None
    reason: str | None = None
    category: str | None = None
    cost_usd: float | None = None
    details: dict[str, Any] | None = None  # can be long, so it is read only on request
    earlier_ids: Sequence[str] = ()  # the other traces that the evaluator saw; stored for deletion, and not read back
    score_id: str = ""  # derived on reading

    @property
    def is_conclusive(self) -> bool:
        """Tell whether the score says anything about its target. An error or a skip for want of budget does not."""
        return self.outcome != "error" and not self.over_budget


class ScoreFilter(BaseModel):
    """Every field that is given must hold."""

    model_config = ConfigDict(extra="forbid")

    rule: str | None = None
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


def scored_traces(by_rule: bool, by_outcome: bool) -> str:
    """A query for the ids of the traces with a current score of `{rule}`, or with the `{outcome}`, or both."""
    scores = current("rule = {rule:String}" if by_rule else "1", "trace_id, outcome")
    return f"SELECT trace_id FROM ({scores})" + (" WHERE outcome = {outcome:String}" if by_outcome else "")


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
    return dict(found)


def list_scores(
    store: Store, project: str, where: ScoreFilter, limit: int, after: Position | None = None, details: bool = False
) -> list[StoredScore]:
    """Current scores, the latest first."""
    given = where.model_dump(include=set(ScoreFilter.model_fields), exclude_none=True)
    exact = {key: f"{key} = {{{key}:String}}" for key in given}
    narrow = [_same_subject(exact[key]) for key in ("trace_id", "session_id") if key in exact]
    scores = current(" AND ".join([exact.get("rule", "1"), *narrow]))
    past = "(scored_ns, score_id) < ({before_ns:UInt64}, {before_id:String})"
    before_ns, before_id = after or (2**63, "")
    rows = store.query(
        f"""
        SELECT *, {_SCORE_ID} AS score_id FROM ({scores}) WHERE {" AND ".join([past, *exact.values()])}
        ORDER BY scored_ns DESC, score_id DESC LIMIT {{limit:UInt32}}""",
        **given,
        project=project,
        before_ns=before_ns,
        before_id=before_id,
        limit=limit,
    )
    if not details:
        return [read_score(row) for row in rows]
    # A judge's prompts are long, so they are read for one page and never sorted.
    whole = scores_of_traces(store, project, list({row["trace_id"] for row in rows}), details=True)
    kept = {score.score_id: score.details for scores in whole.values() for score in scores}
    return [replace(read_score(row), details=kept.get(row["score_id"])) for row in rows]


def _same_subject(condition: str) -> str:
    return f"(rule, subject) IN (SELECT rule, subject FROM scores WHERE project = {{project:String}} AND {condition})"


def _row(score: StoredScore) -> Row:
    row = {field.name: getattr(score, field.name) for field in fields(score) if field.name != "score_id"}
    row["span_id"], row["session_id"] = score.span_id or "", score.session_id or ""
    row["details"] = json.dumps(score.details or {}, ensure_ascii=False)
    return row


def read_score(row: Row) -> StoredScore:
    row["span_id"], row["session_id"] = row["span_id"] or None, row["session_id"] or None
    if "details" in row:
        row["details"] = orjson.loads(row["details"])
    return StoredScore(**row)
