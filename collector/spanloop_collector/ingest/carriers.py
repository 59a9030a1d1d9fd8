"""Feedback and scores that arrive as OTLP: in spans of their own from our SDK, and as GenAI evaluation events."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from spanloop import _names
from spanloop_collector.ingest.otlp import Decoded
from spanloop_collector.services.outside_scores import MAX_COMMENT, GivenScore
from spanloop_collector.store.traces.feedback import StoredFeedback
from spanloop_evals._data import first, first_problem, text_of
from spanloop_evals._traces import RawSpan

_TRACE_ID = re.compile(r"[0-9a-f]{32}")
_EVALUATION = "gen_ai.evaluation.result"


def is_work(span: RawSpan) -> bool:
    """Tell whether a span belongs in a trace.

    Feedback and scores do not. Nor does the copy without content that the SDK gives a host's exporters, which may point
    here too: it has the id of the whole span, and would replace it.
    """
    attributes = span.attributes
    is_carrier = _names.FEEDBACK_TRACE_ID in attributes or _names.SCORE_NAME in attributes
    return not is_carrier and attributes.get("spanloop.mirror") is not True


def feedback_in(project: str, decoded: Decoded) -> Iterator[StoredFeedback]:
    for span in decoded.spans:
        if _names.FEEDBACK_TRACE_ID not in span.attributes:
            continue
        trace_id, passed = _text(span, _names.FEEDBACK_TRACE_ID).lower(), span.attributes.get(_names.FEEDBACK_PASSED)
        if not _TRACE_ID.fullmatch(trace_id) or not isinstance(passed, bool):
            decoded.reject("feedback needs a trace id of 32 hex digits, and a boolean")
            continue
        yield StoredFeedback(
            project=project,
            trace_id=trace_id,
            feedback_id=span.span_id,
            given_ns=span.start_ns,
            passed=passed,
            comment=_text(span, _names.FEEDBACK_COMMENT),
            user_id=_text(span, "user.id"),
        )


def scores_in(decoded: Decoded) -> Iterator[GivenScore]:
    for span in decoded.spans:
        for event in span.events:
            yield from evaluation_in(span.trace_id, span.span_id, event["name"], event["time_ns"], event["attributes"])
        if _names.SCORE_NAME not in span.attributes:
            continue
        given = {
            key: span.attributes.get(f"spanloop.score.{key}")
            for key in ("name", "value", "trace_id", "span_id", "session_id")
        }
        comment = _text(span, _names.SCORE_COMMENT)[:MAX_COMMENT]
        try:
            yield GivenScore.model_validate(given | {"comment": comment, "source": "sdk", "given_ns": span.start_ns})
        except ValidationError as error:
            decoded.reject(f"a score: {first_problem(error)}")


def evaluation_in(
    trace_id: str, span_id: str, event: str, time_ns: int, attributes: Mapping[str, Any]
) -> list[GivenScore]:
    """Return the score that an event of a span gives, if any. An event that is not a usable score stays an event."""
    if event != _EVALUATION:
        return []
    label = attributes.get("gen_ai.evaluation.score.label")
    given = {
        "trace_id": trace_id,
        "span_id": span_id,
        "name": attributes.get("gen_ai.evaluation.name"),
        "value": first(attributes, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label"),
        "outcome": label if label in ("pass", "fail") else None,
        "comment": text_of(attributes.get("gen_ai.evaluation.explanation"))[:MAX_COMMENT],
    }
    try:
        return [GivenScore.model_validate(given | {"source": "otlp", "given_ns": time_ns or None})]
    except ValidationError:
        return []


def _text(span: RawSpan, key: str) -> str:
    return str(span.attributes.get(key) or "")
