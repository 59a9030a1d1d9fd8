"""Rules' current results."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from spanloop_collector.http.context import CanRead
from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.store.traces.scores import ScoreFilter, list_scores
from spanloop_evals._evaluation import Level, Outcome

router = APIRouter(tags=["scores"])


class ScoreQuery(ScoreFilter):
    details: bool = Field(False, description="Include each score's details, such as a judge's prompt and reply")
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = None


class Score(BaseModel):
    score_id: str = Field(description="Derived from the rule, the target, the version and the revision")
    rule: str
    level: Level
    trace_id: str = Field(description="For a session, its last trace")
    span_id: str | None
    session_id: str | None
    evaluator: str
    version: str
    guardrail: bool
    revision: int = Field(description="The number of spans that the trace or the session had")
    selected_by: Literal["hash", "error", "feedback"]
    probability: float
    outcome: Outcome
    value: float | None
    reason: str | None
    category: str | None
    cost_usd: float | None
    received_ns: int
    settled_ns: int
    scored_ns: int
    details: dict[str, Any] | None = None


@router.get("/scores", response_model=Page[Score])
def scores(access: CanRead, query: Annotated[ScoreQuery, Query()]) -> Any:
    """Current scores, the latest first. One that a late span or a retry has superseded is not listed."""
    after = position(query.cursor, BY_TIME)
    found = list_scores(access.store, access.project, query, query.limit + 1, after, query.details)
    return page(found, query.limit, lambda score: (score.scored_ns, score.score_id))
