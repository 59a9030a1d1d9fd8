"""Phoenix's spans and annotations: as its API lists them, and as rows of its data frames."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spanloop_collector.importing.otlp import STATUSES, enum_of
from spanloop_collector.importing.values import (
    Item,
    Skipped,
    cell_number,
    score_of,
    span_id_of,
    structure,
    time_ns,
    trace_id_of,
)
from spanloop_collector.importing.waiting import Waiting
from spanloop_evals._data import as_dict, as_list, dig, first, text_of, under
from spanloop_evals._traces import RawSpan

_SCOPE = {"name": "phoenix", "version": "", "attributes": {}}


def is_record(keys: dict[str, Any]) -> bool:
    is_span = "context.trace_id" in keys or dig(keys, "context", "trace_id") is not None
    return is_span or not keys.keys().isdisjoint(("annotator_kind", "annotation_name"))


class Phoenix:
    """An annotation names only its span, so it waits for the span to tell its trace."""

    def __init__(self) -> None:
        self.waiting = Waiting()

    def read(self, record: dict[str, Any]) -> Iterator[Item]:
        record = {key: value for key, value in record.items() if value is not None and value == value}  # not NaN
        if "start_time" in record:
            yield (span := _span(record))
            self.waiting.add(span.span_id, {"trace_id": span.trace_id, "span_id": span.parent_id and span.span_id})
        elif span_id := first(record, "span_id", "context.span_id"):
            self.waiting.add(span_id_of(span_id), [record])
        elif "trace_id" in record:
            yield _annotation(record, {"trace_id": trace_id_of(record["trace_id"])})
        else:
            yield _annotation(record, {"session_id": record.get("session_id")})

    def finish(self) -> Iterator[Item]:
        for group in self.waiting.groups():
            target = next((each for each in group if isinstance(each, dict)), None)
            for [record] in (each for each in group if isinstance(each, list)):
                yield (
                    _annotation(record, target) if target else Skipped("annotations whose spans are not in these files")
                )


def _span(record: dict[str, Any]) -> RawSpan:
    context = as_dict(record.get("context")) | under(record, "context.")
    given = as_dict(record.get("attributes")) | {
        key: _cell(key, each) for key, each in under(record, "attributes.").items()
    }
    metadata = as_dict(given.pop("metadata", None)) | under(given, "metadata.")
    attributes = dict(_flat("", {key: each for key, each in given.items() if not key.startswith("metadata.")}))
    attributes.setdefault("openinference.span.kind", record.get("span_kind", "UNKNOWN"))
    start_ns = time_ns(record["start_time"])
    return RawSpan(
        trace_id=trace_id_of(context.get("trace_id")),
        span_id=span_id_of(context.get("span_id")),
        parent_id=span_id_of(record["parent_id"]) if record.get("parent_id") else None,
        name=str(record.get("name", "")),
        start_ns=start_ns,
        end_ns=time_ns(record["end_time"]) if "end_time" in record else start_ns,
        status_code=enum_of(record.get("status_code"), STATUSES),
        status_message=text_of(record.get("status_message")),
        attributes=attributes | ({"metadata": text_of(metadata)} if metadata else {}),
        events=[
            {
                "name": each["name"],
                "time_ns": time_ns(each["timestamp"]),
                "attributes": dict(_flat("", each.get("attributes") or {})),
            }
            for each in as_list(structure(record.get("events")))
        ],
        scope=_SCOPE,
    )


def _cell(key: str, value: Any) -> Any:
    """Return the value of a data frame's column. Saved as CSV, its lists are text."""
    return structure(value) if key.endswith(("_messages", ".documents", ".tools", ".tags", "metadata")) else value


def _flat(prefix: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield attributes with the dotted keys that OpenInference sent, which Phoenix nests."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and prefix.endswith((".value", ".metadata")):
        yield prefix, text_of(value)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat(f"{prefix}.{key}" if prefix else key, inner)
    elif value is not None:
        yield prefix, value


def _annotation(record: dict[str, Any], target: dict[str, Any]) -> Item:
    result = as_dict(record.get("result")) | under(record, "result.")
    label, score = result.get("label"), cell_number(result.get("score"))
    # With both, the number is the value and the label leads the comment.
    comment = ": ".join(filter(None, [None if score is None else label, result.get("explanation")]))
    name, given_ns = first(record, "annotation_name", "name"), time_ns(first(record, "updated_at", "created_at") or 0)
    return score_of("phoenix", name, label if score is None else score, given_ns, comment, **target)
