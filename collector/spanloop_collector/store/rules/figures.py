"""Figures over a rule's scores: what it spent, and the counts behind its pass rate."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.rules.targets import hash_of
from spanloop_collector.store.rules.versions import OF_RULE, RuleVersion, Shard
from spanloop_collector.store.traces.scores import current
from spanloop_evals._statistics import Tally

_SINCE = "rule = {rule:String} AND scored_ns >= {since_ns:UInt64}"


class Spent(NamedTuple):
    evaluations: int
    usd: float


def spent(store: Store, rule: RuleVersion, since_ns: int, shard: Shard | None = None) -> tuple[Spent, Spent]:
    """By all shards and by one, on live traffic. A superseded score was paid for too; a skip was not."""
    shard = shard or Shard()
    (row,) = store.query(
        f"""
        WITH {hash_of("subject")} % {{shards:UInt32}} = {{shard:UInt32}} AS own, ifNull(cost_usd, 0) AS usd
        SELECT count() AS made, sum(usd) AS paid, countIf(own) AS own_made, sumIf(usd, own) AS own_paid
        FROM scores WHERE project = {{project:String}} AND {_SINCE} AND backfill_id = '' AND outcome != 'skipped'""",
        **rule.key,
        since_ns=since_ns,
        shard=shard.number,
        shards=shard.of,
    )
    return Spent(row["made"], row["paid"]), Spent(row["own_made"], row["own_paid"])


def usual_cost(store: Store, rule: RuleVersion) -> Row:
    """`usd` for one evaluation, as the mean of the `n` latest that have a cost; None where none has."""
    return store.query(
        f"""
        SELECT avgOrNull(cost_usd) AS usd, count() AS n FROM (
            SELECT cost_usd FROM scores WHERE {OF_RULE} AND cost_usd IS NOT NULL ORDER BY scored_ns DESC LIMIT 200)""",
        **rule.key,
    )[0]


def tallies(
    store: Store, rule: RuleVersion, since_ns: int, until_ns: int, bucket_ns: int = 0, any_version: bool = False
) -> dict[tuple[int, str], list[Tally]]:
    """Verdicts on hash-selected traffic first received in a range, by the start of their bucket and by version.

    Where a backfill went over the same time at a higher rate, everything there had that higher chance, whether it
    was scored live, for an error, or by the backfill.
    """
    scores = current(_SINCE, "subject, version, outcome, selected_by, probability, draw, received_ns")
    rows = store.query(
        f"""
        WITH (
            SELECT groupArray((since_ns, until_ns, version, sample)) FROM (
                SELECT * FROM backfills WHERE {OF_RULE} ORDER BY at_ns DESC LIMIT 1 BY backfill_id)
            WHERE NOT errors_only AND NOT cancelled
        ) AS refills
        SELECT start_ns, version, chance, scored, passed, count() AS units FROM (
            SELECT version, count() AS scored, countIf(outcome = 'pass') AS passed, min(received_ns) AS at_ns,
                if({{bucket_ns:UInt64}} = 0, 0, at_ns - at_ns % greatest({{bucket_ns:UInt64}}, 1)) AS start_ns,
                greatest(maxIf(probability, selected_by = 'hash'), arrayMax(
                    b -> if(at_ns >= b.1 AND at_ns < b.2 AND version = b.3, b.4, 0), refills)) AS chance
            FROM ({scores})
            WHERE received_ns >= {{since_ns:UInt64}} AND received_ns < {{until_ns:UInt64}}
                AND outcome IN ('pass', 'fail') {"" if any_version else "AND version = {version:String}"}
            GROUP BY subject, version HAVING min(draw) < chance)
        GROUP BY ALL ORDER BY start_ns, version""",
        **rule.key,
        version=rule.version,
        since_ns=max(since_ns, 0),
        until_ns=until_ns,
        bucket_ns=bucket_ns,
    )
    found = defaultdict(list)
    for row in rows:
        found[row["start_ns"], row["version"]].append(Tally(row["chance"], row["scored"], row["passed"], row["units"]))
    return dict(found)


def latest(store: Store, rule: RuleVersion, outcome: str, since_ns: int, limit: int, live: bool = False) -> list[Row]:
    """The newest current scores with an outcome, one for each trace; if `live`, not those of a backfill."""
    scores = current(_SINCE, "trace_id, scored_ns, outcome, reason, backfill_id")
    return store.query(
        f"""
        SELECT trace_id, scored_ns, reason FROM ({scores})
        WHERE outcome = {{outcome:String}} {"AND backfill_id = ''" if live else ""}
        ORDER BY scored_ns DESC LIMIT 1 BY trace_id LIMIT {{limit:UInt32}}""",
        **rule.key,
        outcome=outcome,
        since_ns=max(since_ns, 0),
        limit=limit,
    )
