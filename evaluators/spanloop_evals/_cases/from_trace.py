"""A production trace as a case that can run again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spanloop_evals._cases.model import Case, Context, Failure, Source
from spanloop_evals._cases.recording import record, replayed_tools
from spanloop_evals._evaluation import Result
from spanloop_evals._traces import Span, Trace, agent_view, entry_span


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
    inputs, flaws = [], []
    for turn in [*earlier, trace]:
        entry = entry_span(turn)
        given = entry.input if entry and entry.input is not None else turn.input
        inputs.append(given)
        flaws += ["the input was not captured"] if given is None else _flaws(entry, "input", "the input")
        for tool in replayed_tools(turn):
            # Arguments are cut and redacted alike in replay, so they still match. A result that was lost is a flaw.
            what = f"the result of {tool.tool_name or tool.name}"
            flaws += _flaws(tool, "output", what, marks=("cut",))
            if tool.input is None and tool.output is None and tool.error is None:
                flaws.append(f"{what} was not captured")
    judged = span or agent_view(trace)
    calls, run = record([*earlier, trace])
    return Case(
        id=case_id(trace.trace_id),
        input=inputs[0],
        turns=inputs[1:],
        tags=trace.tags,
        context=Context(user_id=trace.user_id, session_id=trace.session_id, metadata=trace.metadata),
        replayable=not flaws,
        recorded_tools=calls,
        recorded_run=run,
        source=Source(
            trace_id=trace.trace_id,
            span_id=span.span_id if span else entry.span_id if entry else None,
            url=url,
            start_ns=trace.start_ns or None,
            output=judged.output,
            error=judged.error,
            failures=[_failure(failure, span) for failure in failures],
            unreplayable_reason="; ".join(dict.fromkeys(flaws)) or None,
        ),
    )


def case_id(trace_id: str) -> str:
    return f"trace-{trace_id}"


def _flaws(span: Span | None, side: str, what: str, marks: Sequence[str] = ("cut", "redacted")) -> list[str]:
    return [f"{what} was {mark}" for mark in marks if span and span.attributes.get(f"spanloop.{side}.{mark}")]


def _failure(given: Result | Failure | Mapping[str, Any], span: Span | None) -> Failure:
    fields = given if isinstance(given, Mapping) else {key: getattr(given, key, None) for key in Failure.model_fields}
    judged = {"span_kind": span.kind, "span_name": span.tool_name or span.name} if span else {}
    return Failure.model_validate(judged | {key: fields[key] for key in Failure.model_fields if fields.get(key)})
