"""Experiment runs, each stored whole, with the figures that a list shows."""

from __future__ import annotations

import json
from dataclasses import dataclass

from pydantic import BaseModel, Field

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.times import END_OF_TIME_NS
from spanloop_evals._experiments import Run

_OF_RUN = "project = {project:String} AND run_id = {run_id:String}"
_CURRENT_FIRST = "ORDER BY trials DESC, saved_ns DESC"
_OWN_COLUMNS = {"run_id", "started_ns", "saved_ns", "purged_cases"}  # the other fields of a listed run are in `summary`


class RunItem(BaseModel):
    run_id: str
    name: str | None
    started_at: str | None
    dataset: str | None
    task: str | None
    replay: bool
    versions: dict[str, str]
    passed: bool
    cases: int
    trials: int
    pass_rate: float | None
    interval: tuple[float, float]
    purged_cases: list[str] = Field(description="Cases whose text a deletion erased; their outcomes still count")


class ListedRun(RunItem):
    started_ns: int
    saved_ns: int


@dataclass(frozen=True, slots=True)
class StoredRun:
    run: Run
    purged_cases: list[str]  # the ids of the cases whose text a deletion has erased


def add_run(store: Store, project: str, run: Run, listed: ListedRun) -> None:
    """Store one copy of a run, with the columns by which a deletion finds it."""
    traces = {id for trial in run.trials for id in trial.trace_ids} | {case.source_trace_id for case in run.cases}
    row = {
        **listed.model_dump(include=_OWN_COLUMNS),
        "project": project,
        "trials": len(run.trials),
        "dataset": run.dataset or "",
        "summary": json.dumps(listed.model_dump(mode="json", exclude=_OWN_COLUMNS)),
        "body": json.dumps(run.to_json(), ensure_ascii=False, allow_nan=False).encode().decode(),
        "case_ids": sorted({case.id for case in run.cases}.difference(listed.purged_cases)),
        "trace_ids": sorted(filter(None, traces)),
        "user_ids": sorted(filter(None, {case.user_id for case in run.cases})),
    }
    store.insert("runs", [row])


def delete_other_copies(store: Store, project: str, kept: ListedRun) -> None:
    where = f"{_OF_RUN} AND saved_ns != {{saved:UInt64}}"
    store.delete("runs", where, project=project, run_id=kept.run_id, saved=kept.saved_ns)


def stored_copies(store: Store, project: str, run_id: str, limit: int = 2**32 - 1) -> list[StoredRun]:
    """Return the copies of a run that were sent. The first has the most trials, and is the one that counts."""
    sql = f"SELECT body, purged_cases FROM runs WHERE {_OF_RUN} {_CURRENT_FIRST} LIMIT {{limit:UInt32}}"
    rows = store.query(sql, project=project, run_id=run_id, limit=limit)
    return [StoredRun(Run.model_validate(json.loads(row["body"])), row["purged_cases"]) for row in rows]


def stored_run(store: Store, project: str, run_id: str) -> StoredRun | None:
    return next(iter(stored_copies(store, project, run_id, limit=1)), None)


def list_runs(
    store: Store, project: str, limit: int, after: tuple[int, str] | None = None, dataset: str | None = None
) -> list[ListedRun]:
    """Return runs, newest first. `after` is a run's `started_ns` and `run_id`; `dataset` is NAME or NAME@VERSION.

    A run of `a+b` is listed under both names.
    """
    before_ns, before_id = after or (END_OF_TIME_NS + 1, "")
    rows = store.query(
        f"""
        SELECT run_id, started_ns, saved_ns, purged_cases, summary FROM (
            SELECT run_id, started_ns, saved_ns, purged_cases, summary, dataset FROM runs
            WHERE project = {{project:String}} {_CURRENT_FIRST} LIMIT 1 BY run_id)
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
    return [ListedRun(**json.loads(row.pop("summary")), **row) for row in rows]
