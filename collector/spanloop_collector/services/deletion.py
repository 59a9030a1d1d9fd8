"""Deleting traces on request and on record, and purging the copies of their data."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from spanloop_collector.services.datasets.editing import remove_cases
from spanloop_collector.services.runs import purge_run
from spanloop_collector.store.admin.deletions import (
    Deletion,
    Holders,
    add_deletion,
    count_spans,
    erase_traces,
    traces_of_user,
)
from spanloop_collector.store.datasets.changes import erase_changes
from spanloop_collector.store.datasets.holders import cases_holding, runs_holding
from spanloop_collector.store.datasets.runs import stored_run
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._cases import case_id


def delete_traces(
    store: Store,
    project: str,
    trace_ids: Sequence[str],
    user_id: str | None,
    *,
    purge_cases: bool,
    dry_run: bool,
    by: str,
) -> Deletion:
    """Delete these traces and all that name the user. Return the record, which says what else held their data."""
    wanted = {*trace_ids, *(traces_of_user(store, project, user_id) if user_id else ())}
    holders = find_holders(store, project, wanted, user_id)
    traces, spans = count_spans(store, project, wanted)
    record = Deletion(
        at_ns=time.time_ns(),
        by=by,
        trace_ids=list(trace_ids),
        user_id=user_id,
        traces=traces,
        spans=spans,
        cases=holders,
        cases_purged=purge_cases,
        finished=False,
    )
    if dry_run:
        return record
    add_deletion(store, project, record)
    if purge_cases:
        purge(store, project, holders)
    erase_traces(store, project, wanted, user_id)
    record.finished = True
    add_deletion(store, project, record)
    return record


def find_holders(store: Store, project: str, trace_ids: Iterable[str] = (), user_id: str | None = None) -> Holders:
    """Return the cases, in datasets and in stored runs, that hold data of these traces or this user."""
    traces, users = set(trace_ids), {user_id} if user_id else set()

    def in_runs(copies: set[str]) -> dict[str, list[str]]:
        held = {}
        for run_id in sorted(runs_holding(store, project, traces, users, copies)):
            if found := stored_run(store, project, run_id):
                run = found.run
                ids = {c.id for c in run.cases if c.id in copies or c.source_trace_id in traces or c.user_id in users}
                held[run_id] = sorted(ids | {t.case_id for t in run.trials if traces.intersection(t.trace_ids)})
        return held

    cases = cases_holding(store, project, traces, users)
    # A copy in a file or a run no longer names its earlier turns, but still has the id that its trace gave it.
    named = {id for _, id in cases}.union(map(case_id, traces), *in_runs(set()).values())
    copies = {id for id in named if re.fullmatch(case_id("[0-9a-f]{32}"), id)}
    datasets = defaultdict(list)
    for dataset, id in sorted(cases | cases_holding(store, project, case_ids=copies)):
        datasets[dataset].append(id)
    return Holders(dict(datasets), in_runs(copies))


def purge(store: Store, project: str, holders: Holders) -> None:
    """Erase the cases from every version, and their text from the runs. It is safe to repeat after a crash."""
    # Runs go first, since the cases are how some of them are found.
    for run_id, ids in holders.runs.items():
        purge_run(store, project, run_id, ids)
    for dataset, ids in holders.datasets.items():
        # The version without them is stored first, while their digests can still be taken from the sum.
        remove_cases(store, project, dataset, ids)
        erase_changes(store, project, dataset, ids)
