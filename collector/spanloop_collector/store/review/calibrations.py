"""Judges' calibrations. Each belongs to one version of one evaluator."""

from __future__ import annotations

import hashlib
import time

import orjson

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_evals._calibration import Calibration, Finding

Position = tuple[int, str]  # a calibration's time and id

_COLUMNS = "calibration_id, rule, at_ns, figures"


class StoredCalibration(Calibration):
    calibration_id: str
    rule: str | None  # whose labels it was made on; None for a file's
    at_ns: int


def put_calibration(store: Store, project: str, calibration: Calibration, rule: str | None = None) -> str:
    """Store a calibration and return its id, which is the same for the same content."""
    calibration_id = hashlib.sha256(f"{rule or ''}\n{calibration.model_dump_json()}".encode()).hexdigest()[:16]
    common = {"project": project, "calibration_id": calibration_id, "at_ns": time.time_ns()}
    findings = [
        {**common, "position": n, "trace_id": finding.trace_id or "", "finding": finding.model_dump_json()}
        for n, finding in enumerate([*calibration.disagreements, *calibration.unjudged])
    ]
    store.insert("calibration_findings", findings)  # first, so that a calibration is never seen without them
    figures = calibration.model_dump_json(exclude={"disagreements", "unjudged"})
    names = {"evaluator": calibration.evaluator, "version": calibration.version, "rule": rule or ""}
    store.insert("calibrations", [{**common, **names, "figures": figures}])
    return calibration_id


def list_calibrations(
    store: Store, project: str, limit: int, after: Position | None = None, *, evaluator: str | None = None
) -> list[StoredCalibration]:
    """Return calibrations, newest first, without their findings."""
    before_ns, before_id = after or (2**63, "")
    rows = store.query(
        f"SELECT * FROM (SELECT {_COLUMNS} FROM calibrations WHERE project = {{project:String}}"
        + ("" if evaluator is None else " AND evaluator = {evaluator:String}")
        + " ORDER BY at_ns DESC LIMIT 1 BY calibration_id)"
        " WHERE (at_ns, calibration_id) < ({before_ns:UInt64}, {before_id:String})"
        " ORDER BY at_ns DESC, calibration_id DESC LIMIT {limit:UInt32}",
        project=project,
        evaluator=evaluator,
        before_ns=before_ns,
        before_id=before_id,
        limit=limit,
    )
    return [_calibration(row) for row in rows]


def get_calibration(store: Store, project: str, calibration_id: str) -> StoredCalibration | None:
    """Return a calibration with its disagreements, less those whose traces have been deleted."""
    where = "WHERE project = {project:String} AND calibration_id = {id:String}"
    bound = {"project": project, "id": calibration_id}
    rows = store.query(f"SELECT {_COLUMNS} FROM calibrations {where} ORDER BY at_ns DESC LIMIT 1", **bound)
    if not rows:
        return None
    found = store.query(
        f"SELECT finding FROM calibration_findings {where} ORDER BY position LIMIT 1 BY position", **bound
    )
    return _calibration(rows[0], [Finding.model_validate_json(row["finding"]) for row in found])


def calibration_for(store: Store, project: str, rule: str, evaluator: str, version: str) -> StoredCalibration | None:
    """Return the newest calibration on this rule's labels, or else on a file's, without its findings.

    Another rule's labels come from other traffic, on which the judge may err in other ways.
    """
    rows = store.query(
        f"SELECT {_COLUMNS} FROM calibrations WHERE project = {{project:String}} AND evaluator = {{evaluator:String}}"
        " AND version = {version:String} AND rule IN ({rule:String}, '') ORDER BY rule = '', at_ns DESC LIMIT 1",
        project=project,
        rule=rule,
        evaluator=evaluator,
        version=version,
    )
    return _calibration(rows[0]) if rows else None


def _calibration(row: Row, findings: list[Finding] | None = None) -> StoredCalibration:
    return StoredCalibration(
        **orjson.loads(row["figures"]),
        calibration_id=row["calibration_id"],
        rule=row["rule"] or None,
        at_ns=row["at_ns"],
        disagreements=[finding for finding in findings or [] if finding.outcome in ("pass", "fail")],
        unjudged=[finding for finding in findings or [] if finding.outcome not in ("pass", "fail")],
    )
