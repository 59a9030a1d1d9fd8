"""Rules that score the same traces store their results in one insert."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.scores import StoredScore, add_scores

_WAIT_SECONDS = 0.2  # at most, for the rules that are still evaluating


class ScoreWriter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._changed = threading.Condition()
        self._rows: list[StoredScore] = []
        self._stored: Future[None] = Future()
        self._joined = 0
        self._evaluating: set[int] = set()  # the threads whose results are worth waiting for

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Mark a block that will soon have results to add."""
        self._evaluating.add(threading.get_ident())
        try:
            yield
        finally:
            with self._changed:
                self._evaluating.discard(threading.get_ident())
                self._changed.notify_all()

    def add(self, scores: Sequence[StoredScore]) -> None:
        """Return once the scores are on disk, or raise StoreError. The first caller inserts for those who join it."""
        with self._changed:
            self._evaluating.discard(threading.get_ident())
            self._changed.notify_all()
            self._rows += scores
            self._joined += 1
            stored, leads = self._stored, self._joined == 1
            if leads:
                self._changed.wait_for(lambda: not self._evaluating, _WAIT_SECONDS)
                rows, self._rows, self._joined, self._stored = self._rows, [], 0, Future()
        if leads:
            try:
                add_scores(self._store, rows)
                stored.set_result(None)
            except Exception as error:
                stored.set_exception(error)
        stored.result()
