"""The tool calls that ran, completed from what the model asked for."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Container
from dataclasses import replace
from itertools import takewhile
from typing import Any

from spanloop_evals._data import (
    as_dict,
    as_list,
    canonical,
    dig,
    first,
    indexed,
    label,
    parse,
    parse_structure,
    text_of,
)
from spanloop_evals._traces.dialects.messages import unwrap_result
from spanloop_evals._traces.model import Span, ToolCall, Trace


def executed_calls(spans: list[Span], calls: list[list[Span]], exact: Container[str]) -> list[ToolCall]:
    """Return the tool calls that ran, given the spans of each, and the ids of the spans that our decorators made.

    This also completes the arguments, the result and the call id of the tool spans themselves.
    """
    requests = _Requests(spans)
    # Logfire does not mark tools. A function that ran with the very name and arguments that were asked for is one.
    calls = calls or [[span] for span in spans if span.kind == "step" and requests.has(span.name, span.input)]
    executed = [_executed_call(call, exact, requests) for call in calls]
    if not requests.hosted:
        return executed
    order = {span.span_id: at for at, span in enumerate(spans)}
    return sorted([*executed, *requests.hosted], key=lambda call: order[call.span_id or ""])


def _executed_call(spans: list[Span], exact: Container[str], requests: _Requests) -> ToolCall:
    """Return the call that these spans, outermost first, all describe."""
    name = spans[0].tool_name or spans[0].name
    # A decorator records exactly what the function got and gave. Further out, frameworks add envelopes.
    span = min(reversed(spans), key=lambda span: (span.span_id not in exact, span.input is None))
    is_exact = span.span_id in exact
    for other in spans:
        other.same_call_as = None if other is span else span.span_id
    span.tool_call_id = next((each.tool_call_id for each in spans if each.tool_call_id), None)
    if request := requests.take(name, span, is_exact):
        span.tool_call_id = span.tool_call_id or request.id
        if not isinstance(span.input, dict) and not is_exact:
            span.input = request.arguments
    error = span.error
    if not is_exact:
        error = next((each.error for each in (span, *spans) if each.error), None)
        span.output = next((each.output for each in (span, *spans) if each.output is not None), None)
        if span.output is None and error is None:
            span.output = requests.result_of(span)
    declared = (as_list(each.resource.get("spanloop.read_only_tools")) for each in spans)
    is_marked = any(each.attributes.get("spanloop.tool.read_only") is True for each in spans)
    read_only = is_marked or any(name in names for names in declared)
    return ToolCall(name, span.input, span.tool_call_id, span.output, error, read_only, span.span_id)


def has_untraced_tools(trace: Trace) -> bool:
    """Tell whether a model was called to go on from a tool's result, though no tool has a span."""
    last_roles = (span.input_messages[-1].role for span in trace.spans if span.kind == "llm" and span.input_messages)
    return all(call.hosted for call in trace.tool_calls) and "tool" in last_roles


def declared_schemas(trace: Trace) -> dict[str, Any]:
    """Return, by tool, the JSON Schema of its arguments as the trace records it."""
    schemas = {}
    for span in trace.spans:
        for tool in _definitions(span):
            if isinstance(tool := parse(tool), dict):
                tool = as_dict(tool.get("function")) or tool
                schema = as_dict(first(tool, "parameters", "input_schema", "inputSchema", "parameters_json_schema"))
                if "properties" in schema and (name := label(tool.get("name"))):
                    schemas[name] = schema
    return schemas


def _definitions(span: Span) -> list[Any]:
    attributes = span.attributes
    if span.kind == "tool":
        return [{"name": span.tool_name, "parameters": first(attributes, "tool.parameters", "gen_ai.tool.json_schema")}]
    request = as_dict(first(attributes, "langfuse.observation.input", "request_data", "gcp.vertex.agent.llm_request"))
    return [
        *as_list(first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools", "mlflow.chat.tools")),
        *(item.get("tool.json_schema") for item in indexed(attributes, "llm.tools.")),
        *indexed(attributes, "llm.request.functions."),
        *as_list(request.get("tools")),
        *as_list(dig(request, "config", "tools", 0, "function_declarations")),
    ]


class _Requests:
    """The calls that models asked for, found by id, or by name and arguments.

    Some frameworks log a single argument as its bare value, so that matches too.
    """

    def __init__(self, spans: list[Span]) -> None:
        self._by_id: dict[tuple[str, str], deque[ToolCall]] = defaultdict(deque)
        self._by_arguments: dict[tuple[str, str], deque[ToolCall]] = defaultdict(deque)
        self._by_name: dict[str, deque[ToolCall]] = defaultdict(deque)
        self._model_calls = [span for span in spans if span.kind == "llm"]
        self._results: dict[str, list[tuple[int, str | None]]] | None = None
        self.hosted: list[ToolCall] = []
        seen = set()
        for span in spans:
            for message in span.output_messages if span.kind == "llm" else ():
                for call in message.tool_calls:
                    whole = canonical(call.arguments)
                    if call.id and (call.id, call.name, whole) in seen:
                        continue
                    seen.add((call.id, call.name, whole))
                    if call.hosted:
                        self.hosted.append(replace(call, span_id=span.span_id))
                        continue
                    self._by_name[call.name].append(call)
                    self._by_id[call.name, call.id or ""].append(call)
                    self._by_arguments[call.name, whole].append(call)
                    if isinstance(call.arguments, dict) and len(call.arguments) == 1:
                        self._by_arguments[call.name, text_of(*call.arguments.values())].append(call)

    def has(self, name: str, arguments: object) -> bool:
        return bool(self._by_arguments) and (name, canonical(arguments or {})) in self._by_arguments

    def take(self, name: str, span: Span, is_exact: bool) -> ToolCall | None:
        if span.tool_call_id:
            queue = self._by_id.get((name, span.tool_call_id))
        elif span.input is None and not is_exact:  # the producer says only which tool ran
            queue = self._by_name.get(name)
        else:
            key = canonical(span.input) if isinstance(span.input, dict) else text_of(span.input)
            queue = self._by_arguments.get((name, key))
        return queue.popleft() if queue else None

    def result_of(self, span: Span) -> Any:
        """Return a tool's result as the next model call was given it."""
        if self._results is None:
            self._results = defaultdict(list)
            for call in self._model_calls:
                # Only its last messages are new, and some servers use one id again in a later turn.
                for message in takewhile(lambda message: message.role != "assistant", reversed(call.input_messages)):
                    if message.tool_call_id:
                        self._results[message.tool_call_id].append((call.start_ns, message.content))
        later = (content for at_ns, content in self._results.get(span.tool_call_id or "", ()) if at_ns >= span.start_ns)
        return unwrap_result(parse_structure(next(later, None)))
