"""Deleting traces, on record."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from spanloop_collector.http.context import CanAdminister
from spanloop_collector.http.paging import DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.services.deletion import delete_traces
from spanloop_collector.store.admin.deletions import Deletion, list_deletions
from spanloop_evals._calibration import TraceId

router = APIRouter(prefix="/deletions", tags=["deletions"])

_POSITION: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, lt=2**63)])


class DeletionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    trace_ids: list[TraceId] = Field([], max_length=10_000)
    user_id: str | None = Field(None, min_length=1, max_length=1000, description="Every trace that names this user")
    purge_cases: bool = Field(
        False, description="Also erase the cases that hold the data, and the traces of their trials"
    )
    dry_run: bool = False

    @model_validator(mode="after")
    def _names_something(self) -> DeletionRequest:
        if not self.trace_ids and not self.user_id:
            raise ValueError("give trace_ids or a user_id")
        return self


@router.post("", response_model=Deletion)
def delete(access: CanAdminister, asked: DeletionRequest) -> Any:
    """Delete traces with their scores, feedback and labels. Safe to repeat."""
    key = access.caller.key
    return delete_traces(
        access.store,
        access.project,
        asked.trace_ids,
        asked.user_id,
        purge_cases=asked.purge_cases,
        dry_run=asked.dry_run,
        by=f"{key.key_id} {key.name}".strip() if key else "loopback",
    )


@router.get("", response_model=Page[Deletion])
def deletions(access: CanAdminister, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None) -> Any:
    """List the deletions on record, newest first."""
    found = list_deletions(access.store, access.project, limit + 1, position(cursor, _POSITION))
    return page(found, limit, lambda item: item.at_ns)
