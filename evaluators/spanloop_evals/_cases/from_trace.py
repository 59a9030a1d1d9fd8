"""A production trace as a case that can run again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spanloop_evals._cases.model import Case, Context, Failure, RecordedCall, Source
from spanloop_evals._evaluation import Result
from spanloop_evals._traces import Span, Trace, agent_view, entry_span, error_in_result, outermost, parents_of


def case_from_trace(
    trace: Trace,
    failures: Iterable[Result | Failure | Mapping[str, Any]] = (),
    span: Span | None = None,
    earlier: Sequence[Trace] = (),
    *,
    url: str | None = None,
) -> Case:
    """Make a case of a trace.

    `span` is the one that was judged, if any, and `earlier` holds the turns before this one, in order.
    """
    inputs, calls, flaws = [], [], []
    for turn in [*earlier, trace]:
        entry = entry_span(turn)
        tools = _replayed_tools(turn, entry)
        given = entry.input if entry and entry.input is not None else turn.input
        inputs.append(given)
        calls += [_recorded(tool) for tool in tools]
        flaws += ["the input was not captured"] if given is None else _flaws(entry, "input", "the input")
        for tool in tools:
            # Arguments are cut and redacted alike in replay, so they still match. A result that was lost is a flaw.
            what = f"the result of {tool.tool_name or tool.name}"
            flaws += _flaws(tool, "output", what, marks=("cut",))
            if tool.input is None and tool.output is None and tool.error is None:
                flaws.append(f"{what} was not captured")
    judged = span or agent_view(trace)
    return Case(
        id=case_id(trace.trace_id),
        input=inputs[0],
        turns=inputs[1:],
        tags=trace.tags,
        context=Context(user_id=trace.user_id, session_id=trace.session_id, metadata=trace.metadata),
        replayable=not flaws,
        recorded_tools=calls,
        source=Source(
            trace_id=trace.trace_id,
            span_id=span.span_id if span else entry.span_id if entry else None,
            url=url,
            output=judged.output,
            error=judged.error,
            failures=[_failure(failure, span) for failure in failures],
            unreplayable_reason="; ".join(dict.fromkeys(flaws)) or None,
        ),
    )


def case_id(trace_id: str) -> str:
    return f"trace-{trace_id}"


def _replayed_tools(trace: Trace, entry: Span | None) -> list[Span]:
    """Return the tool calls that replay has to answer: not those around the entry, nor those inside another tool."""
    parents, around = parents_of(trace.spans), set()
    above = entry.parent_id if entry else None
    while above and above not in around:
        around.add(above)
        above = parents.get(above)
    tools = {span.span_id: span for span in trace.spans if span.kind == "tool" and span.span_id not in around}
    return [tools.get(span.same_call_as or "", span) for span in outermost(list(tools.values()), parents)]


def _flaws(span: Span | None, side: str, what: str, marks: Sequence[str] = ("cut", "redacted")) -> list[str]:
    return [f"{what} was {mark}" for mark in marks if span and span.attributes.get(f"spanloop.{side}.{mark}")]


def _recorded(tool: Span) -> RecordedCall:
    name = tool.tool_name or tool.name
    if tool.error is None or error_in_result(tool.output):  # that one was returned, and not raised
        return RecordedCall(name=name, arguments=tool.input, result=tool.output)
    raised: dict[str, Any] = next((e["attributes"] for e in reversed(tool.events) if e["name"] == "exception"), {})
    kind = raised.get("exception.type") or tool.attributes.get("error.type")
    message = str(raised.get("exception.message", tool.error))
    return RecordedCall(name=name, arguments=tool.input, error=message, error_type=str(kind) if kind else None)


def _failure(given: Result | Failure | Mapping[str, Any], span: Span | None) -> Failure:
    fields = given if isinstance(given, Mapping) else {key: getattr(given, key, None) for key in Failure.model_fields}
    judged = {"span_kind": span.kind, "span_name": span.tool_name or span.name} if span else {}
    return Failure.model_validate(judged | {key: fields[key] for key in Failure.model_fields if fields.get(key)})
