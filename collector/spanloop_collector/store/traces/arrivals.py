"""The rows that describe each trace as it is now, even if some of its spans were sent again with corrections.

The `arrivals` table has one row for each trace in each insert, which mixes the facts of all that insert's spans. When
a span is sent again, the old copy's tags or session cannot be taken back out of its row. So the rows of a trace that
has a repeated span are made afresh from the latest copy of each span. All other traces are read without touching
the `spans` table.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.engine.schema.spans import CALL, CLAIM, FILL_ARRIVALS, MOMENT, TOP

# Orders the copies of a span, so that the last one counts. One insert keeps its rows' order within a part.
RECEIPT_ORDER = "(received_ns, _part_offset)"

_PLAIN = "trace_id, received_ns, start_ns, end_ns, has_root, span_ids, parent_ids, failed_ids, tags, variants, origin"
_TYPES = {
    "tops": f"Array({TOP})",
    "calls": f"Array({CALL})",
    "agents": f"Array({MOMENT})",
    "first_step": f"Array({MOMENT})",
    "session": CLAIM,
    "user": CLAIM,
}


def current_spans(condition: str, columns: str = "*") -> str:
    """Return a query for the latest copy of each of `{project}`'s spans that meet the condition."""
    return f"""
        SELECT {columns} FROM spans WHERE project = {{project:String}} AND {condition}
        ORDER BY {RECEIPT_ORDER} DESC LIMIT 1 BY trace_id, span_id"""


def current_arrivals(
    store: Store, parameters: Mapping[str, Any], condition: str, span_match: str | None = None, span_scope: str = "1"
) -> str:
    """Return a query for the arrivals of `{project}`'s traces. The condition must take all of a trace's rows or none.

    With `span_match`, a trace must also have a span that meets it, and `span_scope` narrows the search for one.
    The added column `first_received_ns` is not moved by a resend.
    """
    stored = f"FROM arrivals WHERE project = {{project:String}} AND {condition}"
    as_stored = f"SELECT listed_ns, received_ns AS first_received_ns, {_PLAIN}, {', '.join(_TYPES)} {stored}"
    rebuilt = "trace_id IN resent_ids"
    if span_match:
        as_stored += f""" AND trace_id IN (
            SELECT trace_id FROM spans PREWHERE project = {{project:String}} AND {span_scope} WHERE {span_match})"""
        searched = current_spans(rebuilt, f"trace_id, {span_match} AS found")
        rebuilt += f" AND trace_id IN (SELECT trace_id FROM ({searched}) WHERE found)"
    repeats = f"{stored} GROUP BY trace_id HAVING sum(length(span_ids)) > arrayUniq(groupArrayArray(span_ids))"
    # Resends are rare, and planning the query below takes far longer than asking whether there is one.
    if not store.query(f"SELECT 1 {repeats} LIMIT 1", **parameters):
        return as_stored
    # A query by time finds a trace through its stored rows, so a rebuilt row is listed at the nearest of their times.
    return f"""
        WITH (
            SELECT groupArray((trace_id, first_ns, times)) FROM (
                SELECT trace_id, min(received_ns) AS first_ns, groupArray(listed_ns) AS times {repeats})
        ) AS resent, resent.1 AS resent_ids
        {as_stored} AND trace_id NOT IN resent_ids
        UNION ALL
        SELECT arraySort(ns -> greatest(ns, listed_ns) - least(ns, listed_ns), times)[1], first_ns,
            {_PLAIN}, {", ".join(f"CAST({column}, '{kind}')" for column, kind in _TYPES.items())}
        FROM ({FILL_ARRIVALS.select.format(source=f"({current_spans(rebuilt)})")}) rebuilt
        JOIN (SELECT (arrayJoin(resent) AS one).1 AS trace_id, one.2 AS first_ns, one.3 AS times) r USING trace_id"""
