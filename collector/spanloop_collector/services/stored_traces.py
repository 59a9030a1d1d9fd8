"""Reading whole traces and sessions from the store, for evaluators and cases."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping

from spanloop_collector.store import TooLarge
from spanloop_collector.store.engine.cache import SizedCache
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import Stamp, session_traces
from spanloop_collector.store.traces.spans import HeldTrace, iter_traces, trace_sizes
from spanloop_evals._traces import Trace

# Both count what repeats within a trace once. Python's objects take about three times as much.
MAX_WORK_BYTES = 128 * 2**20  # of the traces that one evaluation or one case needs
CACHE_BYTES = 48 * 2**20


class TraceCache:
    """Rules share one sample and come to a trace together, so it is read once for all of them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held = SizedCache[HeldTrace](CACHE_BYTES)
        self._lock = threading.Lock()

    def get(self, project: str, stamps: Mapping[str, Stamp | None]) -> dict[str, Trace]:
        """Return traces by id, each at least as new as its stamp. One with no stamp is always read afresh.

        Raise TooLarge if they do not fit in MAX_WORK_BYTES together.
        """
        with self._lock:
            found = {id: held for id, stamp in stamps.items() if (held := self._held.get((project, id, stamp)))}
            total = sum(held.bytes for held in found.values())
            sizes = trace_sizes(self._store, project, [id for id in stamps if id not in found])
            for held in iter_traces(self._store, project, sizes, most_bytes=MAX_WORK_BYTES):
                found[id := held.trace.trace_id], total = held, total + held.bytes
                if total > MAX_WORK_BYTES:
                    raise TooLarge(f"the session's turns take more than {MAX_WORK_BYTES // 2**20} MiB in memory")
                if stamps[id]:
                    self._held.put((project, id, stamps[id]), held, held.bytes)
            return {id: held.trace for id, held in found.items()}

    def clear(self) -> None:
        self._held.clear()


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

    def stamped(self, stamps: Mapping[str, Stamp]) -> dict[str, Trace]:
        """Return traces whose stamps the caller knows."""
        self._stamps |= stamps
        return self.traces(stamps)
