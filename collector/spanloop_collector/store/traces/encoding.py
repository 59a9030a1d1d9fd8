"""A span as a row of `spans`, and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import orjson

from spanloop_collector.store.engine.connection import Row
from spanloop_collector.store.engine.pieces import Pieces, add_pieces
from spanloop_collector.store.engine.schema.spans import SPANS
from spanloop_evals._data import LONG_BYTES, MAX_LABEL
from spanloop_evals._traces import RawSpan, SpanFacts, metadata_labels

COLUMNS = [*(line.split()[0] for line in SPANS.columns.strip().splitlines()), "pieces", "more_facts", "bytes"]
WHOLE_PROJECT = "0" * 32  # owns the pieces of resources and scopes, which the spans of many traces share

RAW_COLUMNS = (
    "trace_id, span_id, parent_id, name, start_ns, end_ns, status_code, status_message, attribute_keys,"
    " attribute_values, events, links, resource, scope, otel_kind, dropped, cost_usd, pieces"
)
FACT_COLUMNS = (
    f"span_id, parent_id, start_ns, end_ns, leftUTF8(title, {MAX_LABEL}) AS title, service, version, kind, tool_name,"
    " agent_name, failed, model, response_id, authority, stub, input_tokens, output_tokens, cached_input_tokens,"
    " cost_usd, session_id, user_id, tags, variants, origin, more_facts"
)

_OWN = ("attribute_keys", "attribute_values", "events")
_SHARED = ("resource", "scope")
_SHARED_BYTES = 2048  # a shorter resource is copied into each row, where it compresses to nothing
_MORE_FACTS = (
    "environment",
    "metadata",
    "has_own_metadata",
    "is_mcp",
    "is_history",
    "may_report_error",
    "trace_spans",
    "trial",
)
_more_values = attrgetter(*_MORE_FACTS)
_LOST = {"spanloop.lost": "The content of this span is no longer in the store."}
_EMPTY = orjson.Fragment(b'""')


@dataclass(slots=True)
class Arrival:
    """The spans of one trace that came in one request."""

    spans: list[SpanFacts] = field(default_factory=list)
    bytes: int = 0
    received_ns: int = 0


@dataclass(slots=True)
class Encoded:
    """A request's spans, ready to be written."""

    project: str
    rows: bytes  # JSON arrays in the order of COLUMNS. A newline stands for each one's `[` and receipt time.
    pieces: dict[str, Pieces]  # by trace id
    arrivals: dict[str, Arrival]  # by trace id
    spans: int

    @property
    def size(self) -> int:
        return len(self.rows) + sum(len(piece) for pieces in self.pieces.values() for piece in pieces.values())


def encode(project: str, spans: Iterable[tuple[RawSpan, SpanFacts]]) -> Encoded:
    rows, dumps, fragment = [b""], orjson.dumps, orjson.Fragment
    pieces: dict[str, Pieces] = defaultdict(dict)
    arrivals: dict[str, Arrival] = defaultdict(Arrival)
    last: RawSpan | None = None
    for span, facts in spans:
        if last is None or span.resource is not last.resource:
            resource, resource_hashes = _shared(span.resource, "resource", pieces)
        if last is None or span.scope is not last.scope:
            scope, scope_hashes = _shared(span.scope, "scope", pieces)
        last, hashes = span, resource_hashes | scope_hashes if resource_hashes or scope_hashes else None
        keys, values = dumps(list(span.attributes)), dumps(list(span.attributes.values()))
        events = dumps(span.events) if span.events else b"[]"
        size = len(keys) + len(values) + len(events)
        if size >= LONG_BYTES:
            hashes = hashes or {}
            keys, values, events = (
                _own(text, column, pieces[span.trace_id], hashes)
                for column, text in zip(_OWN, (keys, values, events), strict=True)
            )
        row = (
            project, span.trace_id, span.span_id, span.parent_id, span.name, span.start_ns, span.end_ns,
            span.status_code, span.status_message, span.otel_kind, span.dropped,
            fragment(keys), fragment(values), fragment(events), span.links, resource, scope,
            facts.service, facts.version, facts.kind, facts.name, facts.tool_name, facts.agent_name, facts.failed,
            facts.model, facts.response_id, facts.authority, facts.stub,
            facts.input_tokens, facts.output_tokens, facts.cached_input_tokens, facts.cost_usd,
            facts.session_id, facts.user_id, facts.tags, facts.variants, facts.origin,
            hashes or None, _more_facts(facts), size := size + len(span.name) + len(span.status_message),
        )  # fmt: skip
        rows.append(dumps(row)[1:])
        arrival = arrivals[span.trace_id]
        arrival.spans.append(facts)
        arrival.bytes += size
    return Encoded(
        project, b"\n".join(rows), {id: each for id, each in pieces.items() if each}, arrivals, len(rows) - 1
    )


def _shared(value: Any, column: str, pieces: dict[str, Pieces]) -> tuple[orjson.Fragment, dict[str, list[str]]]:
    text = orjson.dumps(value)
    if len(text) < _SHARED_BYTES:
        return orjson.Fragment(text), {}
    return _EMPTY, {column: add_pieces(text, pieces[WHOLE_PROJECT])}


def _own(text: bytes, column: str, pieces: Pieces, hashes: dict[str, list[str]]) -> bytes:
    if len(text) < LONG_BYTES:
        return text
    hashes[column] = add_pieces(text, pieces)
    return b'""'


def _more_facts(facts: SpanFacts) -> dict[str, Any]:
    """Return the facts that have no column. This also cuts the facts to what a trace's row holds of them."""
    if len(facts.name) > MAX_LABEL:
        facts.name = facts.name[:MAX_LABEL]
    if facts.metadata:
        facts.metadata = metadata_labels(facts.metadata)
    elif not any(_more_values(facts)):
        return {"producer": facts.producer}
    return {"producer": facts.producer, **{name: value for name in _MORE_FACTS if (value := getattr(facts, name))}}


def stored_facts(row: Row, read_again: SpanFacts | None = None) -> SpanFacts:
    """Return the facts in a row of FACT_COLUMNS. A row of format 1 takes those that it lacks from `read_again`."""
    more = _more_facts(read_again) if read_again else orjson.loads(row["more_facts"] or "{}")
    return SpanFacts(
        span_id=row["span_id"],
        parent_id=row["parent_id"] or None,
        start_ns=row["start_ns"],
        end_ns=row["end_ns"],
        name=row["title"],
        service=row["service"][:MAX_LABEL] or None,
        version=row["version"][:MAX_LABEL] or None,
        kind=row["kind"],
        tool_name=row["tool_name"] or None,
        agent_name=row["agent_name"] or None,
        failed=row["failed"],
        model=row["model"] or None,
        response_id=row["response_id"] or None,
        authority=row["authority"],
        stub=row["stub"],
        input_tokens=row["input_tokens"],
        output_tokens=row["output_tokens"],
        cached_input_tokens=row["cached_input_tokens"],
        cost_usd=row["cost_usd"],
        session_id=row["session_id"] or None,
        user_id=row["user_id"] or None,
        tags=tuple(row["tags"]),
        variants=tuple(map(tuple, row["variants"])),
        origin=row["origin"] or None,
        **more,
    )


def piece_keys(row: Row) -> dict[str, list[tuple[str, str]]]:
    """Return the owner and hash of each piece that a row of RAW_COLUMNS needs, by column."""
    if not row["pieces"]:
        return {}
    return {
        column: [(WHOLE_PROJECT if column in _SHARED else row["trace_id"], hash) for hash in hashes]
        for column, hashes in orjson.loads(row["pieces"]).items()
    }


def stored_span(row: Row, texts: Mapping[tuple[str, str], str], shared: dict[Any, dict[str, Any]]) -> RawSpan:
    """Return the span in a row of RAW_COLUMNS. `shared` remembers resources and scopes, so that spans share them."""
    loads, keys = orjson.loads, piece_keys(row)

    def value(column: str) -> Any:
        if column not in keys:
            return loads(row[column])
        pieces = [texts.get(key) for key in keys[column]]
        return None if None in pieces else loads("".join(pieces))  # type: ignore[arg-type]

    def shared_value(column: str) -> dict[str, Any]:
        if (key := row[column] or tuple(keys[column])) not in shared:
            shared[key] = value(column) or {}
        return shared[key]

    names, values = value("attribute_keys"), value("attribute_values")
    return RawSpan(
        trace_id=row["trace_id"],
        span_id=row["span_id"],
        parent_id=row["parent_id"] or None,
        name=row["name"],
        start_ns=row["start_ns"],
        end_ns=row["end_ns"],
        status_code=row["status_code"],
        status_message=row["status_message"],
        attributes=dict(_LOST) if names is None or values is None else dict(zip(names, values, strict=True)),
        events=value("events") or [],
        links=loads(row["links"]),
        resource=shared_value("resource"),
        scope=shared_value("scope"),
        otel_kind=row["otel_kind"],
        dropped=row["dropped"],
    )
