"""Users' thumbs up and down."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredFeedback:
    project: str
    trace_id: str
    feedback_id: str
    passed: bool
    comment: str | None
    user_id: str | None
    given_ns: int


def add_feedback(store: Store, votes: Sequence[StoredFeedback]) -> None:
    now = time.time_ns()
    rows = [
        {**asdict(vote), "comment": vote.comment or "", "user_id": vote.user_id or "", "received_ns": now}
        for vote in votes
    ]
    store.insert("feedback", rows)


def get_feedback(store: Store, project: str, trace_id: str) -> list[StoredFeedback]:
    return feedback_of(store, project, [trace_id]).get(trace_id, [])


def feedback_of(store: Store, project: str, trace_ids: Sequence[str]) -> dict[str, list[StoredFeedback]]:
    """Return each person's latest vote, by trace id."""
    sql = """
        SELECT project, trace_id, feedback_id, passed, nullIf(comment, '') AS comment, nullIf(user_id, '') AS user_id,
            given_ns
        FROM feedback WHERE project = {project:String} AND trace_id IN {ids:Array(String)}
        ORDER BY given_ns DESC, feedback_id DESC LIMIT 1 BY trace_id, feedback.user_id"""
    found: dict[str, list[StoredFeedback]] = {}
    for ids in batches(trace_ids):
        for row in store.query(sql, project=project, ids=ids):
            found.setdefault(row["trace_id"], []).append(StoredFeedback(**row))
    return found
