"""What a case keeps of production's run so that replay can answer for it: tool calls, retrievals and model replies."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from spanloop_evals._cases.model import RecordedCall, RecordedReply, RecordedRun
from spanloop_evals._data import canonical, parse_structure
from spanloop_evals._traces import (
    Message,
    Span,
    Trace,
    derived_from,
    entry_span,
    error_in_result,
    is_answer_tool,
    parents_of,
    unwrap_result,
    within,
)

HOSTED = "the model's provider"

# Parts of the names of the instrumentation scopes that describe tools which replay intercepts.
_INTERCEPTED = (
    "spanloop",
    "langchain",
    "langgraph",
    "langsmith",
    "openai_agents",
    "openai-agents",
    "pydantic-ai",
    "mcp",
)


def record(turns: Sequence[Trace]) -> tuple[list[RecordedCall], RecordedRun | None]:
    """Return the tool calls of a conversation, and the rest of what replay needs, if there is any."""
    retrievals: list[RecordedCall] = []
    calls, tool_turns, replies = [], [], []
    read_only, recorded_by = set(), {}
    for number, trace in enumerate(turns):
        by_span = {call.span_id: call for call in trace.tool_calls if not call.hosted}
        known = {span.same_call_as or span.span_id for span in trace.spans if is_intercepted(span)}
        for span in replayed_tools(trace):
            name = call.name if (call := by_span.get(span.span_id)) else span.tool_name or span.name
            calls.append(_tool_call(name, span, call.error if call else span.error))
            tool_turns.append(number)
            if call and call.read_only:
                read_only.add(name)
            if span.span_id not in known and not is_answer_tool(name):
                recorded_by[name] = span.library or "another library"
        recorded_by |= {call.name: HOSTED for call in trace.tool_calls if call.hosted}
        retrievals += filter(None, map(_retrieval, _outside_tools(trace, "retriever", ("tool", "retriever"))))
        models = _outside_tools(trace, "llm", ("tool", "retriever"))
        replies += [_reply(number, span) for span in models if span.output_messages and not span.same_call_as]
    run = RecordedRun(
        retrievals=retrievals,
        replies=replies,
        tool_turns=tool_turns if len(turns) > 1 else [],
        read_only_tools=sorted(read_only),
        recorded_by=recorded_by,
    )
    return calls, None if run == RecordedRun() else run


def replayed_tools(trace: Trace) -> list[Span]:
    """Return the span of each tool call that replay may have to answer.

    A call inside another tool is left out, since the outer one is answered whole. The exception is a call by an agent
    that was itself called as a tool, which a trial may be told to run.
    """
    tools = {span.span_id: span for span in trace.spans if span.kind == "tool"}
    by_id, around = {span.span_id: span for span in trace.spans}, _around_entry(trace)
    callers: dict[str, Span | None] = {}
    found = []
    for span in tools.values():
        caller = _nearest_caller(span, by_id, callers)
        if span.span_id not in around and (caller is None or caller.kind == "agent" or caller.span_id in around):
            found.append(tools.get(span.same_call_as or "", span))
    return found


def request_hashes(messages: Sequence[Message]) -> tuple[str, str]:
    """Return a hash of a request's system prompt and one of its other messages.

    They leave out what differs between a request on the wire and in a trace, such as ids and the spacing of JSON.
    """
    system = " ".join(word for each in messages if each.role == "system" for word in (each.content or "").split())
    said: list[Any] = []
    for message in messages:
        if message.role != "system":
            said += [(message.role, unwrap_result(parse_structure(message.content)))] if message.content else []
            said += [(call.name, call.arguments) for call in message.tool_calls if not call.hosted]
    return _hash(system), _hash(canonical(said))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def is_intercepted(span: Span) -> bool:
    """Tell whether a span comes from a library whose tools replay intercepts."""
    library = span.library or ""
    return "spanloop.tool.read_only" in span.attributes or any(part in library for part in _INTERCEPTED)


def _around_entry(trace: Trace) -> set[str]:
    """Return the ids of the spans around the agent, such as the MCP tool as which it was called."""
    parents, entry, around = parents_of(trace.spans), entry_span(trace), set()
    above = entry.parent_id if entry else None
    while above and above not in around:
        around.add(above)
        above = parents.get(above)
    return around


def _nearest_caller(span: Span, by_id: dict[str, Span], known: dict[str, Span | None]) -> Span | None:
    """Return the nearest tool or agent above a span. `known` remembers the answer for the steps in between."""
    path: dict[str, None] = {}
    at = by_id.get(span.parent_id or "")
    while at and at.kind not in ("tool", "agent") and at.span_id not in path and at.span_id not in known:
        path[at.span_id] = None
        at = by_id.get(at.parent_id or "")
    if at and at.kind not in ("tool", "agent"):
        at = known.get(at.span_id)
    known.update(dict.fromkeys(path, at))
    return None if at is span else at


def _outside_tools(trace: Trace, kind: str, answered_whole: tuple[str, ...]) -> list[Span]:
    around = _around_entry(trace)
    outer = {span.span_id for span in trace.spans if span.kind in answered_whole} - around
    spans = [span for span in trace.spans if span.kind == kind]
    inside = within(outer, filter(None, (span.parent_id for span in spans)), parents_of(trace.spans))
    return [span for span in spans if span.parent_id not in inside]


def _tool_call(name: str, span: Span, error: str | None) -> RecordedCall:
    if error is None or error_in_result(span.output):  # that one was returned, and not raised
        return RecordedCall(name=name, arguments=span.input, result=span.output)
    raised: dict[str, Any] = next((e["attributes"] for e in reversed(span.events) if e["name"] == "exception"), {})
    kind = raised.get("exception.type") or span.attributes.get("error.type")
    message = str(raised.get("exception.message", error.removeprefix(f"{kind}: ") if kind == "tool_error" else error))
    return RecordedCall(name=name, arguments=span.input, error=message, error_type=str(kind) if kind else None)


def _retrieval(span: Span) -> RecordedCall | None:
    """Return a retriever's call, or None if it could not be answered as it was, in which case it runs."""
    attributes = span.attributes
    if span.input is None or attributes.get("spanloop.output.cut") or attributes.get("spanloop.output.untyped"):
        return None
    name = span.name.removeprefix("retrieval ")
    if span.error or "spanloop.output" in attributes:
        return _tool_call(name, span, span.error)
    documents: list[Any] = [{key: value for key, value in asdict(each).items() if value} for each in span.documents]
    return RecordedCall(name=name, arguments=span.input, result=documents) if is_intercepted(span) else None


def _request_hashes_of(span: Span) -> tuple[str | None, str | None]:
    return request_hashes(messages) if (messages := span.input_messages) else (None, None)


def _reply(turn: int, span: Span) -> RecordedReply:
    system_hash, messages_hash = derived_from(span, _request_hashes_of)
    calls = [call for message in span.output_messages for call in message.tool_calls if not call.hosted]
    return RecordedReply(
        turn=turn,
        content=next((each.content for each in reversed(span.output_messages) if each.content), None),
        tool_calls=[{"id": call.id, "name": call.name, "arguments": call.arguments} for call in calls],
        input_tokens=span.input_tokens,
        output_tokens=span.output_tokens,
        system_hash=system_hash,
        messages_hash=messages_hash,
    )
