"""What a judge is shown of a span, a trace or a session."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from spanloop._attachments import without_attachments
from spanloop_evals._data import placeholder_in, text_of
from spanloop_evals._evaluation import Subject, error_without_output
from spanloop_evals._judge.built_in import Evidence
from spanloop_evals._traces import Span, ToolCall, Trace, message_json, reply_in, turn_of

# Where the GenAI conventions, OpenInference and OpenLLMetry record the tools that a model was offered.
_OFFERED_TOOLS = re.compile(
    r"gen_ai\.tool\.definitions|llm\.tools\.\d+\.tool\.json_schema|llm\.request\.functions\.\d+\.(name|description)"
)


class Section(NamedTuple):
    tag: str
    text: str


class NoEvidenceError(Exception):
    """The judge's question cannot be asked of this subject."""


def gather(subject: Subject, sees: Sequence[Evidence]) -> list[Section]:
    """Return the evidence, in the order in which it came about."""
    session = subject.session
    if session is not None and session.traces and subject.trace is None and subject.span is None:
        turns = [Subject(input=trace.input, output=trace.output, trace=trace) for trace in session.traces]
        sections = [Section("note", "This is a whole conversation. Judge all of its turns together.")]
        sections += _history(turns[0]) if "input" in sees else []
    else:
        turns = [subject]
        sections = (_history(subject) or list(_earlier_turns(subject))) if "input" in sees else []
    for name in ("metadata", "expected"):
        if name in sees and getattr(subject, name) not in (None, {}):
            sections.append(Section(name, text_of(getattr(subject, name))))
    if "tool_calls" in sees:
        sections += _offered_tools(turns)
    for turn in turns:
        sections += _turn(turn, sees)

    tags = {section.tag for section in sections}
    for name in ("output", "expected") if "output" in sees else ("input", "expected"):
        if name in sees and name not in tags:
            raise NoEvidenceError(f"there is no {name} to evaluate")
    if "retrieved" in sees and not tags & {"document", "tool_call"}:
        raise NoEvidenceError("the agent retrieved nothing: there is no document and no tool result")
    if "tool_calls" in sees and all(turn.trace is None and turn.span is None for turn in turns):
        raise NoEvidenceError("there is no trace to read tool calls from")
    shown = [Section(tag, without_attachments(text)) for tag, text in sections]
    if shown != sections:
        shown.append(Section("note", "The agent saw images or files that you cannot. Each is marked as left out."))
    return shown


def _earlier_turns(subject: Subject) -> Iterator[Section]:
    if subject.session is None or subject.trace is None:
        return
    for trace in subject.session.traces:
        if trace.trace_id == subject.trace.trace_id:
            return
        yield Section("earlier_turn", text_of({"input": _question(trace.input), "output": _answer(trace.output)}))


def _history(subject: Subject) -> list[Section]:
    """Return what came before the question, for an agent that is given the whole conversation in each turn."""
    turn = turn_of(subject.input) if subject.span is None else None
    return [Section("earlier_message", text_of(message_json(each))) for each in turn.earlier] if turn else []


def _question(input: Any) -> Any:
    if (turn := turn_of(input)) is None:
        return input
    return {**turn.other_arguments, "question": turn.question} if turn.other_arguments else turn.question


def _answer(output: Any) -> Any:
    return reply_in(output) or output


def _turn(turn: Subject, sees: Sequence[Evidence]) -> Iterator[Section]:
    if "input" in sees and turn.input is not None:
        yield Section("input", text_of(turn.input if turn.span else _question(turn.input)))
    trace = _so_far(turn)
    if "retrieved" in sees:
        for content in dict.fromkeys(document.content for document in trace.documents if document.content):
            yield Section("document", content)
    if "tool_calls" in sees:
        yield from map(_tool_call, trace.tool_calls)
        if not trace.tool_calls:
            yield Section("note", "The agent called no tools.")
    elif "retrieved" in sees:
        yield from (_tool_call(call) for call in trace.tool_calls if call.result is not None or call.error)
    if "output" in sees and turn.output is not None and not placeholder_in(turn.output):
        yield Section("output", text_of(turn.output if turn.span else _answer(turn.output)))
    elif "output" in sees and (error := error_without_output(turn.output, turn.span, turn.trace)):
        yield Section("error", error)


def _so_far(turn: Subject) -> Trace:
    """Return what the trace had done when the judged span ended. A span is not judged on what came later."""
    span, trace = turn.span, turn.trace
    if span is None:
        return trace or Trace(trace_id="")
    spans = [other for other in trace.spans if other.start_ns <= span.end_ns] if trace else [span]
    begun = {other.span_id for other in spans}
    calls = [call for call in trace.tool_calls if call.span_id in begun] if trace else []
    if span.kind == "llm":  # its choice of tools is a request, which runs after it has ended
        calls += [call for message in span.output_messages for call in message.tool_calls if not call.hosted]
    documents = [document for other in spans for document in other.documents]
    return Trace(trace_id=span.trace_id, spans=spans, tool_calls=calls, documents=documents)


def _tool_call(call: ToolCall) -> Section:
    ending = {"error": call.error} if call.error else {} if call.result is None else {"result": call.result}
    return Section("tool_call", text_of({"name": call.name, "arguments": call.arguments, **ending}))


def _offered_tools(turns: list[Subject]) -> list[Section]:
    spans: list[Span] = [span for turn in turns for span in _so_far(turn).spans if span.kind in ("llm", "agent")]
    found = (
        text_of(value) for span in spans for key, value in span.attributes.items() if _OFFERED_TOOLS.fullmatch(key)
    )
    return [Section("available_tools", text) for text in dict.fromkeys(found)]
