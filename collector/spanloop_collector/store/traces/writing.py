"""Writing spans."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.pieces import OF_TRACES, Pieces
from spanloop_collector.store.traces.encoding import COLUMNS, Encoded
from spanloop_collector.store.traces.summaries import note_written

# A span refers only to pieces that were stored this recently, so retention knows which it must keep.
PIECE_REUSE_NS = 6 * 86_400 * 10**9


def write(store: Store, requests: Sequence[Encoded], received_ns: int | None = None) -> None:
    """Make one synced insert. Receipt is stamped here, so a row is visible moments after the time that it bears."""
    _write_pieces(store, requests, received_ns or time.time_ns())
    received_ns = received_ns or time.time_ns()
    stamp = b"\n[%d," % received_ns
    if any(request.spans for request in requests):
        store.insert_encoded("spans", (request.rows.replace(b"\n", stamp) for request in requests), COLUMNS)
        note_written(store, requests, received_ns)


def _write_pieces(store: Store, requests: Sequence[Encoded], now_ns: int) -> None:
    """Store the pieces first, so that no span refers to one that is missing."""
    by_project: dict[str, dict[str, Pieces]] = defaultdict(lambda: defaultdict(dict))
    for request in requests:
        for owner, pieces in request.pieces.items():
            by_project[request.project][owner] |= pieces
    for project, by_owner in by_project.items():
        OF_TRACES.write(store, project, by_owner, now_ns, max(now_ns - PIECE_REUSE_NS, 0))
