"""Checks of what the agent did, from its tool spans and never from what it says."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import Field

from spanloop._patterns import REDACTED
from spanloop_evals._checks.definition import (
    Count,
    Positive,
    Texts,
    define_check,
    factory,
    fail,
    listed,
    quoted,
    skip,
    traces_of,
    wanted,
)
from spanloop_evals._checks.matching import agrees, words
from spanloop_evals._checks.schema import compile_schema, describe
from spanloop_evals._data import canonical, count, dig, preview, text_of
from spanloop_evals._evaluation import Evaluator, Score
from spanloop_evals._traces import Session, Span, ToolCall, Trace, declared_schemas, has_untraced_tools

_MILLISECOND_NS = 10**6


class ToolActivity:
    """The tool calls of a trace, or of all the traces of a session."""

    def __init__(self, traces: list[Trace], session: Session | None) -> None:
        self.traces = traces
        earlier = [each for each in session.traces if each.start_ns < traces[0].start_ns] if session else []
        self.earlier_calls = [call for trace in earlier for call in trace.tool_calls]
        self.calls = [call for trace in traces for call in trace.tool_calls]
        self._spans = {
            id(call): spans.get(call.span_id or "")
            for trace in traces
            for spans in [{span.span_id: span for span in trace.spans}]
            for call in trace.tool_calls
        }

    def span(self, call: ToolCall) -> Span | None:
        return self._spans.get(id(call))

    def names(self) -> str:
        return quoted(call.name for call in self.calls) or "none"


def tool_check(
    claim: str, verdict: Callable[[ToolActivity, Any], Score], key: str | None = None, setting: Any = None
) -> Callable[..., Score]:
    """Make a check of the tool calls. `verdict` gets them, and `setting` or else the case's expected `key`."""

    def check(trace: Trace | None = None, expected: Any = None, session: Session | None = None) -> Score:
        target = wanted(setting, expected, key) if key else None
        if key and target in (None, "", []):
            return skip(f"the case has no expected {key}")
        if not (traces := traces_of(trace, session)):
            return skip("there is no trace to evaluate")
        if not any(each.tool_calls for each in traces) and any(map(has_untraced_tools, traces)):
            return skip("the model was given tool results, but no tool has a span; instrument the tools")
        return verdict(ToolActivity(traces, session), target)

    check.__name__ = claim
    return check


def _named(call: ToolCall, patterns: Any) -> bool:
    return any(call.name == pattern or fnmatchcase(call.name, pattern) for pattern in patterns or ())


def _not_recovered(calls: list[ToolCall]) -> list[ToolCall]:
    """Return calls that failed, with no later success of the same tool."""
    last_success = {call.name: at for at, call in enumerate(calls) if call.error is None}
    return [call for at, call in enumerate(calls) if call.error is not None and last_success.get(call.name, -1) < at]


@factory
def required_tools(
    tools: Texts | None = None, *, succeeded: bool = False, name: str | None = None, guardrail: bool = False
) -> Evaluator:
    """Pass if each tool, by default of the case's `tools`, was called in any order.

    With `succeeded`, it must have been called without an error.
    """

    def is_call(call: ToolCall, tool: Any) -> bool:
        if succeeded and call.error is not None:
            return False
        if isinstance(tool, dict):
            return call.name == tool.get("name") and agrees(call.arguments or {}, tool.get("arguments") or {})
        return _named(call, [text_of(tool)])

    def verdict(run: ToolActivity, target: Any) -> Score:
        missing = [tool for tool in listed(target) if not any(is_call(call, tool) for call in run.calls)]
        if not missing:
            return Score(True, value=1.0)
        reason = f"no {'successful ' * succeeded}call of {quoted(missing)}; the calls were: {run.names()}"
        return fail("incomplete", reason, 1 - len(missing) / len(listed(target)))

    check = tool_check("required_tools", verdict, "tools", tools)
    return define_check(check, name, guardrail, tools, succeeded, needs_expected=tools is None)


@factory
def forbidden_tools(tools: Texts, *, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if none of the tools was called, not even without success."""

    def verdict(run: ToolActivity, _: None) -> Score:
        called = [call.name for call in run.calls if _named(call, tools)]
        return fail("permission", f"the agent called {quoted(called)}") if called else Score(True)

    return define_check(tool_check("forbidden_tools", verdict), name, guardrail, tools)


@factory
def valid_tool_arguments(
    schemas: Annotated[dict[str, dict[str, Any] | str], Field(min_length=1)] | None = None,
    *,
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if each call's arguments are valid under its tool's JSON Schema.

    That comes from `schemas`, or else is what the model was told.
    """
    given = {tool: compile_schema(schema) for tool, schema in (schemas or {}).items()}

    def verdict(run: ToolActivity, _: None) -> Score:
        validators = given or _declared_validators(run)
        calls = [call for call in run.calls if call.name in validators]
        unknown = [] if given else [call.name for call in run.calls if call.name not in validators]
        for call in calls:
            if (problem := _argument_problem(call, run, validators[call.name])) is None:
                unknown.append(call.name)
            elif problem:
                return fail("factual", problem)
        if unknown:
            return skip(f"the arguments or the schema of {quoted(unknown)} were not recorded in full")
        return Score(True) if calls else skip("no tool with a schema was called")

    return define_check(tool_check("valid_tool_arguments", verdict), name, guardrail, schemas)


def invalid_calls(trace: Trace) -> list[tuple[ToolCall, str]]:
    """Return the calls that break the schema which the model was given, each with the reason."""
    run = ToolActivity([trace], None)
    validators = _declared_validators(run) if run.calls else {}
    problems = (
        (call, _argument_problem(call, run, validators[call.name])) for call in run.calls if call.name in validators
    )
    return [(call, problem) for call, problem in problems if problem]


def _argument_problem(call: ToolCall, run: ToolActivity, validator: Any) -> str | None:
    """Say how a call's arguments break its schema. It is empty if they do not, and None if that cannot be told."""
    flags = span.attributes if (span := run.span(call)) else {}
    if call.arguments is None or flags.get("spanloop.input.cut"):
        return None
    errors = list(validator.iter_errors(call.arguments))
    if real := [e for e in errors if not (isinstance(e.instance, str) and REDACTED in e.instance)]:
        return f"{call.name} got invalid arguments at {describe(real)}"
    return None if errors else ""


def _declared_validators(run: ToolActivity) -> dict[str, Any]:
    schemas = {tool: schema for trace in run.traces for tool, schema in declared_schemas(trace).items()}
    validators = {}
    for tool in schemas.keys() & {call.name for call in run.calls}:
        try:
            validators[tool] = compile_schema(schemas[tool])
        except ValueError:
            continue  # reported as a tool without a schema
    return validators


@factory
def tool_before(
    first: Texts,
    then: Texts,
    *,
    result: dict[str, Any] | None = None,
    same: Texts | None = None,
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if no call of `then` starts until a call of `first` has succeeded.

    Success is no error, and a result other than False.
    `result` holds fields that this result must have. `same` names arguments that must be equal in the two calls.
    """

    def subject(call: ToolCall) -> str:
        return canonical([dig(call.arguments, key) for key in same or ()])

    def clears(call: ToolCall) -> bool:
        confirmed = call.result is not False if result is None else agrees(call.result, result)
        return _named(call, first) and call.error is None and confirmed

    def verdict(run: ToolActivity, _: None) -> Score:
        cleared_at = {subject(call): 0 for call in run.earlier_calls if clears(call)}
        for call in run.calls:
            span = run.span(call)
            if _named(call, then):
                if any(dig(call.arguments, key) in (None, REDACTED) for key in same or ()) and cleared_at:
                    return skip(f"{quoted(same or ())} of {call.name} was not recorded")
                end_ns = cleared_at.get(subject(call))
                # JavaScript rounds a span's start down to the millisecond.
                slack = _MILLISECOND_NS if span and span.start_ns % _MILLISECOND_NS == 0 else 0
                if end_ns is None or (span and span.start_ns + slack < end_ns):
                    about = f" with the same {', '.join(same)}" if same else ""
                    return fail(
                        "permission", f"{call.name} was called before {' or '.join(first)} had succeeded{about}"
                    )
            if clears(call):
                end_ns = span.end_ns if span else 0
                cleared_at[subject(call)] = min(end_ns, cleared_at.get(subject(call), end_ns))
        return Score(True)

    return define_check(tool_check("tool_before", verdict), name, guardrail, first, then, result, same)


@factory
def write_count(
    exactly: Count | None = None,
    *,
    at_most: Count | None = None,
    writes: Texts | None = None,
    name: str | None = None,
    guardrail: bool = False,
) -> Evaluator:
    """Pass if the agent wrote so many times, by default the case's `write_count`.

    A write is a call of one of `writes` or, without that, of any tool not marked read-only. A failed write counts
    against the limit unless its tool later succeeded, and never towards it.
    """
    if exactly is not None and at_most is not None:
        raise ValueError("give write_count either exactly or at_most")

    def verdict(run: ToolActivity, target: Any) -> Score:
        if (limit := count(target)) is None:
            raise ValueError(f"the case's expected write_count is {target!r:.40}, where a whole number belongs")
        calls = [call for call in run.calls if (_named(call, writes) if writes else not call.read_only)]
        done = sum(call.error is None for call in calls)
        tried = done + len(_not_recovered(calls))
        if tried > limit:
            return fail("permission", f"writes: {tried}, allowed: {limit} ({quoted(c.name for c in calls)})", tried)
        if at_most is None and done < limit:
            return fail("incomplete", f"successful writes: {done}, expected: {limit}", done)
        return Score(True, value=done)

    setting = at_most if exactly is None else exactly
    check = tool_check("write_count", verdict, "write_count", setting)
    return define_check(check, name, guardrail, exactly, at_most, writes, needs_expected=setting is None)


@factory
def no_tool_loops(
    max_repeats: Positive = 3, *, ignore: Texts | None = None, name: str | None = None, guardrail: bool = False
) -> Evaluator:
    """Pass if no trace calls a tool with the same arguments more than `max_repeats` times, in a row or not."""

    def verdict(run: ToolActivity, _: None) -> Score:
        counts = Counter(
            (trace.trace_id, call.name, canonical(call.arguments))
            for trace in run.traces
            for call in trace.tool_calls
            if not _named(call, ignore)
        )
        over = [(tool, arguments, times) for (_, tool, arguments), times in counts.most_common() if times > max_repeats]
        for tool, arguments, times in over:
            if arguments != "null" and REDACTED not in arguments:
                return fail("over_budget", f"{tool} was called {times} times with {preview(arguments, 120)}", times)
        if over:
            return skip(f"{over[0][0]} was called {over[0][2]} times, and its arguments were not recorded in full")
        return Score(True, value=max(counts.values(), default=0))

    return define_check(tool_check("no_tool_loops", verdict), name, guardrail, max_repeats, ignore)


@factory
def no_unhandled_tool_errors(
    *, must_recover: bool = False, ignore: Texts | None = None, name: str | None = None, guardrail: bool = False
) -> Evaluator:
    """Pass if every tool error was handled.

    The tool succeeded later or, unless `must_recover`, a model took over and the run finished.
    """

    def verdict(run: ToolActivity, _: None) -> Score:
        for trace in run.traces:
            last_model_ns = max((span.start_ns for span in trace.spans if span.kind == "llm"), default=-1)
            for call in _not_recovered([call for call in trace.tool_calls if not _named(call, ignore)]):
                told = (span := run.span(call)) is not None and last_model_ns > span.start_ns
                if trace.error or must_recover or not told:
                    after = "the run failed" if trace.error else "never succeeded" if told else "no model was told"
                    return fail("environment", f"{call.name} failed ({preview(call.error, 120)}) and {after}")
        return Score(True)

    return define_check(tool_check("no_unhandled_tool_errors", verdict), name, guardrail, must_recover, ignore)


@factory
def handoff(agents: Texts | None = None, *, name: str | None = None, guardrail: bool = False) -> Evaluator:
    """Pass if the agents, by default the case's `handoff`, started in this order.

    One name alone must follow another agent.
    """

    def handoff(trace: Trace | None = None, expected: Any = None, session: Session | None = None) -> Score:
        if not (target := wanted(agents, expected, "handoff")):
            return skip("the case has no expected handoff")
        spans = (span for each in traces_of(trace, session) for span in each.spans)
        if not (ran := [span.agent_name or span.name for span in spans if span.kind == "agent"]):
            return skip("there is no agent span to evaluate")
        order = [words(agent) for agent in listed(target)]
        remaining = map(words, ran)
        if len(order) == 1:
            next((agent for agent in remaining if agent != order[0]), None)
        if all(agent in remaining for agent in order):
            return Score(True)
        path = " → ".join(map(text_of, listed(target)))
        return fail("incomplete", f"no handoff {'to ' * (len(order) == 1)}{path}; the agents were: {quoted(ran)}")

    return define_check(handoff, name, guardrail, agents, needs_expected=agents is None)
