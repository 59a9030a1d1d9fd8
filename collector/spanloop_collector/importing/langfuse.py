"""Langfuse's traces, observations and scores, as the attributes that its own SDK sends."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from spanloop_collector.importing.values import (
    Item,
    as_attributes,
    cell_number,
    score_of,
    snake,
    span_id_of,
    structure,
    time_ns,
    trace_id_of,
)
from spanloop_collector.importing.waiting import Waiting
from spanloop_evals._data import as_dict, as_list, count, first, number
from spanloop_evals._traces import RawSpan

_SCOPE = {"name": "langfuse", "version": "", "attributes": {}}
_NOT_SCORES = ("tags", "input", "output", "metadata", "observations", "scores", "comments")


def is_record(keys: dict[str, Any]) -> bool:
    return _is_observation(keys) or _is_score(keys) or {"id", "timestamp"} <= keys.keys()


def _is_observation(keys: dict[str, Any]) -> bool:
    return {"id", "trace_id", "start_time", "type"} <= keys.keys()


def _is_score(keys: dict[str, Any]) -> bool:
    return "name" in keys and ("data_type" in keys or ("trace_id" in keys and "value" in keys))


class Langfuse:
    """A trace is a record of its own there, and becomes the root span here. That waits for its top observations."""

    def __init__(self) -> None:
        self.waiting = Waiting()

    def read(self, record: dict[str, Any]) -> Iterator[Item]:
        keys = snake(record)
        if _is_score(keys):
            yield _score(keys)
        elif not _is_observation(keys):
            yield from self._trace(record, keys)
        elif (span := _observation(keys)).parent_id:
            yield span
        else:
            self.waiting.add(span.trace_id, (False, span))

    def finish(self) -> Iterator[RawSpan]:
        for group in self.waiting.groups():
            tops = list({span.span_id: span for is_trace, span in group if not is_trace}.values())
            trace: RawSpan | None = next((span for is_trace, span in group if is_trace), None)
            if trace is None:
                yield from tops
            elif len(tops) == 1 and tops[0].attributes["langfuse.observation.type"] in ("span", "agent", "chain"):
                attributes = trace.attributes | tops[0].attributes
                yield replace(tops[0], attributes=attributes, resource=tops[0].resource | trace.resource)
            else:
                yield replace(trace, end_ns=max(span.end_ns for span in (trace, *tops)))
                yield from (replace(span, parent_id=trace.span_id) for span in tops)

    def _trace(self, record: dict[str, Any], keys: dict[str, Any]) -> Iterator[Item]:
        trace_id, start_ns = trace_id_of(keys["id"]), time_ns(keys["timestamp"])
        given = {
            "langfuse.observation.type": "span",
            "langfuse.trace.id": keys["id"],
            "langfuse.trace.input": keys.get("input"),
            "langfuse.trace.output": keys.get("output"),
            "metadata": structure(keys.get("metadata")),
        }
        end_ns = start_ns + round((number(keys.get("latency")) or 0) * 1e9)
        name, attributes = str(keys.get("name") or "trace"), as_attributes(given | _identity(keys))
        span = RawSpan(trace_id, span_id_of(f"trace {trace_id}"), None, name, start_ns, end_ns)
        self.waiting.add(trace_id, (True, replace(span, attributes=attributes, resource=_resource(keys), scope=_SCOPE)))
        for inner in (*as_list(keys.get("observations")), *as_list(keys.get("scores"))):
            if isinstance(inner, dict):  # a list of traces gives only their ids
                yield from self.read({"traceId": keys["id"], **inner})
        # An export of the table of traces has a column for each score, which lists its values.
        for column, cell in record.items():
            if column not in _NOT_SCORES and (values := as_list(cell)) and isinstance(values[-1], (int, float, str)):
                yield score_of("langfuse", column, values[-1], start_ns, trace_id=trace_id)


def _observation(keys: dict[str, Any]) -> RawSpan:
    get, start_ns = keys.get, time_ns(keys["start_time"])
    kind, cost = str(keys["type"]).lower(), as_dict(get("cost_details"))
    total = number(first(keys, "total_cost", "calculated_total_cost"))
    given = {
        "langfuse.observation.type": kind,
        "langfuse.observation.id": keys["id"],
        "langfuse.observation.input": get("input"),
        "langfuse.observation.output": get("output"),
        "langfuse.observation.metadata": get("metadata"),
        "langfuse.observation.level": get("level"),
        "langfuse.observation.model.name": first(keys, "model", "provided_model_name"),
        "langfuse.observation.model.parameters": get("model_parameters"),
        "langfuse.observation.usage_details": _usage(keys) if kind in ("generation", "embedding") else None,
        "langfuse.observation.cost_details": {"total": total, **cost} if total else cost,
        "metadata": None if get("parent_observation_id") or "trace_name" not in keys else structure(get("metadata")),
    }
    failed = get("level") == "ERROR"
    return RawSpan(
        trace_id=trace_id_of(keys["trace_id"]),
        span_id=span_id_of(keys["id"]),
        parent_id=span_id_of(keys["parent_observation_id"]) if get("parent_observation_id") else None,
        name=str(get("name") or kind),
        start_ns=start_ns,
        end_ns=time_ns(keys["end_time"]) if get("end_time") else start_ns,
        status_code=2 if failed else 0,
        status_message=str(get("status_message") or "") if failed else "",
        attributes=as_attributes(given | _identity(keys)),
        resource=_resource(keys),
        scope=_SCOPE,
    )


def _usage(keys: dict[str, Any]) -> dict[str, Any]:
    older = as_dict(keys.get("usage"))
    counts = {
        "input": count(older.get("input") or first(keys, "input_usage", "prompt_tokens")),
        "output": count(older.get("output") or first(keys, "output_usage", "completion_tokens")),
    }
    return as_dict(keys.get("usage_details")) or (counts if any(counts.values()) else {})


def _identity(keys: dict[str, Any]) -> dict[str, Any]:
    tags = structure(first(keys, "tags", "trace_tags"))
    return {"session.id": keys.get("session_id"), "user.id": keys.get("user_id"), "langfuse.trace.tags": tags}


def _resource(keys: dict[str, Any]) -> dict[str, Any]:
    return as_attributes(
        {"service.version": first(keys, "release", "version"), "deployment.environment.name": keys.get("environment")}
    )


def _score(keys: dict[str, Any]) -> Item:
    if subject := snake(as_dict(keys.get("subject"))):
        keys = keys | {"trace_id": subject.get("trace_id"), f"{subject.get('kind')}_id": subject.get("id")}
    kind, value = str(keys.get("data_type", "")).upper(), keys.get("value")
    if kind in ("", "NUMERIC", "BOOLEAN"):
        value = bool(cell_number(value)) if kind == "BOOLEAN" and value is not None else cell_number(value)
    else:
        value = keys.get("string_value", value)
    trace, observation = keys.get("trace_id"), keys.get("observation_id")
    target = {"session_id": keys.get("session_id")}
    if trace:
        target = {"trace_id": trace_id_of(trace), "span_id": span_id_of(observation) if observation else None}
    given_ns = time_ns(first(keys, "timestamp", "created_at") or 0)
    return score_of("langfuse", keys["name"], value, given_ns, keys.get("comment"), **target)
