"""A collector's traces, read through its API."""

from __future__ import annotations

from collections.abc import Collection

from pydantic import TypeAdapter

from spanloop_evals._client.http import Client, CollectorError
from spanloop_evals._traces import Trace


class CollectorTraces:
    """A collector as a `TraceSource`, for one piece of work: each trace and session is fetched once."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._reader = TypeAdapter(Trace)
        self._traces: dict[str, Trace | None] = {}
        self._sessions: dict[tuple[str, str | None], list[str]] = {}

    def session_trace_ids(self, session_ids: Collection[str], origin: str | None) -> dict[str, list[str]]:
        for session_id in session_ids:
            if (session_id, origin) not in self._sessions:
                newest_first = self.client.items("/traces", session_id=session_id, origin=origin or "production")
                self._sessions[session_id, origin] = [item["trace_id"] for item in newest_first][::-1]
        return {session_id: self._sessions[session_id, origin] for session_id in session_ids}

    def traces(self, trace_ids: Collection[str]) -> dict[str, Trace]:
        return {id: trace for id in trace_ids if (trace := self.trace(id))}

    def trace(self, trace_id: str) -> Trace | None:
        if trace_id not in self._traces:
            try:
                self._traces[trace_id] = self._reader.validate_python(self.client.get(f"/traces/{trace_id}"))
            except CollectorError as error:
                if error.status != 404:
                    raise
                self._traces[trace_id] = None
        return self._traces[trace_id]
