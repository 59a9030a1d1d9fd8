"""Which traces or sessions a rule should look at, from what was received in a stretch of time."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal, NamedTuple

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import draw_of, hash_of
from spanloop_collector.store.rules.versions import OF_RULE, SECOND_NS, RuleVersion, Shard, WidestSelection
from spanloop_collector.store.traces.summaries import catch_up
from spanloop_collector.store.traces.times import END_OF_TIME_NS

# What a scan is narrowed to. The last two are a backfill's, which goes by first receipt and alone takes history.
Only = Literal["complete", "rootless", "past", "errors"]

_LISTED_NS = 600 * SECOND_NS
_REREAD_NS = 10 * SECOND_NS
_PROJECT = "project = {project:String}"
_PRODUCTION = f"{_PROJECT} AND origin = '' AND NOT moved"


class Candidate(NamedTuple):
    last_ns: int
    subject: str
    listed_second: int  # 0 where that is not known


class Receipt(NamedTuple):
    """One insert, and what its traces are like."""

    at_ns: int
    rootless: bool = False
    complete: bool = False


class LastActivity(NamedTuple):
    """When the store last heard of spans or feedback, and of a backfill. One query keeps it current for all rules."""

    traffic_ns: int = 0
    backfill_ns: int = 0
    receipts: Sequence[Receipt] = ()  # all since `listed_from_ns`, in order
    listed_from_ns: int = END_OF_TIME_NS
    as_of_ns: int = 0  # what was acknowledged by this time is known

    def had_none(self, low_ns: int, high_ns: int, only: Only | None) -> bool:
        """Tell whether nothing at all, or nothing of one kind, is known to have been received in a stretch of time."""
        within = self.receipts[bisect_left(self.receipts, (low_ns,)) : bisect_left(self.receipts, (high_ns + 1,))]
        return low_ns >= self.listed_from_ns and not any(only is None or getattr(each, only) for each in within)


def last_activity(store: Store, known: LastActivity) -> LastActivity:
    """Bring what is known up to date. The last seconds are read again, since inserts become visible out of order."""
    as_of_ns, since_ns = catch_up(store, leisurely=True), max(known.traffic_ns - _REREAD_NS, 0)
    (row,) = store.query(
        """
        SELECT max(at_ns) AS traffic_ns, (SELECT max(at_ns) FROM backfills) AS backfill_ns,
            groupArrayIf((at_ns, lacks_root, is_complete), at_ns >= {listed_ns:UInt64}) AS receipts
        FROM (
            SELECT last_ns AS at_ns, max(rootless) AS lacks_root, max(complete) AS is_complete FROM (
                SELECT last_ns, rootless, complete FROM traces WHERE last_ns >= {since_ns:UInt64}
                UNION ALL SELECT received_ns, true, true FROM feedback WHERE received_ns >= {since_ns:UInt64})
            GROUP BY last_ns)""",
        since_ns=since_ns,
        listed_ns=(listed_ns := time.time_ns() - _LISTED_NS),
    )
    earlier = known.receipts[bisect_left(known.receipts, (listed_ns,)) : bisect_left(known.receipts, (since_ns,))]
    receipts = [*earlier, *sorted(Receipt(*each) for each in row["receipts"])]
    traffic_ns = max(row["traffic_ns"], known.traffic_ns)
    return LastActivity(traffic_ns, row["backfill_ns"] or 0, receipts, listed_ns, as_of_ns)


def candidates(
    store: Store,
    rule: RuleVersion,
    widest: WidestSelection,
    shard: Shard,
    after: tuple[int, str],
    high_ns: int,
    quiet_ns: int,
    limit: int,
    only: Only | None = None,
) -> list[Candidate]:
    """Return the subjects last heard of after a position and by `high_ns`, oldest first.

    One that is heard of again within `quiet_ns` is left for that later arrival to bring up. So the scan never waits
    for a trace to settle, and never reads an endless one.
    """
    is_session, column = rule.level == "session", "dated_ns" if only in ("past", "errors") else "last_ns"
    subject = "session_id" if is_session else "toString(trace_id)"
    columns = "row_version, listed_second, rootless, complete, status != 'ok' AS failed"
    rows = f"SELECT {subject} AS subject, {column} AS heard_ns, {columns} FROM traces"
    rows += f" WHERE {_PRODUCTION} AND {_in(column)}"
    rows += " AND NOT history" if column == "last_ns" else ""
    wanted = [f"{draw_of('subject')} < {{rate:Float64}}"]
    if widest.errors:  # a session's failure may lie in any of its traces
        wanted.append("1" if is_session else "max(failed)")
    if widest.thumbs_down:
        rows += f" UNION ALL {_disliked(is_session)}"
        wanted.append(
            "1"
            if is_session
            else f"subject IN (SELECT toString(trace_id) FROM feedback WHERE {_PROJECT} AND NOT passed)"
        )
    condition = {
        "complete": f"({' OR '.join(wanted)}) AND argMax(complete, heard_ns)",
        "rootless": f"({' OR '.join(wanted)}) AND argMax(rootless, heard_ns)",
        "errors": f"subject IN (SELECT subject FROM scores WHERE {OF_RULE} AND outcome = 'error')",
    }.get(only or "", f"({' OR '.join(wanted)})")
    found = store.query(
        f"""
        SELECT max(heard_ns) AS last_ns, subject,
            {"0" if is_session else "argMax(heard.listed_second, row_version)"} AS listed_second
        FROM ({rows}) heard WHERE subject != '' AND {hash_of("subject")} % {{shards:UInt32}} = {{shard:UInt32}}
        GROUP BY subject
        HAVING (last_ns, subject) > ({{low_ns:UInt64}}, {{low_id:String}}) AND last_ns <= {{high_ns:UInt64}}
            AND {condition}
        ORDER BY last_ns, subject LIMIT {{limit:UInt32}}""",
        **rule.key,
        low_ns=after[0],
        low_id=after[1],
        high_ns=high_ns,
        horizon_ns=high_ns + quiet_ns,
        limit=limit,
        rate=widest.rate,
        shard=shard.number,
        shards=shard.of,
    )
    return [Candidate(**row) for row in found]


def _in(column: str) -> str:
    return f"{column} >= {{low_ns:UInt64}} AND {column} <= {{horizon_ns:UInt64}}"


def _disliked(is_session: bool) -> str:
    """Return a query for the subjects that got a thumbs-down. Every kind of scan takes them."""
    votes = f"SELECT trace_id, received_ns FROM feedback WHERE {_PROJECT} AND {_in('received_ns')} AND NOT passed"
    unknown = "received_ns, 0, 0, true, true, 0"
    if not is_session:
        return f"SELECT toString(trace_id), {unknown} FROM ({votes})"
    sessions = f"""
        SELECT DISTINCT trace_id, session_id FROM traces
        WHERE {_PRODUCTION} AND trace_id IN (SELECT trace_id FROM ({votes}))"""
    return f"SELECT session_id, {unknown} FROM ({votes}) v JOIN ({sessions}) s USING trace_id"
