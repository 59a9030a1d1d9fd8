"""Which traces of a session are the turns of one conversation.

A session often holds other work too, such as a call that gives the chat its title. That is not a turn: its arguments
do not fit the agent, so a case that held it could never pass.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Protocol

from spanloop_evals._traces.dialects.context import CASE_ID, RUN_ID, TRIAL_INDEX
from spanloop_evals._traces.entry import entry_span, is_decorated, top_span
from spanloop_evals._traces.model import Span, Trace

MAX_TURNS = 200  # of a longer session, only the latest traces are read


class TraceSource(Protocol):
    """Where traces are read from: the store inside a collector, and its API outside one."""

    def session_trace_ids(self, session_ids: Collection[str], origin: str | None) -> Mapping[str, Sequence[str]]:
        """Return the ids of each session's traces of this origin, in order of start. None is production."""

    def traces(self, trace_ids: Collection[str]) -> Mapping[str, Trace]:
        """Return traces by id, leaving out those that are not stored."""


def earlier_turns(source: TraceSource, traces: Collection[Trace], most: int = MAX_TURNS - 1) -> dict[str, list[Trace]]:
    """Return, by trace id, the earlier calls of the same agent in each trace's session, oldest first.

    Only the `most` traces before each are read.
    """
    before: dict[str, Sequence[str]] = {}
    for origin in {trace.origin for trace in traces}:
        of_origin = [trace for trace in traces if trace.origin == origin]
        sessions = source.session_trace_ids({trace.session_id for trace in of_origin if trace.session_id}, origin)
        for trace in of_origin:
            ids = sessions.get(trace.session_id or "", ())
            before[trace.trace_id] = ids[: ids.index(trace.trace_id)][-most:] if trace.trace_id in ids else ()
    read = source.traces({id for ids in before.values() for id in ids})
    callers = {trace.trace_id: _called(trace) for trace in (*traces, *read.values())}
    return {id: [read[turn] for turn in ids if callers.get(turn) == callers[id]] for id, ids in before.items()}


def session_turns(source: TraceSource, session_ids: Collection[str]) -> dict[str, list[Trace]]:
    """Return the conversation of each production session that is stored, oldest turn first."""
    sessions = {session: ids[-MAX_TURNS:] for session, ids in source.session_trace_ids(session_ids, None).items()}
    read = source.traces({id for ids in sessions.values() for id in ids})
    found = {session: [read[id] for id in ids if id in read] for session, ids in sessions.items()}
    return {session: _main_conversation(traces) for session, traces in found.items() if traces}


def is_side_work(source: TraceSource, trace: Trace) -> bool:
    """Tell whether a production trace is in a session without being a turn of its conversation."""
    session_id = trace.session_id or ""
    turns = session_turns(source, [session_id]).get(session_id, []) if session_id else []
    return bool(turns) and _called(trace) not in map(_called, turns)


def _main_conversation(traces: list[Trace]) -> list[Trace]:
    """Keep the calls of the session's busiest agent, and of any agent that could take over from it.

    One agent can take over from another, as after a handoff, if it takes the same arguments.
    """
    groups: dict[Hashable, list[Trace]] = defaultdict(list)
    for trace in traces:
        groups[_called(trace)].append(trace)

    def weight(group: list[Trace]) -> tuple[bool, int, int]:
        return _agent_arguments(group[0]) is not None, len(group), sum(len(trace.spans) for trace in group)

    main = max(groups.values(), key=weight)
    ids, arguments = {trace.trace_id for trace in main}, {_agent_arguments(trace) for trace in main} - {None}
    return [trace for trace in traces if trace.trace_id in ids or _agent_arguments(trace) in arguments]


def _called(trace: Trace) -> Hashable:
    """Return a value that is equal for traces which call the same function, in production or in the same trial."""
    top, entry = top_span(trace), entry_span(trace)
    if top is None or entry is None:
        return None
    # The trials of a case all have the session id that it had in production.
    trial = [str(top.attributes.get(key)) for key in (RUN_ID, CASE_ID, TRIAL_INDEX)]
    # Other producers may put a model, a route or the question itself in a span's name.
    named = entry.kind == "agent" or is_decorated(entry)
    return *trial, entry.kind, (entry.agent_name or entry.name) if named else _arguments(entry)


def _agent_arguments(trace: Trace) -> frozenset[str] | None:
    entry = entry_span(trace)
    return _arguments(entry) if entry and entry.kind == "agent" else None


def _arguments(span: Span) -> frozenset[str]:
    return frozenset(span.input if isinstance(span.input, dict) else ())
