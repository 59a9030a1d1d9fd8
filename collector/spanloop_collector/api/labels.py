"""Labels and calibrations."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field, TypeAdapter

from spanloop_collector.http.context import CanRead, CanWrite
from spanloop_collector.http.paging import DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.services.review import withdraw_label
from spanloop_collector.store.review import calibrations, labels
from spanloop_collector.store.review.calibrations import StoredCalibration
from spanloop_collector.store.review.labels import StoredLabel
from spanloop_evals._calibration import MAX_LABELS_A_REQUEST, Calibration, Label, LabelKey, Name, TraceId

router = APIRouter(tags=["labels"])

_POSITION = TypeAdapter(tuple[Annotated[int, Field(ge=0, lt=2**63)], Annotated[str, Field(max_length=32)]])


class NewLabels(BaseModel):
    labels: list[Label] = Field(max_length=MAX_LABELS_A_REQUEST)


class LabelsStored(BaseModel):
    stored: int
    unknown_traces: list[str] = Field(description="Their labels are kept all the same, as a trace can arrive late")


@router.post("/labels", response_model=LabelsStored)
def add_labels(access: CanWrite, body: NewLabels) -> Any:
    """Store all of these labels or none. Each replaces its author's earlier one for that target and rule."""
    unknown = labels.unknown_traces(access.store, access.project, [label.trace_id for label in body.labels])
    labels.put_labels(access.store, access.project, body.labels, access.editor.by_key)
    return {"stored": len(body.labels), "unknown_traces": unknown}


@router.get("/labels", response_model=Page[StoredLabel])
def list_labels(
    access: CanRead,
    rule: Name | None = None,
    trace_id: TraceId | None = None,
    author: Name | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: str | None = None,
) -> Any:
    """List the current labels, newest first."""
    after = position(cursor, _POSITION)
    found = labels.list_labels(
        access.store, access.project, limit + 1, after, rule=rule, trace_id=trace_id, author=author
    )
    return page(found, limit, lambda label: (label.at_ns, label.trace_id))


@router.delete("/labels")
def remove_label(access: CanWrite, key: Annotated[LabelKey, Query()]) -> dict[str, bool]:
    """Withdraw one label."""
    withdraw_label(access.store, access.project, key)
    return {"removed": True}


@router.post("/calibrations")
def add_calibration(access: CanWrite, calibration: Calibration, rule: Name | None = None) -> dict[str, str]:
    """Store what `spanloop calibrate` found. Without `rule`, it serves every rule that has none of its own."""
    return {"calibration_id": calibrations.put_calibration(access.store, access.project, calibration, rule)}


@router.get(
    "/calibrations",
    response_model=Page[StoredCalibration],
    response_model_exclude={"items": {"__all__": {"disagreements", "unjudged"}}},
)
def list_calibrations(
    access: CanRead, evaluator: Name | None = None, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None
) -> Any:
    """List calibrations' figures, newest first."""
    after = position(cursor, _POSITION)
    found = calibrations.list_calibrations(access.store, access.project, limit + 1, after, evaluator=evaluator)
    return page(found, limit, lambda calibration: (calibration.at_ns, calibration.calibration_id))


@router.get("/calibrations/{calibration_id}")
def get_calibration(access: CanRead, calibration_id: Name) -> StoredCalibration:
    """Return one calibration, with its disagreements outside the holdout."""
    found = calibrations.get_calibration(access.store, access.project, calibration_id)
    if found is None:
        raise HTTPException(404, f"there is no calibration {calibration_id}")
    return found
