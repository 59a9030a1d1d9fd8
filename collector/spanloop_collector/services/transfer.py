"""Traces as OTLP/JSON with all that was said of them, and taking those remarks back in."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from spanloop_collector.services.outside_scores import (
    MAX_COMMENT,
    MAX_SCORES_A_REQUEST,
    GivenScore,
    Meanings,
    put_scores,
)
from spanloop_collector.store.engine.batches import in_portions
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.review.labels import labels_of, put_labels
from spanloop_collector.store.traces.feedback import StoredFeedback, add_feedback, feedback_of
from spanloop_collector.store.traces.outside_scores import last_given
from spanloop_collector.store.traces.scores import StoredScore, scores_of_traces
from spanloop_collector.store.traces.spans import iter_spans, trace_sizes
from spanloop_evals._calibration import Label, LabelKey, TraceId
from spanloop_evals._traces import RawSpan

_LINE_BYTES = 2**20
_EXPORTED_RULE = "exported rule"  # the source of a rule's score that came back by import


class Vote(BaseModel):
    model_config = ConfigDict(extra="forbid")

    trace_id: TraceId
    passed: StrictBool
    comment: str | None = None
    user_id: str | None = None
    given_ns: int = Field(ge=0, lt=2**63)


class Remarks(BaseModel):
    """What was said of traces. OTLP has no place for it, so an export holds it under the key `spanloop`."""

    model_config = ConfigDict(extra="forbid")

    scores: list[GivenScore] = Field(default_factory=list, max_length=MAX_SCORES_A_REQUEST)
    feedback: list[Vote] = Field(default_factory=list, max_length=MAX_SCORES_A_REQUEST)
    labels: list[Label] = Field(default_factory=list, max_length=MAX_SCORES_A_REQUEST)


def otlp_lines(store: Store, project: str, trace_ids: Sequence[str]) -> Iterator[bytes]:
    """Yield export requests, one to a line, that hold the traces' spans as they were sent. The remarks come last."""
    spans = (span.raw for span in iter_spans(store, project, trace_sizes(store, project, trace_ids)))
    encoded = ((raw.resource, raw.scope, orjson.dumps(_span(raw))) for raw in spans)
    for portion in in_portions(encoded, lambda each: len(each[2]), _LINE_BYTES):
        groups = [
            {
                "resource": {"attributes": _attributes(resource)},
                "scopeSpans": [
                    {
                        "scope": {**scope, "attributes": _attributes(scope.get("attributes", {}))},
                        "spans": [orjson.Fragment(text) for _, _, text in of_scope],
                    }
                    for scope, of_scope in groupby(of_resource, lambda each: each[1])
                ],
            }
            for resource, of_resource in groupby(portion, lambda each: each[0])
        ]
        yield orjson.dumps({"resourceSpans": groups}) + b"\n"
    if remarks := {kind: items for kind, items in _remarks(store, project, trace_ids).items() if items}:
        yield orjson.dumps({"resourceSpans": [], "spanloop": remarks}) + b"\n"


def import_remarks(store: Store, project: str, remarks: Remarks, meanings: Meanings) -> dict[str, int]:
    """Store the remarks as history, and count those that were new. None replaces a later one."""
    given_ns = last_given(store, project, {score.key[1] for score in remarks.scores})
    exported = [score.trace_id or "" for score in remarks.scores if score.source == _EXPORTED_RULE]
    held = [score for scores in scores_of_traces(store, project, exported).values() for score in scores]
    of_rules = {(score.rule, score.subject, score.span_id or "") for score in held if not score.is_outside}
    scores = [
        score
        for score in remarks.scores
        if (score.given_ns or 0) > given_ns.get(score.key, -1)
        and not (score.source == _EXPORTED_RULE and score.key in of_rules)
    ]
    put_scores(store, project, scores, meanings, history=True)

    known = feedback_of(store, project, [vote.trace_id for vote in remarks.feedback])
    voted_ns = {(vote.trace_id, vote.user_id): vote.given_ns for votes in known.values() for vote in votes}
    votes = [each for each in remarks.feedback if each.given_ns > voted_ns.get((each.trace_id, each.user_id), -1)]
    add_feedback(store, [_stored_vote(project, vote) for vote in votes])

    labelled = labels_of(store, project, [label.trace_id for label in remarks.labels])
    taken = {_key(label) for labels in labelled.values() for label in labels}
    labels = [label for label in remarks.labels if _key(label) not in taken]
    put_labels(store, project, labels)
    return {"scores": len(scores), "feedback": len(votes), "labels": len(labels)}


def _key(label: LabelKey) -> tuple[Any, ...]:
    return tuple(getattr(label, name) for name in LabelKey.model_fields)


def _stored_vote(project: str, vote: Vote) -> StoredFeedback:
    feedback_id = hashlib.sha256(vote.model_dump_json().encode()).hexdigest()[:16]
    return StoredFeedback(project=project, feedback_id=feedback_id, **vote.model_dump())


def _remarks(store: Store, project: str, trace_ids: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    scores, votes = scores_of_traces(store, project, trace_ids), feedback_of(store, project, trace_ids)
    labels = labels_of(store, project, trace_ids)
    return {
        "scores": [_score(score) for of_trace in scores.values() for score in of_trace],
        "feedback": [
            {key: getattr(vote, key) for key in Vote.model_fields} for each in votes.values() for vote in each
        ],
        "labels": [label.model_dump(include=set(Label.model_fields)) for each in labels.values() for label in each],
    }


def _score(score: StoredScore) -> dict[str, Any]:
    return {
        "trace_id": score.trace_id,
        "span_id": score.span_id,
        "session_id": score.subject if score.level == "session" else None,
        "name": score.rule,
        "value": score.value,
        "outcome": score.outcome,
        "comment": score.reason and score.reason[:MAX_COMMENT],
        "source": score.source if score.is_outside else _EXPORTED_RULE,
        "given_ns": score.scored_ns,
    }


def _span(raw: RawSpan) -> dict[str, Any]:
    span = {
        "traceId": raw.trace_id,
        "spanId": raw.span_id,
        "parentSpanId": raw.parent_id,
        "name": raw.name,
        "kind": raw.otel_kind,
        "startTimeUnixNano": str(raw.start_ns),
        "endTimeUnixNano": str(raw.end_ns),
        "attributes": _attributes(raw.attributes),
        "droppedAttributesCount": raw.dropped,
        "events": [
            {"name": each["name"], "timeUnixNano": str(each["time_ns"]), "attributes": _attributes(each["attributes"])}
            for each in raw.events
        ],
        "links": [
            {"traceId": each["trace_id"], "spanId": each["span_id"], "attributes": _attributes(each["attributes"])}
            for each in raw.links
        ],
        "status": {key: value for key, value in (("code", raw.status_code), ("message", raw.status_message)) if value},
    }
    return {key: value for key, value in span.items() if value}


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in values.items()]


def _value(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    return {"kvlistValue": {"values": _attributes(value)}} if isinstance(value, dict) else {}
