"""Which traces to examine for issues, from what was received in a stretch of time."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import draw_of, hash_of
from spanloop_collector.store.rules.versions import DAY_NS, Shard
from spanloop_collector.store.traces.findings import Candidate
from spanloop_collector.store.traces.summaries import CURRENT_TRACES

_JOB = "issues"
_BEFORE_ITS_TRACE_NS = 7 * DAY_NS  # how long a vote or a score is known to have waited


class Arrival(NamedTuple):
    """The last time in a stretch at which something came for a trace: a span, a score or a vote."""

    at_ns: int
    trace_id: str
    project: str
    is_failure: bool  # it may give the trace a finding, as against only taking one away


def last_arrival_ns(store: Store, known_ns: int) -> int:
    """Return when the store last got a span, a score or a vote, given a time since which to look."""
    times = {"traces": "last_ns", "scores": "scored_ns", "outside_scores": "received_ns", "feedback": "received_ns"}
    each = (f"SELECT max({at}) AS ns FROM {table} WHERE {at} >= {{known:UInt64}}" for table, at in times.items())
    return max(known_ns, *(row["ns"] for row in store.query(" UNION ALL ".join(each), known=known_ns)))


def first_arrival_ns(store: Store, after_ns: int) -> int | None:
    sql = "SELECT minOrNull(last_ns) AS ns FROM traces WHERE last_ns >= {after:UInt64}"
    found: int | None = store.query(sql, after=after_ns)[0]["ns"]
    return found


def spans_since(store: Store, since_ns: int) -> int:
    return int(store.query("SELECT sum(span_count) AS n FROM traces WHERE last_ns >= {ns:UInt64}", ns=since_ns)[0]["n"])


def arrivals(
    store: Store, shard: Shard, after: tuple[int, str], high_ns: int, rate: float, limit: int
) -> list[Arrival]:
    """Return the production traces that got a score or a vote, or that settled with an error or in the sample."""

    def within(column: str) -> str:
        return f"{column} >= {{low_ns:UInt64}} AND {column} <= {{high_ns:UInt64}}"

    waited = "received_ns >= {waited_ns:UInt64}"
    remarked = f"""
        SELECT toString(trace_id) FROM feedback WHERE {waited} AND NOT passed
        UNION ALL SELECT subject FROM outside_scores WHERE {waited} AND outcome = 'fail'"""
    of_sessions = f"SELECT subject FROM outside_scores WHERE {within('received_ns')} AND level = 'session'"
    rows = store.query(
        f"""
        SELECT max(ns) AS at_ns, id AS trace_id, project, max(bad) AS is_failure FROM (
            SELECT project, toString(trace_id) AS id, last_ns AS ns, 1 AS bad FROM traces
            WHERE {within("last_ns")} AND origin = '' AND NOT moved AND (
                ({{rate:Float64}} > 0 AND has_errors) OR {draw_of("id")} < {{rate:Float64}}
                OR id IN ({remarked}) OR session_id IN ({remarked}))
            UNION ALL SELECT project, toString(trace_id), scored_ns, outcome = 'fail' FROM scores
            WHERE {within("scored_ns")}
            UNION ALL SELECT project, toString(trace_id), received_ns, NOT passed FROM feedback
            WHERE {within("received_ns")}
            UNION ALL SELECT project, trace_id, received_ns, outcome = 'fail' FROM outside_scores
            WHERE {within("received_ns")} AND trace_id != ''
            UNION ALL SELECT o.project, t.id, received_ns, outcome = 'fail' FROM (
                SELECT project, subject, received_ns, outcome FROM outside_scores
                WHERE {within("received_ns")} AND level = 'session') o
            JOIN (
                SELECT project, session_id, toString(argMax(trace_id, (start_ns, trace_id))) AS id FROM traces
                WHERE session_id IN ({of_sessions}) AND origin = '' GROUP BY project, session_id) t
                ON o.project = t.project AND o.subject = t.session_id)
        WHERE {hash_of("id")} % {{shards:UInt32}} = {{shard:UInt32}}
        GROUP BY project, id HAVING (at_ns, id) > ({{low_ns:UInt64}}, {{low_id:String}})
        ORDER BY at_ns, id LIMIT {{limit:UInt32}}""",
        low_ns=after[0],
        low_id=after[1],
        high_ns=high_ns,
        waited_ns=max(after[0] - _BEFORE_ITS_TRACE_NS, 0),
        rate=rate,
        shard=shard.number,
        shards=shard.of,
        limit=limit,
    )
    return [Arrival(**row) for row in rows]


def candidates(store: Store, project: str, trace_ids: Collection[str]) -> list[Candidate]:
    """Return those of the traces that are stored and are production's."""
    columns = ", ".join(name for name in Candidate.__slots__ if name != "name")
    sql = f"""
        SELECT {columns}, if(agent_name != '', agent_name, traces.name) AS name
        FROM {CURRENT_TRACES} AND origin = '' AND trace_id IN {{ids:Array(String)}}"""
    return [Candidate(**row) for ids in batches(trace_ids) for row in store.query(sql, project=project, ids=ids)]


def put_progress(store: Store, shard: Shard, reached_ns: int, done_ns: int, at_ns: int) -> None:
    """Record how far a shard has examined settled traces, and up to when it will not look again."""
    row = {"job": f"{_JOB} {shard.number} {shard.of}", "at_ns": at_ns, "position": f"{reached_ns} {done_ns}"}
    store.insert("summary_progress", [row])


def progress(store: Store, shard: Shard | None = None) -> tuple[int, int]:
    """Return the two times of `put_progress`: a shard's own, or else the earliest among the shards that ran last."""
    sql = f"SELECT job, position FROM summary_progress WHERE job LIKE '{_JOB} %' ORDER BY at_ns DESC LIMIT 1 BY job"
    found = {
        Shard(*map(int, row["job"].split()[1:])): tuple(map(int, row["position"].split())) for row in store.query(sql)
    }
    count = next(iter(found), Shard()).of
    shards = [shard] if shard and shard in found and shard.of == count else [Shard(n, count) for n in range(count)]
    times = [found.get(each, (0, 0)) for each in shards]
    return min(reached for reached, _ in times), min(done for _, done in times)
