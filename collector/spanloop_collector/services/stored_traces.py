"""Reading whole traces and sessions from the store, for evaluators and cases."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import Stamp, session_traces
from spanloop_collector.store.traces.spans import get_traces
from spanloop_evals._traces import Trace

SPANS_AT_ONCE = 5000  # bounds the memory of a batch, and of the cache


class TraceCache:
    """Rules share one sample and come to a trace together, so it is read once for all of them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: OrderedDict[tuple[str, str, Stamp | None], Trace] = OrderedDict()
        self._spans = 0
        self._lock = threading.Lock()

    def get(self, project: str, stamps: Mapping[str, Stamp | None]) -> dict[str, Trace]:
        """Return traces by id, each at least as new as its stamp. One with no stamp is always read afresh."""
        with self._lock:
            found = {id: trace for id, stamp in stamps.items() if (trace := self._held.get((project, id, stamp)))}
            read = get_traces(self._store, project, [id for id in stamps if id not in found])
            for id, trace in read.items():
                if stamps[id]:
                    self._held[project, id, stamps[id]] = trace
                    self._spans += len(trace.spans)
            while self._spans > SPANS_AT_ONCE:
                self._spans -= len(self._held.popitem(last=False)[1].spans)
            return found | read

    def clear(self) -> None:
        with self._lock:
            self._held.clear()
            self._spans = 0


class StoredTraces:
    """A project's traces as a `TraceSource`, for one piece of work: it remembers the stamps that it has listed."""

    def __init__(self, store: Store, project: str, cache: TraceCache | None = None) -> None:
        self._store, self._project = store, project
        self._cache = cache or TraceCache(store)
        self._stamps: dict[str, Stamp] = {}

    def session_trace_ids(self, session_ids: Collection[str], origin: str | None) -> dict[str, list[str]]:
        sessions = session_traces(self._store, self._project, session_ids, origin)
        for stamps in sessions.values():
            self._stamps |= stamps
        return {session_id: list(stamps) for session_id, stamps in sessions.items()}

    def traces(self, trace_ids: Collection[str]) -> dict[str, Trace]:
        return self._cache.get(self._project, {id: self._stamps.get(id) for id in trace_ids})
