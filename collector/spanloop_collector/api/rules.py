"""Online rules: their account of the traffic, their backfills and their alerts."""

from __future__ import annotations

import time
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from spanloop_collector.api.scores import Score
from spanloop_collector.http.context import CanAdminister, CanRead, TraceId
from spanloop_collector.http.paging import BY_NAME, BY_TIME, DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.services import page_rules
from spanloop_collector.services.backfills import (
    BackfillStatus,
    backfill_status,
    cancel_if_running,
    find_backfill,
    new_backfill,
)
from spanloop_collector.services.explanations import Explanation, explain_trace
from spanloop_collector.services.pass_rates import RatePoint, rate_series
from spanloop_collector.services.rule_status import DEFAULT_RANGE_NS, RuleStatus, rule_in_force, rule_statuses
from spanloop_collector.store.rules.alerts import Incident, list_alerts
from spanloop_collector.store.rules.versions import (
    SECOND_NS,
    put_backfill,
)
from spanloop_collector.store.traces.metrics import MAX_ROWS
from spanloop_collector.store.traces.spans import get_trace
from spanloop_collector.store.traces.times import END_OF_TIME_NS, to_ns
from spanloop_evals._config import PageRule

router = APIRouter(tags=["rules"])


class Received(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    since: datetime | None = Field(None, description="First received at or after this time; a day before `until`")
    until: datetime | None = Field(None, description="First received before this time")

    def range_ns(self) -> tuple[int, int]:
        until_ns = to_ns(self.until) if self.until else END_OF_TIME_NS
        return to_ns(self.since) if self.since else max(min(time.time_ns(), until_ns) - DEFAULT_RANGE_NS, 0), until_ns


class RulesQuery(Received):
    limit: Limit = 1000
    cursor: str | None = None


class RateQuery(Received):
    bucket_seconds: int = Field(3600, ge=1, le=10**9)


class BackfillRequest(Received):
    since: datetime = Field(description="First received at or after this time")
    sample: float | None = Field(None, gt=0, le=1, description="The rule's own unless given")
    errors_only: bool = Field(False, description="Retry the scores whose outcome is `error`, and nothing else")
    dry_run: bool = Field(False, description="Only count and estimate")


class RuleExplanation(Explanation):
    scores: list[Score] = Field(description="Of the trace, its spans or its session")


class Rules(Page[RuleStatus]):
    config_error: str | None = Field(description="Why the latest edit of this collector's config was refused")


@router.get("/rules", response_model=Rules)
def rules(access: CanRead, query: Annotated[RulesQuery, Query()]) -> Any:
    """Each rule in force, with its funnel, lag, last error, budget and pass rate."""
    after = position(query.cursor, BY_NAME) or ""
    problems = access.online.problems(access.project)
    every = rule_statuses(access.store, access.project, *query.range_ns(), problems=problems)
    found = [each for each in every if each.name > after]
    return {**page(found, query.limit, lambda each: each.name), "config_error": access.online.config_error}


@router.get("/rules/{name}")
def rule(access: CanRead, name: str, received: Annotated[Received, Query()]) -> RuleStatus:
    """One rule's status."""
    rule_in_force(access.store, access.project, name)
    problems = access.online.problems(access.project)
    return rule_statuses(access.store, access.project, *received.range_ns(), name, problems)[0]


@router.get("/rules/{name}/definition")
def definition(access: CanRead, name: str) -> PageRule:
    """A rule that was made in the pages: the version that runs, or else the latest draft."""
    versions = page_rules.history(access.store, access.project, name)
    return (page_rules.running(versions) or versions[-1]).rule


@router.get("/rules/{name}/series", response_model=Page[RatePoint])
def pass_rates(access: CanRead, name: str, query: Annotated[RateQuery, Query()]) -> Any:
    """A rule's pass rate over time, for each version of its evaluator."""
    since_ns, until_ns = query.range_ns()
    if min(until_ns, time.time_ns()) - since_ns > MAX_ROWS * query.bucket_seconds * SECOND_NS:
        raise HTTPException(400, f"that is more than {MAX_ROWS:,} buckets: narrow the range or widen the buckets")
    return {
        "items": rate_series(
            access.store, rule_in_force(access.store, access.project, name), since_ns, until_ns, query.bucket_seconds
        )
    }


@router.get("/traces/{trace_id}/explain", response_model=Page[RuleExplanation])
def explanations(access: CanRead, trace_id: TraceId) -> Any:
    """Why each rule did or did not score a trace."""
    if (trace := get_trace(access.store, access.project, trace_id)) is None:
        raise HTTPException(404, f"there is no trace {trace_id}")
    return {"items": [each.model_dump() for each in explain_trace(access.store, access.project, trace)]}


@router.post("/rules/{name}/backfills")
def start_backfill(access: CanAdminister, name: str, request: BackfillRequest) -> BackfillStatus:
    """Score a past range with the rule as it is now. This is outside the daily budget."""
    found = rule_in_force(access.store, access.project, name)
    backfill = new_backfill(found, *request.range_ns(), request.sample, request.errors_only)
    if not request.dry_run:
        put_backfill(access.store, backfill)
    return backfill_status(access.store, found, backfill, stored=not request.dry_run)


@router.get("/rules/{name}/backfills/{backfill_id}")
def follow_backfill(access: CanRead, name: str, backfill_id: str) -> BackfillStatus:
    """How much of a backfill remains."""
    found = rule_in_force(access.store, access.project, name)
    return backfill_status(access.store, found, find_backfill(access.store, found, backfill_id))


@router.delete("/rules/{name}/backfills/{backfill_id}")
def cancel_backfill(access: CanAdminister, name: str, backfill_id: str) -> BackfillStatus:
    """Stop a backfill after the batch in hand. Its scores stay."""
    found = rule_in_force(access.store, access.project, name)
    return cancel_if_running(access.store, found, find_backfill(access.store, found, backfill_id))


@router.get("/alerts", response_model=Page[Incident])
def alerts(access: CanRead, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None) -> Any:
    """Incidents, the newest first."""
    found = list_alerts(access.store, access.project, limit + 1, position(cursor, BY_TIME))
    return page(found, limit, lambda incident: (incident.opened_ns, incident.incident_id))
