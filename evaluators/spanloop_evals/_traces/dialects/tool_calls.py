"""The tool calls that ran, completed from what the model asked for."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from spanloop_evals._data import as_dict, as_list, canonical, dig, first, indexed, label, parse, text_of
from spanloop_evals._traces.dialects.sdk import is_ours
from spanloop_evals._traces.model import Span, ToolCall, Trace
from spanloop_evals._traces.raw import RawSpan


def executed_calls(spans: list[Span], raws: Mapping[str, RawSpan]) -> list[ToolCall]:
    """Return the tool calls that ran.

    This also completes the arguments and the call id of the tool spans themselves.
    """
    requests = _Requests(spans)
    by_id = {span.span_id: span for span in spans}
    tools = [span for span in spans if span.kind == "tool"]
    # Logfire does not mark tools. A function that ran with the very name and arguments that were asked for is one.
    tools = tools or [span for span in spans if span.kind == "step" and requests.has(span.name, span.input)]
    repeats = set()
    for span in tools:
        parent = by_id.get(span.parent_id or "")
        if parent and parent.kind == "tool" and parent.tool_name == span.tool_name:
            inner, outer = raws[span.span_id], raws[parent.span_id]
            if inner.scope.get("name") != outer.scope.get("name"):  # two instrumentors, and no recursion
                repeats.add(span.span_id if is_ours(outer) else parent.span_id)
    calls = []
    for span in tools:
        if span.span_id in repeats:
            continue
        name = span.tool_name or span.name
        if request := requests.take(name, span):
            span.tool_call_id = span.tool_call_id or request.id
            if not isinstance(span.input, dict) and not is_ours(raws[span.span_id]):
                span.input = request.arguments
        read_only = span.attributes.get("spanloop.tool.read_only") is True
        calls.append(ToolCall(name, span.input, span.tool_call_id, span.output, span.error, read_only, span.span_id))
    return calls


def has_untraced_tools(trace: Trace) -> bool:
    """Tell whether a model was called to go on from a tool's result, though no tool has a span."""
    last_roles = (span.input_messages[-1].role for span in trace.spans if span.kind == "llm" and span.input_messages)
    return not trace.tool_calls and "tool" in last_roles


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
        seen = set()
        for span in spans:
            for message in span.output_messages if span.kind == "llm" else ():
                for call in message.tool_calls:
                    whole = canonical(call.arguments)
                    if call.id and (call.id, call.name, whole) in seen:
                        continue
                    seen.add((call.id, call.name, whole))
                    self._by_id[call.name, call.id or ""].append(call)
                    self._by_arguments[call.name, whole].append(call)
                    if isinstance(call.arguments, dict) and len(call.arguments) == 1:
                        self._by_arguments[call.name, text_of(*call.arguments.values())].append(call)

    def has(self, name: str, arguments: object) -> bool:
        return bool(self._by_arguments) and (name, canonical(arguments or {})) in self._by_arguments

    def take(self, name: str, span: Span) -> ToolCall | None:
        if span.tool_call_id:
            queue = self._by_id.get((name, span.tool_call_id))
        else:
            key = canonical(span.input) if isinstance(span.input, dict) else text_of(span.input)
            queue = self._by_arguments.get((name, key))
        return queue.popleft() if queue else None
