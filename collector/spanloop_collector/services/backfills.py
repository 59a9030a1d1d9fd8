"""Scoring a past range, or its errors again. A backfill is a stored request, which every shard works through."""

from __future__ import annotations

import secrets
import time
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field

from spanloop_collector.services.errors import Invalid, NotFound
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.figures import usual_cost
from spanloop_collector.store.rules.targets import count_backfill
from spanloop_collector.store.rules.versions import Backfill, RuleVersion, backfills, progress, put_backfill, watermark


class BackfillStatus(BaseModel):
    backfill_id: str | None = Field(description="Null for an estimate")
    rule: str
    since_ns: int
    until_ns: int
    sample: float
    errors_only: bool
    state: Literal["estimate", "running", "done", "cancelled"]
    remaining: int = Field(description="Evaluations still to make")
    cost_usd: float | None = Field(description="Of those, at the rule's recent mean; null where no score has a cost")
    cost_basis: int = Field(description="How many scores that mean is of")


def new_backfill(rule: RuleVersion, since_ns: int, until_ns: int, sample: float | None, errors_only: bool) -> Backfill:
    """Return a backfill that is not yet stored, or raise Invalid."""
    now_ns = time.time_ns()
    if errors_only and sample is not None:
        raise Invalid("errors_only retries every error in the range, so it takes no sample")
    if since_ns >= min(until_ns, now_ns):
        raise Invalid("since must be in the past, and before until")
    return Backfill(
        **rule.key,  # type: ignore[arg-type]
        backfill_id=secrets.token_hex(8),
        created_ns=now_ns,
        since_ns=since_ns,
        until_ns=min(until_ns, now_ns),
        sample=rule.sample if sample is None else sample,
        errors_only=errors_only,
        version=rule.version,
    )


def find_backfill(store: Store, rule: RuleVersion, backfill_id: str) -> Backfill:
    for backfill in backfills(store, rule):
        if backfill.backfill_id == backfill_id:
            return backfill
    raise NotFound(f"the rule {rule.rule!r} has no backfill {backfill_id!r}")


def cancel_if_running(store: Store, rule: RuleVersion, backfill: Backfill) -> BackfillStatus:
    if backfill_status(store, rule, backfill).state == "running":
        put_backfill(store, backfill := replace(backfill, cancelled=True))
    return backfill_status(store, rule, backfill)


def backfill_status(store: Store, rule: RuleVersion, backfill: Backfill, stored: bool = True) -> BackfillStatus:
    done = stored and watermark(progress(store, rule.project), rule.rule, backfill.backfill_id) >= backfill.until_ns
    remaining = 0 if done else count_backfill(store, rule, backfill)
    usual = usual_cost(store, rule)
    return BackfillStatus(
        backfill_id=backfill.backfill_id if stored else None,
        rule=rule.rule,
        since_ns=backfill.since_ns,
        until_ns=backfill.until_ns,
        sample=backfill.sample,
        errors_only=backfill.errors_only,
        state="estimate" if not stored else "done" if done else "cancelled" if backfill.cancelled else "running",
        remaining=remaining,
        cost_usd=None if usual.usd is None else usual.usd * remaining,
        cost_basis=usual.scores,
    )
