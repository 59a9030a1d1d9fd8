"""Deleting traces on request and on record, and purging the copies of their data."""

from __future__ import annotations

import time
from collections.abc import Sequence

from spanloop_collector.services.copies import Copies, find_copies
from spanloop_collector.services.datasets.editing import remove_cases
from spanloop_collector.services.runs import purge_run
from spanloop_collector.store.admin.deletions import (
    Deletion,
    Holders,
    add_deletion,
    count_spans,
    erase_traces,
    list_deletions,
    traces_of_user,
)
from spanloop_collector.store.datasets.changes import erase_changes
from spanloop_collector.store.engine.connection import Store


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
    """Delete these traces and all that name the user, and return the record, which lists the cases with their data.

    `purge_cases` also erases those cases, and deletes the traces of their trials.
    """
    wanted = {*trace_ids, *(traces_of_user(store, project, user_id) if user_id else ())}
    copies = find_copies(store, project, wanted, user_id, _listed_before(store, project, set(trace_ids), user_id))
    if purge_cases:
        wanted |= copies.trial_traces
    traces, spans = count_spans(store, project, wanted)
    record = Deletion(
        at_ns=time.time_ns(),
        by=by,
        trace_ids=list(trace_ids),
        user_id=user_id,
        traces=traces,
        spans=spans,
        cases=copies.holders(),
        cases_purged=purge_cases,
        finished=False,
    )
    if dry_run:
        return record
    add_deletion(store, project, record)
    if purge_cases:
        _purge(store, project, record.cases)
    erase_traces(store, project, wanted, user_id)
    record.finished = True
    add_deletion(store, project, record, wanted)
    return record


def _listed_before(store: Store, project: str, trace_ids: set[str], user_id: str | None) -> Copies:
    """Return the cases that earlier deletions of the same data listed.

    Those deletions may have removed the only link to them, and then left them or been cut short.
    """
    listed, purged_since = Copies(), False
    for record in list_deletions(store, project):
        if trace_ids.issuperset(record.trace_ids) and record.user_id in (None, user_id):
            listed.in_runs |= {(run_id, id) for run_id, ids in record.cases.runs.items() for id in ids}
            # After a purge, a case with the same id is one that somebody added anew.
            purged_since = purged_since or (record.cases_purged and record.finished)
            if not purged_since:
                listed.in_datasets |= {(name, id) for name, ids in record.cases.datasets.items() for id in ids}
    return listed


def _purge(store: Store, project: str, holders: Holders) -> None:
    """Erase the cases from every version, and their text from the runs. It is safe to repeat after a crash."""
    for run_id, ids in holders.runs.items():
        purge_run(store, project, run_id, ids)
    for dataset, ids in holders.datasets.items():
        # The version without them is stored first, while their digests can still be taken from the sum.
        remove_cases(store, project, dataset, ids)
        erase_changes(store, project, dataset, ids)
