"""Writing the rows of `traces` afresh from `spans`: in a migration, after a crash, and after damage."""

from __future__ import annotations

import hashlib
import json
import logging
import time
from collections.abc import Iterator

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.disk import damaged_parts
from spanloop_collector.store.traces.summaries import LIVE_JOB, position_of, set_position, summarize

log = logging.getLogger(__name__)

_TRACES_AT_ONCE = 3000
_REPORT_SECONDS = 5
_DONE = "done"


def recover(store: Store) -> None:
    """Make an embedded store's lists agree with its spans, before anything reads or writes it."""
    if lost := [part for part in damaged_parts(store) if part.startswith(("spans/", "traces/"))]:
        job = f"damage {hashlib.sha256(repr(lost).encode()).hexdigest()[:16]}"
        if position_of(store, job) is None:
            log.warning("Parts of the store are damaged, so its lists and figures are worked out again from the rest")
            store.command("TRUNCATE TABLE traces SYNC SETTINGS max_table_size_to_drop = 0")
        summarize_all(store, job)
    since_ns = int(position_of(store, LIVE_JOB) or 0)
    if (last_ns := _last_receipt(store)) > since_ns:
        for project, trace_ids in _traces(store, ("", ""), since_ns):
            summarize(store, project, trace_ids)
        set_position(store, LIVE_JOB, str(last_ns))


def summarize_all(store: Store, job: str) -> None:
    """Summarise every trace, and log the progress. A job that was cut short goes on from where it was."""
    if (position := position_of(store, job)) == _DONE:
        return
    last_project, last_id, done = json.loads(position) if position else ("", "", 0)
    total = store.query("SELECT uniq(project, trace_id) AS traces FROM spans")[0]["traces"]
    reported_at = time.monotonic()
    log.info("Reading about %s traces", f"{total:,}")
    for project, trace_ids in _traces(store, (last_project, last_id), 0):
        summarize(store, project, trace_ids)
        done += len(trace_ids)
        set_position(store, job, json.dumps([project, trace_ids[-1], done]))
        if time.monotonic() - reported_at > _REPORT_SECONDS:
            log.info("Read %s of about %s traces (%.0f%%)", f"{done:,}", f"{total:,}", min(100 * done / total, 100))
            reported_at = time.monotonic()
    set_position(store, LIVE_JOB, str(_last_receipt(store)))
    set_position(store, job, _DONE)


def _last_receipt(store: Store) -> int:
    return int(store.query("SELECT max(received_ns) AS last_ns FROM spans")[0]["last_ns"])


def _traces(store: Store, after: tuple[str, str], since_ns: int) -> Iterator[tuple[str, list[str]]]:
    """Yield the traces that have a span received after a time, by project and in order, from past a position."""
    sql = "SELECT DISTINCT project FROM spans WHERE project >= {first:String} AND received_ns > {since_ns:UInt64}"
    for project in sorted(row["project"] for row in store.query(sql, first=after[0], since_ns=since_ns)):
        last = after[1] if project == after[0] else "0" * 32
        while rows := store.query(
            "SELECT DISTINCT trace_id FROM spans WHERE project = {project:String} AND trace_id > {last:String}"
            f" AND received_ns > {{since_ns:UInt64}} ORDER BY project, trace_id LIMIT {_TRACES_AT_ONCE}",
            project=project,
            last=last,
            since_ns=since_ns,
        ):
            yield project, [row["trace_id"] for row in rows]
            last = rows[-1]["trace_id"]
