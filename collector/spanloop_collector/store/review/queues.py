"""What a person should review next, and how it was chosen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.review.labels import current_labels
from spanloop_collector.store.traces import scores
from spanloop_collector.store.traces.filters import FEEDBACK, TraceFilter, matching
from spanloop_collector.store.traces.outside_scores import placed_outside

QueueKind = Literal["random", "failures", "filter"]

# A session's score moves to its latest trace, so a session is known by its own id.
_TARGET = "if(session_id != '', session_id, concat(toString(trace_id), span_id))"


@dataclass(frozen=True, slots=True)
class QueueItem:
    """The trace, span or session to review next."""

    trace_id: str
    span_id: str
    session_id: str
    probability: float | None  # of being the one drawn, among all traffic; only in a random queue
    waiting: int  # with this one, and those skipped
    total: int


def next_to_review(
    store: Store,
    project: str,
    kind: QueueKind,
    where: TraceFilter,
    *,
    criterion: str,
    scored: bool,
    author: str,
    skip: int = 0,
) -> QueueItem | None:
    """Return the first target that nobody has given a verdict on the criterion, after `skip` of them.

    Where the criterion is a rule, and so `scored`, the targets are the spans, traces or sessions that it has judged.
    """
    traces, parameters = matching(store, project, where)
    targets = _scored(kind, traces) if scored else _traces(kind, traces)
    labels = current_labels(" AND rule = {criterion:String}")
    # Leaving out what was labelled for failing would leave the random sample short of failures.
    counts = "passed IS NOT NULL" + (" AND selected_by = 'random'" if kind == "random" else "")
    # A fixed shuffle, so that reloading draws nothing new; each author's own, so that two seldom meet.
    order = "sipHash64({author:String}, target)" if kind == "random" else "at_ns DESC"
    probability = "chance / total" if kind == "random" else "NULL"
    rows = store.query(
        f"""
        SELECT trace_id, span_id, session_id, {probability} AS probability, waiting, total FROM (
            SELECT *, count() OVER () AS total, countIf(open) OVER () AS waiting FROM (
                SELECT *, {_TARGET} AS target, target NOT IN (SELECT {_TARGET} FROM ({labels}) WHERE {counts}) AS open
                FROM ({targets})))
        WHERE open ORDER BY {order}, target LIMIT 1 OFFSET {{skip:UInt32}}""",
        **parameters,
        criterion=criterion,
        author=author,
        skip=skip,
    )
    return QueueItem(**rows[0]) if rows else None


def _traces(kind: QueueKind, traces: str) -> str:
    failed = (
        f"status = 'error' OR trace_id IN (SELECT trace_id FROM ({scores.current('1', 'trace_id, outcome')})"
        f" WHERE outcome = 'fail') OR trace_id IN (SELECT trace_id FROM ({FEEDBACK}) WHERE NOT up)"
        f" OR toString(trace_id) IN (SELECT trace_id FROM ({placed_outside()}) WHERE outcome = 'fail')"
    )
    columns = "trace_id, '' AS span_id, '' AS session_id, 1 AS chance, at_ns"
    return f"SELECT {columns} FROM ({traces}) WHERE {failed if kind == 'failures' else 1}"


def _scored(kind: QueueKind, traces: str) -> str:
    columns = "trace_id, span_id, subject, level, probability, received_ns, outcome, selected_by"
    wanted = {
        "random": "selected_by = 'hash' AND outcome IN ('pass', 'fail')",
        "failures": "outcome = 'fail'",
        "filter": "outcome IN ('pass', 'fail')",
    }
    return f"""
        SELECT trace_id, span_id, if(level = 'session', subject, '') AS session_id, probability AS chance,
            received_ns AS at_ns
        FROM ({scores.current("rule = {criterion:String}", columns)})
        WHERE {wanted[kind]} AND trace_id IN (SELECT trace_id FROM ({traces}))"""
