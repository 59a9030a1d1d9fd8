"""Users' thumbs up and down."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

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
    """Return each person's latest vote on a trace."""
    rows = store.query(
        """
        SELECT project, trace_id, feedback_id, passed, nullIf(comment, '') AS comment, nullIf(user_id, '') AS user_id,
            given_ns
        FROM feedback WHERE project = {project:String} AND trace_id = {trace_id:String}
        ORDER BY given_ns DESC, feedback_id DESC LIMIT 1 BY feedback.user_id""",
        project=project,
        trace_id=trace_id,
    )
    return [StoredFeedback(**row) for row in rows]
