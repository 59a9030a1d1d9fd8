"""Finding and erasing what datasets and stored runs hold of a trace or a person, long after the traces expired."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from spanloop_collector.store.datasets.changes import IN_DATASET
from spanloop_collector.store.datasets.editing import remove_cases
from spanloop_collector.store.datasets.runs import save_run, stored_run
from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_evals._cases import case_id
from spanloop_evals._experiments import Run, RunCase, Trial

_IDS = "{ids:Array(String)}"


@dataclass(frozen=True, slots=True)
class Holders:
    """The ids of the cases that hold the data, by dataset (in any version) and by run id."""

    datasets: dict[str, list[str]]
    runs: dict[str, list[str]]

    def __bool__(self) -> bool:
        return bool(self.datasets or self.runs)


def find_holders(store: Store, project: str, trace_ids: Iterable[str] = (), user_id: str | None = None) -> Holders:
    traces, users = set(trace_ids), {user_id} if user_id else set()
    by_owner = {f"hasAny(trace_ids, {_IDS})": traces, f"hasAny(user_ids, {_IDS})": users}

    def select(source: str, wanted: dict[str, set[str]]) -> list[Row]:
        sql = f"{source} AND project = {{project:String}} AND "
        parts = [(condition, ids) for condition, values in wanted.items() for ids in batches(values)]
        return [row for condition, ids in parts for row in store.query(sql + condition, project=project, ids=ids)]

    def in_runs(wanted: dict[str, set[str]], copies: set[str]) -> dict[str, list[str]]:
        held = {}
        for run_id in sorted({row["run_id"] for row in select("SELECT DISTINCT run_id FROM runs WHERE 1", wanted)}):
            if found := stored_run(store, project, run_id):
                run = found[0]
                ids = {c.id for c in run.cases if c.id in copies or c.source_trace_id in traces or c.user_id in users}
                held[run_id] = sorted(ids | {t.case_id for t in run.trials if traces.intersection(t.trace_ids)})
        return held

    changes = "SELECT DISTINCT dataset, case_id FROM dataset_changes WHERE body != ''"
    rows = select(changes, by_owner)
    # A copy in a file or a run no longer names its earlier turns, but still has the id that its trace gave it.
    named = {row["case_id"] for row in rows}.union(map(case_id, traces), *in_runs(by_owner, set()).values())
    copies = {id for id in named if re.fullmatch(case_id("[0-9a-f]{32}"), id)}
    datasets = defaultdict(set)
    for row in rows + select(changes, {f"case_id IN {_IDS}": copies}):
        datasets[row["dataset"]].add(row["case_id"])
    runs = in_runs({**by_owner, f"hasAny(case_ids, {_IDS})": copies}, copies)
    return Holders({name: sorted(ids) for name, ids in sorted(datasets.items())}, runs)


def purge(store: Store, project: str, holders: Holders) -> None:
    """Erases the cases from every version, and their text from the runs. Safe to repeat after a crash."""
    # Runs first, since the cases are how some of them are found.
    for run_id, ids in holders.runs.items():
        if found := stored_run(store, project, run_id):
            run, purged = found[0], {*found[1], *ids}
            saved = save_run(store, project, _without_text(run, purged), purged)["saved_ns"]
            where = "project = {project:String} AND run_id = {run_id:String} AND saved_ns != {saved:UInt64}"
            store.delete("runs", where, project=project, run_id=run_id, saved=saved)
    for dataset, ids in holders.datasets.items():
        # The version without them is stored first, while their digests can still be taken from the sum.
        remove_cases(store, project, dataset, ids)
        for batch in batches(ids):
            store.command(
                f"ALTER TABLE {store.location.physical('dataset_changes')} UPDATE body = '', replaces = '',"
                f" labels = [], trace_ids = [], user_ids = [], purged = true WHERE {IN_DATASET} AND case_id IN {_IDS}",
                project=project,
                dataset=dataset,
                ids=batch,
            )


def _without_text(run: Run, ids: set[str]) -> Run:
    """Outcomes and figures stay, so that the run's pass rate is still the one that was measured."""

    def bare(trial: Trial) -> Trial:
        results = [replace(result, reason=None, details={}) for result in trial.results]
        unanswered = [{"name": call.get("name")} for call in trial.unanswered]
        blanks = {"output": None, "reason": None, "trace_ids": [], "results": results, "unanswered": unanswered}
        return trial.model_copy(update=blanks)

    labels = {"id", "content_hash", "tags", "difficulty", "replayable"}
    cases = [RunCase(**case.model_dump(include=labels)) if case.id in ids else case for case in run.cases]
    trials = [bare(trial) if trial.case_id in ids else trial for trial in run.trials]
    return run.model_copy(update={"cases": cases, "trials": trials})
