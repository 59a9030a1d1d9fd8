"""A trace's rows of `traces`, from the facts of its spans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import orjson

from spanloop_collector.store.traces.encoding import Arrival
from spanloop_evals._traces import Outline, SpanFacts, outline_of, same_calls, totals_of

SECOND_NS = 10**9

_USAGE = ("input_tokens", "output_tokens", "cached_input_tokens", "cost_usd")
_OF_MODELS = ("name", *_USAGE, "priced")
_OF_SPANS = (
    *("id", "parent_id", "kind", "name", "tool_name", "agent_name", "model", "service", "version"),
    *("start_ns", "duration_ms", "failed", "is_repeat", "is_counted", *_USAGE),
)
COLUMNS = [
    *("project", "listed_second", "trace_id", "row_version", "moved", "first_ns", "last_ns", "dated_ns", "history"),
    *("at_ns", "start_ns"),
    *("name", "agent_name", "service", "version", "environment", "session_id", "user_id", "tags", "variants"),
    *(
        "metadata",
        "origin",
        "rootless",
        "complete",
        "resent",
        "has_errors",
        "status",
        "duration_ms",
        "bytes",
        "span_count",
    ),
    *("error_spans", "llm_calls", *_USAGE, "priced", "preview_span_ids"),
    *(f"models.{name}" for name in _OF_MODELS),
    *(f"spans.{name}" for name in _OF_SPANS),
]

YEAR_2000_NS = 946_684_800 * SECOND_NS
_HOUR_NS = 3600 * SECOND_NS
_NO_USAGE = (None, None, None, None)

Totals = tuple[int | None, int | None, int | None, float | None]


def summary_rows(project: str, trace_id: str, arrivals: Sequence[Arrival], overlap_ns: int) -> bytes:
    """Return the trace's row, and a `moved` row wherever an earlier one may lie, as lines in the order of COLUMNS.

    The arrivals are in order of receipt. `overlap_ns` is how much later than its receipt one may have become visible.
    """
    copies = sum([len(arrival.spans) for arrival in arrivals])
    latest = {span.span_id: span for arrival in arrivals for span in arrival.spans}
    outline, resent = outline_of(latest.values()), copies > len(latest)
    listed = [_listed(arrival) for arrival in arrivals]
    if resent:  # the copy that set an arrival's time may have been replaced
        times = [(span, _listed_ns(span, each.received_ns)) for each in arrivals for span in each.spans]
        at_ns, earlier = min(ns for span, ns in times if latest[span.span_id] is span), [ns for _, ns in times]
    else:
        at_ns, earlier = min(listed), _once_earliest(arrivals, listed, overlap_ns)
    first_ns, last_ns = arrivals[0].received_ns, arrivals[-1].received_ns
    # Only the first arrival decides these two, so that all of a trace's rows agree on them.
    history = all(span.is_history for span in arrivals[0].spans)
    dated_ns = min(listed[0], first_ns) if history else first_ns
    second, version = at_ns // SECOND_NS, last_ns + copies
    top, usage = outline.top, outline.usage
    row = (
        project, second, trace_id, version, False, first_ns, last_ns, dated_ns, history,
        at_ns, outline.spans[0].start_ns,
        top.name, top.agent_name, top.service, top.version, outline.environment, outline.session_id, outline.user_id,
        outline.tags, outline.variants, outline.metadata, outline.origin, outline.rootless, outline.is_complete, resent,
        outline.error_spans > 0 or any(span.may_report_error for span in outline.spans),
        "error" if top.failed else "recovered" if outline.error_spans else "ok",
        outline.duration_ms, sum([arrival.bytes for arrival in arrivals]), len(latest), outline.error_spans,
        len(usage.calls), usage.input_tokens, usage.output_tokens, usage.cached_input_tokens, usage.cost_usd,
        _is_priced(usage.counted), outline.preview_span_ids(), *_model_columns(outline), *_span_columns(outline),
    )  # fmt: skip
    rows = [orjson.dumps(row)]
    for other in {ns // SECOND_NS for ns in earlier} - {second}:
        head = (project, other, trace_id, version, True, first_ns, last_ns, dated_ns, history)
        rows.append(orjson.dumps((*head, *[None] * (len(COLUMNS) - len(head)))))
    return b"\n".join(rows)


def _listed_ns(span: SpanFacts, received_ns: int) -> int:
    """Return the span's start, or its receipt where the start is before the year 2000 or over an hour ahead."""
    return span.start_ns if YEAR_2000_NS <= span.start_ns <= received_ns + _HOUR_NS else received_ns


def _listed(arrival: Arrival) -> int:
    first = min([span.start_ns for span in arrival.spans])
    if YEAR_2000_NS <= first <= arrival.received_ns:
        return first
    return min(_listed_ns(span, arrival.received_ns) for span in arrival.spans)


def _once_earliest(arrivals: Sequence[Arrival], listed: list[int], overlap_ns: int) -> list[int]:
    """Return the times at which the trace may have been listed while only some of its arrivals were visible."""
    found, visible, earliest = [], 0, 2**64
    for place, arrival in enumerate(arrivals):
        while visible < place and arrivals[visible].received_ns + overlap_ns <= arrival.received_ns:
            earliest, visible = min(earliest, listed[visible]), visible + 1
        if listed[place] < earliest:
            found.append(listed[place])
    return found


def _is_priced(counted: list[SpanFacts]) -> bool:
    return None not in [span.cost_usd for span in counted]


def _model_columns(outline: Outline) -> Sequence[Sequence[Any]]:
    by_model = defaultdict(list)
    for span in outline.usage.counted:
        by_model[span.model].append(span)
    rows = [(model, *totals_of(spans), _is_priced(spans)) for model, spans in by_model.items()]
    return list(zip(*rows, strict=True)) or [()] * len(_OF_MODELS)


def _span_columns(outline: Outline) -> Sequence[Sequence[Any]]:
    """Return the columns of `spans`. Of the spans that record one call, all but one are repeats."""
    calls, counted = ({span.span_id for span in spans} for spans in (outline.usage.calls, outline.usage.counted))
    repeats = {span.span_id for span in outline.spans if span.kind == "llm"} - calls
    failed_inside = set()
    for outermost, *inner in same_calls(outline.spans):
        for span in inner:
            repeats.add(span.span_id)
            failed_inside |= {outermost.span_id} if span.failed else set()
    totals = _totals_beneath(outline)
    rows = [
        (
            (id := span.span_id), span.parent_id, span.kind, span.name, span.tool_name, span.agent_name, span.model,
            span.service, span.version, span.start_ns, max(span.end_ns - span.start_ns, 0) / 1e6,
            span.failed or id in failed_inside, id in repeats, id in counted,
            *(_NO_USAGE if id in repeats and id not in counted else totals.get(id, _NO_USAGE)),
        )
        for span in outline.spans
    ]  # fmt: skip
    return list(zip(*rows, strict=True))


def _totals_beneath(outline: Outline) -> dict[str, Totals]:
    """Return the usage of each span that is counted, and of each span above one: the sum of all beneath it."""
    parents = outline.parents
    totals: dict[str, Totals] = {
        span.span_id: (span.input_tokens, span.output_tokens, span.cached_input_tokens, span.cost_usd)
        for span in outline.usage.counted
    }
    waiting: dict[str, int] = {}  # how many children of a span have yet to be added up
    for span_id in totals:
        while (parent := parents.get(span_id)) in parents and parent not in totals:
            span_id = parent
            waiting[span_id] = children = waiting.get(span_id, 0) + 1
            if children > 1:
                break
    parts = defaultdict(list)
    ready = list(totals)
    for span_id in ready:
        if (parent := parents.get(span_id)) in waiting:
            parts[parent].append(totals[span_id])
            if len(parts[parent]) == waiting[parent]:
                totals[parent] = tuple(map(_sum, zip(*parts[parent], strict=True)))
                ready.append(parent)
    return totals


def _sum(values: Sequence[Any]) -> Any:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
