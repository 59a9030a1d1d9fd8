"""LangSmith's runs and feedback, as OpenInference's attributes."""

from __future__ import annotations

import re
from collections.abc import Iterator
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
from spanloop_evals._data import as_dict, as_list, count, dig, first, number, text_of
from spanloop_evals._traces import RawSpan

_SCOPE = {"name": "langsmith", "version": "", "attributes": {}}
_KINDS = ("llm", "tool", "retriever", "embedding")


def is_record(keys: dict[str, Any]) -> bool:
    return "run_type" in keys or {"run_id", "key"} <= keys.keys()


def read(record: dict[str, Any]) -> Iterator[Item]:
    keys = snake(record)
    if "run_type" not in keys:
        value = cell_number(keys["score"]) if "score" in keys else keys.get("value")
        value = text_of(value) if isinstance(value, (dict, list)) else value
        given_ns = time_ns(first(keys, "created_at", "modified_at") or 0)
        target = _target(keys["run_id"], keys.get("trace_id", keys["run_id"]))
        yield score_of("langsmith", keys["key"], value, given_ns, keys.get("comment"), **target)
        return
    yield (span := _run(keys))
    # A run sums up its feedback. That is dated at the run's start, so that the feedback itself replaces it.
    for name, stats in as_dict(structure(keys.get("feedback_stats"))).items():
        values = as_dict(dig(stats, "values"))
        value = (
            dig(stats, "avg") if dig(stats, "avg") is not None else max(values, key=values.__getitem__, default=None)
        )
        yield score_of("langsmith", name, value, span.start_ns, **_target(keys["id"], _root_of(keys)))
    for child in as_list(keys.get("child_runs")):
        yield from read({"trace_id": _root_of(keys), "parent_run_id": keys["id"], **snake(child)})


def _root_of(keys: dict[str, Any]) -> Any:
    """Return the id of a run's trace, which is that of its root run. `dotted_order` begins with a time and that id."""
    in_order = re.match(r"[^Z.]*Z([^.]+)", keys.get("dotted_order", ""))
    if root := keys.get("trace_id") or (in_order and in_order[1]):
        return root
    if keys.get("parent_run_id"):
        raise ValueError("a run that has a parent needs its trace_id")
    return keys["id"]


def _target(run_id: Any, trace_id: Any) -> dict[str, str | None]:
    return {"trace_id": trace_id_of(trace_id), "span_id": None if run_id == trace_id else span_id_of(run_id)}


def _run(keys: dict[str, Any]) -> RawSpan:
    kind, parent, start_ns = str(keys["run_type"]).lower(), keys.get("parent_run_id"), time_ns(keys["start_time"])
    extra = as_dict(structure(keys.get("extra")))
    metadata = as_dict(extra.get("metadata"))
    inputs, outputs = structure(keys.get("inputs")), structure(keys.get("outputs"))
    given = {
        "openinference.span.kind": kind.upper() if kind in _KINDS else "CHAIN",
        "langsmith.run.id": keys["id"],
        "input.value": _unwrapped(inputs, "input") if kind == "tool" else inputs,
        "output.value": _unwrapped(outputs, "output"),
        "metadata": metadata,
        "session.id": first(metadata, "thread_id", "session_id", "conversation_id"),  # a run's own is its project
        "user.id": metadata.get("user_id"),
        "tag.tags": None if parent else structure(keys.get("tags")),
    }
    if kind == "llm":  # any other run's counts are sums of these
        given |= {
            "llm.model_name": metadata.get("ls_model_name") or dig(extra, "invocation_params", "model"),
            "llm.provider": metadata.get("ls_provider"),
            "llm.token_count.prompt": count(keys.get("prompt_tokens")) or None,
            "llm.token_count.completion": count(keys.get("completion_tokens")) or None,
            "llm.token_count.prompt_details.cache_read": dig(structure(keys.get("prompt_token_details")), "cache_read"),
            "llm.cost.total": number(keys.get("total_cost")),
        }
    elif kind == "retriever":
        for place, document in enumerate(as_list(first(as_dict(outputs), "documents", "output"))):
            fields = as_dict(dig(document, "kwargs") or document)
            given[f"retrieval.documents.{place}.document.content"] = fields.get("page_content", document)
            given[f"retrieval.documents.{place}.document.metadata"] = fields.get("metadata")
    error = text_of(keys.get("error"))
    return RawSpan(
        trace_id=trace_id_of(_root_of(keys)),
        span_id=span_id_of(keys["id"]),
        parent_id=span_id_of(parent) if parent else None,
        name=str(keys.get("name") or kind),
        start_ns=start_ns,
        end_ns=time_ns(keys["end_time"]) if keys.get("end_time") else start_ns,
        status_code=2 if error else 0,
        status_message=error.partition("Traceback (most recent")[0].strip() or error,
        attributes=as_attributes(given | {"langsmith.run.error": error}),
        resource=as_attributes({"service.version": metadata.get("revision_id")}),
        scope=_SCOPE,
    )


def _unwrapped(value: Any, key: str) -> Any:
    """LangSmith holds only objects, and puts any other value under this key."""
    return value[key] if isinstance(value, dict) and value.keys() == {key} else value
