"""Users' thumbs up and down."""

from __future__ import annotations

import time
from collections.abc import Sequence

from spanloop_collector.store.engine.connection import Row, Store


def add_feedback(store: Store, rows: Sequence[Row]) -> None:
    now = time.time_ns()
    store.insert("feedback", [{**row, "received_ns": now} for row in rows])


def get_feedback(store: Store, project: str, trace_id: str) -> list[Row]:
    """Each person's latest word on a trace."""
    return store.query(
        """
        SELECT passed, nullIf(comment, '') AS comment, nullIf(user_id, '') AS user_id, given_ns FROM feedback
        WHERE project = {project:String} AND trace_id = {trace_id:String}
        ORDER BY given_ns DESC, feedback_id DESC LIMIT 1 BY feedback.user_id""",
        project=project,
        trace_id=trace_id,
    )
