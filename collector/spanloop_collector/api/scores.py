"""Scores: rules' current results, and those that are sent from outside."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from spanloop_collector.http.context import CanRead, CanReport
from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.services.outside_scores import (
    MAX_SCORES_A_REQUEST,
    GivenScore,
    OutsideFigures,
    outside_figures,
    put_scores,
)
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_collector.store.traces.scores import ScoreFilter, list_scores
from spanloop_evals._evaluation import Level, Outcome

router = APIRouter(tags=["scores"])


class ScoreQuery(ScoreFilter):
    details: bool = Field(False, description="Include each score's details, such as a judge's prompt and reply")
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = None


class Score(BaseModel):
    score_id: str = Field(description="Derived from the rule, the target, the version and the revision")
    rule: str = Field(description="The rule, or the name of an outside score")
    source: str = Field(description="rule, or where an outside score came from, such as api or sdk")
    level: Level
    trace_id: Annotated[str | None, BeforeValidator(lambda id: id or None)] = Field(
        description="For a session, its last trace; null for an outside score of a session that has none yet"
    )
    span_id: str | None
    session_id: str | None
    evaluator: str
    version: str
    guardrail: bool
    revision: int = Field(description="The number of spans that the trace or the session had")
    selected_by: Literal["hash", "error", "feedback"] | None = Field(description="Null for an outside score")
    probability: float | None
    outcome: Outcome | None = Field(description="Null for an outside value of which nothing says whether it passes")
    value: bool | float | str | None = Field(description="A rule's is a number")
    reason: str | None = Field(description="An outside score's comment")
    category: str | None
    cost_usd: float | None
    received_ns: int
    settled_ns: int
    scored_ns: int
    details: dict[str, Any] | None = None


class NewScores(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scores: list[GivenScore] = Field(max_length=MAX_SCORES_A_REQUEST)


@router.post("/scores")
def add_scores(access: CanReport, body: NewScores) -> dict[str, int]:
    """Store scores from outside: all of them, or none. The key needs the scope ingest or write."""
    put_scores(access.store, access.project, body.scores, access.online.config.scores)
    return {"stored": len(body.scores)}


@router.get("/stats/scores", response_model=Page[OutsideFigures])
def figures(access: CanRead, where: Annotated[TraceFilter, Query()]) -> Any:
    """The outside scores of the matching traces, by name: pass rate, mean and distribution, or categories."""
    return {"items": outside_figures(access.store, access.project, where, where.rule)}


@router.get("/scores", response_model=Page[Score])
def scores(access: CanRead, query: Annotated[ScoreQuery, Query()]) -> Any:
    """Current scores, the latest first. One that a late span or a retry has superseded is not listed."""
    after = position(query.cursor, BY_TIME)
    found = list_scores(access.store, access.project, query, query.limit + 1, after, query.details)
    return page(found, query.limit, lambda score: (score.scored_ns, score.score_id))
