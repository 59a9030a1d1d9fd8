"""A collector's traces, read through its API."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice

from pydantic import TypeAdapter

from spanloop_evals._client.http import Client, CollectorError
from spanloop_evals._config import Rule
from spanloop_evals._evaluation import EvaluationTarget, needs_earlier_turns
from spanloop_evals._traces import Trace, earlier_turns, session_turns

MAX_TRACES_SEARCHED = 2000  # for the targets to try a rule on


class CollectorTraces:
    """A collector as a `TraceSource`, for one piece of work: each trace and session is fetched once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reader = TypeAdapter(Trace)
        self._traces: dict[str, Trace | None] = {}
        self._sessions: dict[tuple[str, str | None], list[str]] = {}

    def session_trace_ids(self, session_ids: Collection[str], origin: str | None) -> dict[str, list[str]]:
        for session_id in session_ids:
            if (session_id, origin) not in self._sessions:
                newest_first = self._client.items("/traces", session_id=session_id, origin=origin or "production")
                self._sessions[session_id, origin] = [item["trace_id"] for item in newest_first][::-1]
        return {session_id: self._sessions[session_id, origin] for session_id in session_ids}

    def traces(self, trace_ids: Collection[str]) -> dict[str, Trace]:
        return {id: trace for id in trace_ids if (trace := self.trace(id))}

    def trace(self, trace_id: str) -> Trace | None:
        if trace_id not in self._traces:
            try:
                self._traces[trace_id] = self._reader.validate_python(self._client.get(f"/traces/{trace_id}"))
            except CollectorError as error:
                if error.status != 404:
                    raise
                self._traces[trace_id] = None
        return self._traces[trace_id]

    def recent_targets(self, rule: Rule, parameters: Collection[str]) -> Iterator[EvaluationTarget]:
        """Yield what the rule would judge at a sample of 1, newest first."""
        sessions_seen = set()
        for item in islice(self._client.items("/traces", 100, **_narrowing(rule)), MAX_TRACES_SEARCHED):
            if rule.level != "session":
                yield from self._targets_in_trace(rule, item["trace_id"], parameters)
            elif (session_id := item["session_id"]) and session_id not in sessions_seen:
                sessions_seen.add(session_id)
                ids = self.session_trace_ids([session_id], None)[session_id]
                turns = session_turns(self, [session_id]).get(session_id)
                if turns and rule.where.matches_traces(list(self.traces(ids).values())):
                    yield EvaluationTarget("session", turns[-1], turns[:-1])

    def _targets_in_trace(self, rule: Rule, trace_id: str, parameters: Collection[str]) -> Iterator[EvaluationTarget]:
        if (trace := self.trace(trace_id)) is None:
            return
        earlier = earlier_turns(self, [trace])[trace_id] if needs_earlier_turns(rule.level, parameters) else []
        if rule.level == "span":
            spans = (span for span in trace.spans if rule.where.matches_span(span, trace))
            yield from (EvaluationTarget("span", trace, earlier, span) for span in spans)
        elif rule.where.matches_traces([trace]):
            yield EvaluationTarget("trace", trace, earlier)


def _narrowing(rule: Rule) -> dict[str, str | None]:
    """Return a filter that some trace of each target meets, so that few others are fetched."""
    given = rule.where.model_dump(exclude={"kind"}, exclude_none=True)
    if rule.level == "span":
        given = {"tag": rule.where.tag}
    elif rule.level == "session":  # each key may hold in a different trace
        given = dict(islice(given.items(), 1))
    return {**given, "origin": "production"}
