"""Keeping `traces`, the narrow table that lists, figures and rules read, up to date with `spans`.

A trace's row is worked out in Python, from the facts of all its stored spans, and is written again whenever more
arrive. The row with the highest `row_version` counts, and that number grows with each span. Two collectors may take
spans of one trace at once. Each reads after it has written, so at least one sees the spans of both, and its row wins.

Rows are sorted by the second at which their trace is listed. A late root can move that second, so a `moved` row takes
the place of the old one.

On a server, the rows are written before the spans are acknowledged. An embedded store has one process, which can put
this off until something reads, and so summarise many inserts at once. After a crash it goes over the last ones again.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.batches import batches, in_portions
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.encoding import FACT_COLUMNS, Arrival, Encoded, stored_facts
from spanloop_collector.store.traces.spans import RECEIPT_ORDER, iter_spans, trace_sizes
from spanloop_collector.store.traces.summary_rows import COLUMNS, SECOND_NS, summary_rows
from spanloop_evals._traces import NO_PRICES, SpanFacts, read_facts

log = logging.getLogger(__name__)

MAX_SUMMARIZED_SPANS = 250_000  # of one trace; its row's figures leave out any more
LIVE_JOB = "live"  # its position is a time of receipt, up to which every span has been summarised

# The current row of each of `{project}`'s traces. More conditions may follow, each after AND.
CURRENT_TRACES = "traces FINAL WHERE project = {project:String} AND NOT moved"

_WORTHWHILE_SPANS = 15_000  # are summarised beside the inserts; senders wait only if that falls far behind
_MOST_WAITING_INSERTS = 200
_SPANS_AT_ONCE = 50_000
_INSERT_BYTES = 16 * 2**20
_OVERLAP_NS = 60 * SECOND_NS  # how late another collector's insert may become visible
_MARK_SECONDS = 30
_BUSY_SHARE = 0.2  # of the time, at most, for readers that can do with a slightly older state
_MOST_REST_SECONDS = 0.75  # under load the time goes to the spans themselves, and a longer rest would save none of it

Arrivals = dict[str, list[Arrival]]  # by trace id


@dataclass(slots=True)
class _Backlog:
    """The inserts of this process that are not summarised yet."""

    inserts: list[tuple[int, list[Encoded]]] = field(default_factory=list)  # with their times of receipt
    working: threading.Lock = field(default_factory=threading.Lock)
    caught_up_ns: int = 0
    rested_at: float = 0
    marked_at: float = field(default_factory=time.monotonic)
    unmarked_ns: int = 0
    is_failing: bool = False


_BACKLOGS: WeakKeyDictionary[Store, _Backlog] = WeakKeyDictionary()


def _backlog(store: Store) -> _Backlog:
    return _BACKLOGS.get(store) or _BACKLOGS.setdefault(store, _Backlog())


def note_written(store: Store, requests: Sequence[Encoded], received_ns: int) -> None:
    """Have the traces of an insert summarised, now or before the next read. Raise StoreError if that fails now."""
    backlog = _backlog(store)
    backlog.inserts.append((received_ns, [replace(each, rows=b"", pieces={}) for each in requests]))
    inserts = backlog.inserts.copy()
    spans = sum(request.spans for _, written in inserts for request in written)
    if store.location.is_shared or spans > 4 * _WORTHWHILE_SPANS or len(inserts) > _MOST_WAITING_INSERTS:
        try:
            _work_off(store, backlog)
        except StoreError:
            with backlog.working:  # the senders will try again, so what waits here need not grow
                backlog.inserts[:] = [each for each in backlog.inserts if each[0] != received_ns]
            raise
    elif spans > _WORTHWHILE_SPANS and not backlog.working.locked():
        threading.Thread(target=catch_up, args=[store], name="spanloop-summaries", daemon=True).start()


def catch_up(store: Store, *, leisurely: bool = False) -> int:
    """Summarise what has been acknowledged, and return the time up to which that is done.

    A `leisurely` caller goes without if this was done just now, and took long. If the rows cannot be written, as on a
    full disk, that is logged and the caller reads what there is.
    """
    backlog = _backlog(store)
    if store.location.is_shared:
        return time.time_ns()
    if not leisurely or time.monotonic() >= backlog.rested_at:
        try:
            _work_off(store, backlog)
            backlog.is_failing = False
        except StoreError as error:
            if not backlog.is_failing:
                log.error("The newest traces are stored, and cannot be listed yet: %s", error)
            backlog.is_failing = True
    return backlog.caught_up_ns


def finish(store: Store) -> None:
    """Summarise everything before the store is closed, so that the next start has nothing to go over."""
    _backlog(store).marked_at = -_MARK_SECONDS
    catch_up(store)


def _work_off(store: Store, backlog: _Backlog) -> None:
    with backlog.working:
        started, now_ns, inserts = time.monotonic(), time.time_ns(), backlog.inserts.copy()
        by_project: dict[str, Arrivals] = defaultdict(lambda: defaultdict(list))
        for received_ns, requests in inserts:
            for request in requests:
                for trace_id, arrival in request.arrivals.items():
                    arrival.received_ns = received_ns
                    by_project[request.project][trace_id].append(arrival)
        for project, arrivals in by_project.items():
            summarize(store, project, arrivals.keys(), arrivals)
        del backlog.inserts[: len(inserts)]
        backlog.caught_up_ns = now_ns
        backlog.rested_at = started + min((time.monotonic() - started) / _BUSY_SHARE, _MOST_REST_SECONDS)
        backlog.unmarked_ns = max([backlog.unmarked_ns, *(received_ns for received_ns, _ in inserts)])
        if backlog.unmarked_ns and not store.location.is_shared and started - backlog.marked_at > _MARK_SECONDS:
            set_position(store, LIVE_JOB, str(backlog.unmarked_ns))
            backlog.unmarked_ns, backlog.marked_at = 0, started


def summarize(store: Store, project: str, trace_ids: Collection[str], at_hand: Arrivals | None = None) -> None:
    """Write the rows of these traces. The arrivals that are `at_hand` need not be read back."""
    overlap_ns = _OVERLAP_NS if store.location.is_shared else 0
    rows = (
        summary_rows(project, trace_id, arrivals, overlap_ns)
        for trace_id, arrivals in _all_arrivals(store, project, trace_ids, at_hand or {})
    )
    for portion in in_portions(rows, len, _INSERT_BYTES):
        store.insert_encoded("traces", b"\n".join(portion), COLUMNS)


def _all_arrivals(
    store: Store, project: str, trace_ids: Collection[str], at_hand: Mapping[str, list[Arrival]]
) -> Iterator[tuple[str, list[Arrival]]]:
    """Yield each trace with its arrivals, in order of receipt."""
    known = sorted({arrival.received_ns for arrivals in at_hand.values() for arrival in arrivals})
    others = (
        "project = {project:String} AND trace_id IN {ids:Array(String)} AND received_ns NOT IN {known:Array(UInt64)}"
    )
    for batch in batches(trace_ids):
        sql = f"SELECT trace_id, count() AS spans FROM spans PREWHERE {others} GROUP BY trace_id"
        counts = {row["trace_id"]: row["spans"] for row in store.query(sql, project=project, ids=batch, known=known)}
        yield from ((id, at_hand[id]) for id in batch if id not in counts and id in at_hand)
        for ids in in_portions(counts, counts.__getitem__, _SPANS_AT_ONCE):
            # Of a trace that is too large, the root and the earliest spans are read.
            most = f"ORDER BY parent_id != '', received_ns, span_id LIMIT {MAX_SUMMARIZED_SPANS}"
            rows = store.query(
                f"SELECT trace_id, {FACT_COLUMNS}, bytes, {RECEIPT_ORDER} AS receipt FROM spans PREWHERE {others}"
                f" {most if counts[ids[0]] > MAX_SUMMARIZED_SPANS else ''}",
                project=project,
                ids=ids,
                known=known,
            )
            for id, stored in _as_arrivals(store, project, rows).items():
                yield id, sorted([*stored, *at_hand.get(id, ())], key=lambda arrival: arrival.received_ns)


def _as_arrivals(store: Store, project: str, rows: list[Row]) -> Arrivals:
    read_again = _facts_read_again(store, project, {row["trace_id"] for row in rows if not row["more_facts"]})
    found: Arrivals = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["receipt"]):
        arrivals, received_ns = found[row["trace_id"]], row["receipt"][0]
        if not arrivals or arrivals[-1].received_ns != received_ns:
            arrivals.append(Arrival(received_ns=received_ns))
        again = None if row["more_facts"] else read_again.get((row["trace_id"], row["span_id"]))
        arrivals[-1].spans.append(stored_facts(row, again))
        arrivals[-1].bytes += row["bytes"]
    return found


def _facts_read_again(store: Store, project: str, trace_ids: set[str]) -> dict[tuple[str, str], SpanFacts]:
    """Read the spans of traces that have rows of format 1, which lack the environment and the metadata."""
    spans = iter_spans(store, project, trace_sizes(store, project, trace_ids))
    return {(raw.trace_id, raw.span_id): read_facts(raw, NO_PRICES) for raw, _ in spans}


def position_of(store: Store, job: str) -> str | None:
    sql = "SELECT position FROM summary_progress WHERE job = {job:String} ORDER BY at_ns DESC LIMIT 1"
    return next((row["position"] for row in store.query(sql, job=job)), None)


def set_position(store: Store, job: str, position: str) -> None:
    store.insert("summary_progress", [{"job": job, "at_ns": time.time_ns(), "position": position}])
