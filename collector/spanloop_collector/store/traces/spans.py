"""Writing spans, and reading whole traces back by id."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.engine.schema.spans import SPANS
from spanloop_collector.store.traces.arrivals import RECEIPT_ORDER
from spanloop_collector.store.traces.events import events_of_spans
from spanloop_evals._traces import RawSpan, SpanFacts, Trace, read_trace

COLUMNS = [line.split()[0] for line in SPANS.columns.strip().splitlines()]

IDS_PER_QUERY = 150  # bounds what one answer holds in memory

_RAW = (
    "trace_id, span_id, parent_id, name, start_ns, end_ns, status_code, status_message, attribute_keys,"
    " attribute_values, events, links, resource, scope, otel_kind, dropped, cost_usd"
)


def encode(project: str, spans: Iterable[tuple[RawSpan, SpanFacts]]) -> bytes:
    """Return JSON arrays for `write`, in the order of COLUMNS. A newline stands for each one's `[` and receipt time."""
    rows, dumps = [b""], orjson.dumps
    for span, facts in spans:
        attributes, resource = span.attributes, span.resource
        row = (
            project, span.trace_id, span.span_id, span.parent_id, span.name, span.start_ns, span.end_ns,
            span.status_code, span.status_message, span.otel_kind, span.dropped,
            list(attributes), list(attributes.values()), span.events, span.links, resource, span.scope,
            _text(resource.get("service.name")), _text(resource.get("service.version")),
            facts.kind, facts.name, facts.tool_name, facts.agent_name, facts.failed,
            facts.model, facts.response_id, facts.authority, facts.stub,
            facts.input_tokens, facts.output_tokens, facts.cached_input_tokens, facts.cost_usd,
            facts.session_id, facts.user_id, facts.tags, facts.variants, facts.origin,
        )  # fmt: skip
        rows.append(dumps(row)[1:])
    return b"\n".join(rows)


def _text(value: Any) -> str | None:
    return value if value is None else str(value)


def write(store: Store, encoded: Iterable[bytes], received_ns: int | None = None) -> None:
    """Make one synced insert. Receipt is stamped here, so a row is visible moments after the time that it bears."""
    stamp = b"\n[%d," % (received_ns or time.time_ns())
    if body := b"".join(rows.replace(b"\n", stamp) for rows in encoded):
        store.insert_encoded("spans", body, COLUMNS)


def check_readable(store: Store) -> None:
    store.query("SELECT project FROM arrivals LIMIT 1")


def get_trace(store: Store, project: str, trace_id: str) -> Trace | None:
    return get_traces(store, project, [trace_id]).get(trace_id)


def get_traces(
    store: Store, project: str, trace_ids: Sequence[str], only: dict[str, list[str]] | None = None
) -> dict[str, Trace]:
    """Return traces by id, leaving out the unknown. `only` narrows each to the spans that it names."""
    latest: dict[str, dict[str, Row]] = defaultdict(dict)
    logged: dict[tuple[str, str], list[dict[str, Any]]] = {}
    step = IDS_PER_QUERY if only is None else IDS_PER_QUERY // 3
    for batch in batches(trace_ids, step):
        rows = store.query(
            f"SELECT {_RAW}, {RECEIPT_ORDER} AS receipt FROM spans"
            f" PREWHERE project = {{project:String}} AND trace_id IN {{ids:Array(String)}}"
            + ("" if only is None else " AND span_id IN {span_ids:Array(String)}"),
            project=project,
            ids=batch,
            span_ids=[span_id for trace_id in batch for span_id in only[trace_id]] if only else [],
        )
        for row in sorted(rows, key=lambda row: row["receipt"]):
            latest[row["trace_id"]][row["span_id"]] = row
        logged |= events_of_spans(store, project, batch)
    traces = {}
    for trace_id, spans in latest.items():
        raws = (_raw(row, logged.get((trace_id, span_id), [])) for span_id, row in spans.items())
        traces[trace_id] = read_trace(raws, {span_id: row["cost_usd"] for span_id, row in spans.items()})
    return traces


def _raw(row: Row, logged_events: list[dict[str, Any]]) -> RawSpan:
    loads = orjson.loads
    return RawSpan(
        trace_id=row["trace_id"],
        span_id=row["span_id"],
        parent_id=row["parent_id"] or None,
        name=row["name"],
        start_ns=row["start_ns"],
        end_ns=row["end_ns"],
        status_code=row["status_code"],
        status_message=row["status_message"],
        attributes=dict(zip(loads(row["attribute_keys"]), loads(row["attribute_values"]), strict=True)),
        events=loads(row["events"]) + logged_events,
        links=loads(row["links"]),
        resource=loads(row["resource"]),
        scope=loads(row["scope"]),
        otel_kind=row["otel_kind"],
        dropped=row["dropped"],
    )
