"""Experiment runs, each stored whole, with the figures that a list shows."""

from __future__ import annotations

import json
import time
from collections.abc import Collection
from datetime import datetime

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import END_OF_TIME_NS, to_ns
from spanloop_evals._experiments import Run, check_size, report

RUN_ID = r"^\w[\w.:+-]{0,199}$"

_FIGURES = {"name", "dataset", "task", "replay", "versions", "passed", "cases", "trials", "pass_rate", "interval"}
_CURRENT_FIRST = "ORDER BY trials DESC, saved_ns DESC"


def save_run(store: Store, project: str, run: Run, purged_cases: Collection[str] = ()) -> Row:
    """Safe to repeat, and to repeat with more trials. Gives the run's row in a list."""
    check_size(len(run.cases), run.trials_per_case)
    now = time.time_ns()
    summary = {"started_at": run.started_at, **report(run).model_dump(mode="json", include=_FIGURES)}
    row = {"run_id": run.run_id, "started_ns": _started_ns(run.started_at) or now, "purged_cases": sorted(purged_cases)}
    traces = {id for trial in run.trials for id in trial.trace_ids} | {case.source_trace_id for case in run.cases}
    held = {
        "body": json.dumps(run.to_json(), ensure_ascii=False, allow_nan=False).encode().decode(),
        "case_ids": sorted({case.id for case in run.cases}.difference(purged_cases)),
        "trace_ids": sorted(filter(None, traces)),
        "user_ids": sorted(filter(None, {case.user_id for case in run.cases})),
    }
    keys = {"project": project, "trials": len(run.trials), "saved_ns": now, "dataset": run.dataset or ""}
    store.insert("runs", [{**keys, **row, **held, "summary": json.dumps(summary)}])
    return keys | row | summary


def _started_ns(started_at: str | None) -> int | None:
    try:
        return to_ns(datetime.fromisoformat(started_at.replace("Z", "+00:00"))) if started_at else None
    except ValueError:
        raise ValueError(f"started_at: {started_at!r:.60} is not an ISO 8601 time") from None


def stored_run(store: Store, project: str, run_id: str) -> tuple[Run, list[str]] | None:
    """A run, and the ids of its cases whose text a deletion has erased."""
    rows = store.query(
        "SELECT body, purged_cases FROM runs WHERE project = {project:String} AND run_id = {run_id:String}"
        f" {_CURRENT_FIRST} LIMIT 1",
        project=project,
        run_id=run_id,
    )
    return (Run.model_validate(json.loads(rows[0]["body"])), rows[0]["purged_cases"]) if rows else None


def list_runs(
    store: Store, project: str, limit: int, after: tuple[int, str] | None = None, dataset: str | None = None
) -> list[Row]:
    """Newest first. `after` is a run's `started_ns` and `run_id`; `dataset` is NAME or NAME@VERSION.

    A run of `a+b` is listed under both names.
    """
    before_ns, before_id = after or (END_OF_TIME_NS + 1, "")
    rows = store.query(
        f"""
        SELECT run_id, started_ns, purged_cases, summary FROM (
            SELECT run_id, started_ns, purged_cases, summary, dataset FROM runs WHERE project = {{project:String}}
            {_CURRENT_FIRST} LIMIT 1 BY run_id)
        WHERE (started_ns, run_id) < ({{before_ns:UInt64}}, {{before_id:String}}) AND has(
            arrayConcat(splitByChar('+', splitByChar('@', dataset)[1] AS name),
                ['', dataset, name, concat(name, '@', JSONExtractString(summary, 'versions', 'dataset'))]),
            {{dataset:String}})
        ORDER BY started_ns DESC, run_id DESC LIMIT {{limit:UInt32}}""",
        project=project,
        before_ns=before_ns,
        before_id=before_id,
        dataset=dataset or "",
        limit=limit,
    )
    return [json.loads(row.pop("summary")) | row for row in rows]
