"""Which traces or sessions a rule should look at, from what was received in a stretch of time."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import draw_of, hash_of
from spanloop_collector.store.rules.versions import (
    DAY_NS,
    HOUR_NS,
    OF_RULE,
    SECOND_NS,
    RuleVersion,
    Shard,
    WidestSelection,
)
from spanloop_collector.store.traces.filters import END_OF_TIME_NS

_LISTED_NS = 600 * SECOND_NS
_REREAD_NS = 10 * SECOND_NS
_PROJECT = "project = {project:String}"
_WINDOW = f"{_PROJECT} AND received_ns >= {{low_ns:UInt64}} AND received_ns <= {{horizon_ns:UInt64}}"
_DISLIKED = f"SELECT trace_id, received_ns FROM feedback WHERE {_WINDOW} AND NOT passed"


class Candidate(NamedTuple):
    last_ns: int
    subject: str
    listed_ns: int  # no span of the trace is listed earlier; 0 where that is not known


class LastActivity(NamedTuple):
    """When the store last heard of spans or feedback, and of a backfill. One query keeps it current for all rules."""

    traffic_ns: int = 0
    backfill_ns: int = 0
    # The time of each insert since `listed_from_ns`, in order, and whether it had spans without their root.
    receipts: Sequence[tuple[int, bool]] = ()
    listed_from_ns: int = END_OF_TIME_NS

    def had_none(self, low_ns: int, high_ns: int, rootless: bool) -> bool:
        """Tell whether nothing at all, or nothing rootless, is known to have been received in a stretch of time."""
        within = self.receipts[bisect_left(self.receipts, (low_ns,)) : bisect_left(self.receipts, (high_ns + 1,))]
        return low_ns >= self.listed_from_ns and not any(lacks_root or not rootless for _, lacks_root in within)


def last_activity(store: Store, known: LastActivity) -> LastActivity:
    """Bring what is known up to date. The last seconds are read again, since inserts become visible out of order."""
    since_ns = max(known.traffic_ns - _REREAD_NS, 0)
    (row,) = store.query(
        """
        SELECT max(at_ns) AS traffic_ns, (SELECT max(at_ns) FROM backfills) AS backfill_ns,
            groupArrayIf((at_ns, lacks_root), at_ns >= {listed_ns:UInt64}) AS receipts
        FROM (
            SELECT received_ns AS at_ns, NOT min(has_root) AS lacks_root FROM (
                SELECT received_ns, has_root FROM arrivals WHERE received_ns >= {since_ns:UInt64}
                UNION ALL SELECT received_ns, false FROM feedback WHERE received_ns >= {since_ns:UInt64})
            GROUP BY received_ns)""",
        since_ns=since_ns,
        listed_ns=(listed_ns := time.time_ns() - _LISTED_NS),
    )
    earlier = known.receipts[bisect_left(known.receipts, (listed_ns,)) : bisect_left(known.receipts, (since_ns,))]
    receipts = [*earlier, *sorted((at_ns, bool(lacks_root)) for at_ns, lacks_root in row["receipts"])]
    return LastActivity(max(row["traffic_ns"], known.traffic_ns), row["backfill_ns"] or 0, receipts, listed_ns)


def candidates(
    store: Store,
    rule: RuleVersion,
    widest: WidestSelection,
    shard: Shard,
    after: tuple[int, str],
    high_ns: int,
    quiet_ns: int,
    limit: int,
    only: str | None = None,
) -> list[Candidate]:
    """Return the subjects last heard of after a position and by `high_ns`, oldest first.

    One that is heard of again within `quiet_ns` is left for that later arrival to bring up. So the scan never waits
    for a trace to settle, and never reads an endless one. `only` narrows them to the "rootless" or to "errors".
    """
    heard, wanted = _sessions(widest) if rule.level == "session" else _traces(widest)
    if only == "rootless":
        wanted += " AND NOT rooted"
    elif only == "errors":
        wanted = f"subject IN (SELECT subject FROM scores WHERE {OF_RULE} AND outcome = 'error')"
    rows = store.query(
        f"""
        SELECT last_ns, subject, if(rooted, greatest(first_listed, {HOUR_NS}) - {HOUR_NS}, 0) AS listed_ns
        FROM ({heard})
        WHERE (last_ns, subject) > ({{low_ns:UInt64}}, {{low_id:String}}) AND last_ns <= {{high_ns:UInt64}}
            AND {hash_of("subject")} % {{shards:UInt32}} = {{shard:UInt32}} AND {wanted}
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
    return [Candidate(**row) for row in rows]


def _traces(widest: WidestSelection) -> tuple[str, str]:
    """Return a query for the traces that were heard of, and the condition that a candidate meets.

    A trace's spans start after its root does, give or take an hour between clocks.
    """
    rows = f"SELECT trace_id, received_ns, has_root, listed_ns FROM arrivals WHERE {_WINDOW} AND origin = ''"
    wanted = [f"{draw_of('subject')} < {{rate:Float64}}"]
    if widest.errors:
        # The failure may have come long before the root: recent ones are looked up, and other traces all taken.
        lately = f"received_ns >= {{low_ns:UInt64}} - {HOUR_NS} AND received_ns <= {{horizon_ns:UInt64}}"
        failed = f"SELECT trace_id FROM arrivals WHERE {_PROJECT} AND {lately} AND notEmpty(failed_ids)"
        wanted += [f"trace_id IN ({failed})", "NOT rooted", f"first_listed + {HOUR_NS} < last_ns"]
    if widest.thumbs_down:
        rows += f" UNION ALL SELECT trace_id, received_ns, false, received_ns FROM ({_DISLIKED})"
        wanted.append(f"trace_id IN (SELECT trace_id FROM feedback WHERE {_PROJECT} AND NOT passed)")
    heard = f"""
        SELECT trace_id, toString(trace_id) AS subject, max(received_ns) AS last_ns, max(has_root) AS rooted,
            min(listed_ns) AS first_listed
        FROM ({rows}) GROUP BY trace_id"""
    return heard, f"({' OR '.join(wanted)})"


def _sessions(widest: WidestSelection) -> tuple[str, str]:
    """Return the same for sessions. Not every span names its session, so any arrival of a trace may name it."""
    rows = f"SELECT trace_id, received_ns FROM arrivals WHERE {_WINDOW} AND origin = ''"
    if widest.thumbs_down:
        rows += f" UNION ALL {_DISLIKED}"
    named = f"""
        SELECT DISTINCT trace_id, session.value AS subject FROM arrivals
        WHERE {_PROJECT} AND received_ns >= {{low_ns:UInt64}} - {7 * DAY_NS} AND session.value != ''
            AND trace_id IN (SELECT trace_id FROM ({rows}))"""
    heard = f"""
        SELECT subject, max(received_ns) AS last_ns, 0 AS rooted, 0 AS first_listed
        FROM ({rows}) w JOIN ({named}) n USING trace_id GROUP BY subject"""
    return heard, "1" if widest.errors or widest.thumbs_down else f"{draw_of('subject')} < {{rate:Float64}}"
