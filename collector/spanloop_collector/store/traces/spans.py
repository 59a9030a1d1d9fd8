"""Reading spans and whole traces back by id, a bounded number of bytes at a time."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby
from typing import Any, NamedTuple

from spanloop_collector.store import TooLarge
from spanloop_collector.store.engine.batches import batches, in_portions
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.engine.pieces import OF_TRACES
from spanloop_collector.store.traces.encoding import RAW_COLUMNS, piece_keys, stored_span
from spanloop_collector.store.traces.events import events_of_spans
from spanloop_evals._traces import SPAN_BYTES, RawSpan, Trace, TraceReader

# Orders the copies of a span, so that the last one counts. One insert keeps its rows' order within a part.
RECEIPT_ORDER = "(received_ns, _part_offset)"

QUERY_BYTES = 32 * 2**20  # of spans in one answer
MAX_OPEN_BYTES = 320 * 2**20  # of one trace in memory, where what repeats is held once

_IDS_PER_QUERY = 500
_OF_TRACES = "project = {project:String} AND trace_id IN {ids:Array(String)}"
_opening_large = threading.Lock()

Only = Mapping[str, Collection[str]]  # span ids, by trace id


class StoredSpan(NamedTuple):
    raw: RawSpan
    cost_usd: float | None  # at the prices of when it was received


class HeldTrace(NamedTuple):
    trace: Trace
    bytes: int


def current_spans(condition: str, columns: str) -> str:
    """Return a query for the latest copy of each of `{project}`'s spans that meet the condition."""
    return f"""
        SELECT {columns} FROM spans WHERE project = {{project:String}} AND {condition}
        ORDER BY {RECEIPT_ORDER} DESC LIMIT 1 BY trace_id, span_id"""


def stored_span_ids(store: Store, project: str, trace_ids: Collection[str]) -> set[tuple[str, str]]:
    """Return the trace id and the span id of each stored span of these traces."""
    sql = f"SELECT trace_id, groupArray(span_id) AS span_ids FROM spans PREWHERE {_OF_TRACES} GROUP BY trace_id"
    rows = (row for ids in batches(trace_ids) for row in store.query(sql, project=project, ids=ids))
    return {(row["trace_id"], span_id) for row in rows for span_id in row["span_ids"]}


def check_readable(store: Store) -> None:
    store.query("SELECT project FROM traces LIMIT 1")


def get_trace(store: Store, project: str, trace_id: str) -> Trace | None:
    return get_traces(store, project, [trace_id]).get(trace_id)


@contextmanager
def opened_trace(store: Store, project: str, trace_id: str) -> Iterator[Trace | None]:
    """Yield a trace to answer a request with. Requests for large ones take turns, to bound the memory."""
    sizes = trace_sizes(store, project, [trace_id])
    with _opening_large if sum(sizes.values()) > QUERY_BYTES / 4 else nullcontext():
        yield next((held.trace for held in iter_traces(store, project, sizes)), None)


def get_traces(store: Store, project: str, trace_ids: Sequence[str], only: Only | None = None) -> dict[str, Trace]:
    """Return traces by id, leaving out the unknown. Raise TooLarge if they do not fit in memory together.

    `only` narrows each to the spans that it names.
    """
    found, left = {}, MAX_OPEN_BYTES
    for trace, size in iter_traces(store, project, trace_sizes(store, project, trace_ids, only), only):
        found[trace.trace_id], left = trace, left - size
        if left < 0:
            raise TooLarge(f"these traces take more than {MAX_OPEN_BYTES // 2**20} MiB together")
    return found


def trace_sizes(store: Store, project: str, trace_ids: Collection[str], only: Only | None = None) -> dict[str, int]:
    """Return how many bytes reading each of the stored traces goes through."""
    sql = f"SELECT trace_id, sum(bytes + {SPAN_BYTES}) AS size FROM spans PREWHERE {_of(only)} GROUP BY trace_id"
    return {
        row["trace_id"]: row["size"]
        for ids in batches(trace_ids, _most_ids(only))
        for row in store.query(sql, project=project, ids=ids, span_ids=_span_ids(only, ids))
    }


def iter_traces(
    store: Store, project: str, sizes: Mapping[str, int], only: Only | None = None, most_bytes: int = MAX_OPEN_BYTES
) -> Iterator[HeldTrace]:
    """Yield the traces whose sizes are given, in order of id. Raise TooLarge at one that takes over `most_bytes`."""
    for trace_id, spans in groupby(iter_spans(store, project, sizes, only), lambda span: span.raw.trace_id):
        reader = TraceReader()
        for raw, cost_usd in spans:
            reader.add_priced(raw, cost_usd)
            if reader.held_bytes > most_bytes:
                raise TooLarge(f"the trace {trace_id} takes more than {most_bytes // 2**20} MiB in memory")
        yield HeldTrace(reader.trace(), reader.held_bytes)


def iter_spans(store: Store, project: str, sizes: Mapping[str, int], only: Only | None = None) -> Iterator[StoredSpan]:
    """Yield the latest copy of each span of these traces, as it was sent, in order of trace id."""
    shared: dict[Any, dict[str, Any]] = {}
    for ids in in_portions(sorted(sizes), sizes.__getitem__, QUERY_BYTES, _most_ids(only)):
        parameters = {"project": project, "ids": ids, "span_ids": _span_ids(only, ids)}
        logged = events_of_spans(store, project, ids)
        is_large = sizes[ids[0]] > QUERY_BYTES
        for first, last in _span_ranges(store, only, parameters) if is_large else [("0" * 16, "f" * 16)]:
            rows = _latest_rows(store, only, parameters, first, last)
            needed = {key for row in rows for keys in piece_keys(row).values() for key in keys}
            texts = OF_TRACES.read(store, project, needed)
            while rows:
                raw = stored_span(row := rows.pop(), texts, shared)
                raw.events += logged.get((raw.trace_id, raw.span_id), ())
                yield StoredSpan(raw, row["cost_usd"])
        shared.clear()


def _latest_rows(store: Store, only: Only | None, parameters: dict[str, Any], first: str, last: str) -> list[Row]:
    """Return the rows of the spans in a range of ids, in reverse order of trace id."""
    rows = store.query(
        f"SELECT {RAW_COLUMNS}, {RECEIPT_ORDER} AS receipt FROM spans"
        f" PREWHERE {_of(only)} AND span_id BETWEEN {{first:String}} AND {{last:String}}",
        **parameters,
        first=first,
        last=last,
    )
    rows.sort(key=lambda row: (row["trace_id"], row["receipt"]))
    wanted = (row for row in rows if only is None or row["span_id"] in only[row["trace_id"]])
    return list({(row["trace_id"], row["span_id"]): row for row in wanted}.values())[::-1]


def _span_ranges(store: Store, only: Only | None, parameters: dict[str, Any]) -> list[tuple[str, str]]:
    """Return ranges of span ids that divide one large trace into answers of a bounded size."""
    rows = store.query(
        f"""
        SELECT min(span_id) AS first, max(span_id) AS last FROM (
            SELECT span_id, sum(sum(bytes + {SPAN_BYTES})) OVER (ORDER BY span_id) AS reached
            FROM spans PREWHERE {_of(only)} GROUP BY span_id)
        GROUP BY intDiv(reached, {QUERY_BYTES}) ORDER BY first""",
        **parameters,
    )
    return [(row["first"], row["last"]) for row in rows]


def _of(only: Only | None) -> str:
    return _OF_TRACES if only is None else f"{_OF_TRACES} AND span_id IN {{span_ids:Array(String)}}"


def _span_ids(only: Only | None, trace_ids: Sequence[str]) -> list[str]:
    return [span_id for trace_id in trace_ids for span_id in only[trace_id]] if only else []


def _most_ids(only: Only | None) -> int:
    """Return how many traces one query may name, so that the ids of their spans fit in one bound value."""
    return max(min(_IDS_PER_QUERY, 5000 // max(map(len, only.values()), default=1)), 1) if only else _IDS_PER_QUERY
