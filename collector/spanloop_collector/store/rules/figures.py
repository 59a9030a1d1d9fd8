"""Figures over a rule's scores: what it spent, and the counts behind its pass rate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.targets import hash_of
from spanloop_collector.store.rules.versions import OF_RULE, RuleVersion, Shard
from spanloop_collector.store.traces.score_counts import count_numbers
from spanloop_collector.store.traces.scores import StoredScore, current, read_score
from spanloop_evals._evaluation import Outcome
from spanloop_evals._statistics import Repeated, Tally

_SINCE = "rule = {rule:String} AND scored_ns >= {since_ns:UInt64}"


class Spent(NamedTuple):
    evaluations: int
    usd: float


def spent(store: Store, rule: RuleVersion, since_ns: int, shard: Shard | None = None) -> tuple[Spent, Spent]:
    """Return what all shards, and what one, spent on live traffic. A superseded score was paid for; a skip was not."""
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


class UsualCost(NamedTuple):
    usd: float | None  # None where no score has a cost
    scores: int  # how many the mean is of


def usual_cost(store: Store, rule: RuleVersion) -> UsualCost:
    """Return the mean cost of a rule's latest evaluations."""
    (row,) = store.query(
        f"""
        SELECT avgOrNull(cost_usd) AS usd, count() AS n FROM (
            SELECT cost_usd FROM scores WHERE {OF_RULE} AND cost_usd IS NOT NULL ORDER BY scored_ns DESC LIMIT 200)""",
        **rule.key,
    )
    return UsualCost(row["usd"], row["n"])


class Coverage(NamedTuple):
    """The traffic that a backfill has been through: first received in a range, and settled by a time."""

    backfill_id: str
    version: str
    sample: float
    since_ns: int
    until_ns: int
    settled_by_ns: int


def count_verdicts(
    store: Store, rule: RuleVersion, backfilled: Sequence[Coverage], since_ns: int, until_ns: int, bucket_ns: int
) -> dict[tuple[int, str], list[Tally]]:
    """Count the verdicts on sampled traffic first received in a range, by the start of their bucket and by version."""
    rows = store.query(
        f"SELECT start_ns, version, chance, scored, passed, count() AS units FROM ({_sampled_subjects()})"
        " GROUP BY ALL ORDER BY start_ns, version",
        **_sampling(rule, backfilled, since_ns, until_ns, bucket_ns),
    )
    found = defaultdict(list)
    for row in rows:
        found[row["start_ns"], row["version"]].append(Tally(row["chance"], row["scored"], row["passed"], row["units"]))
    return dict(found)


def count_values(
    store: Store, rule: RuleVersion, backfilled: Sequence[Coverage], since_ns: int, until_ns: int
) -> tuple[list[Repeated], list[Repeated]]:
    """Count the values that the present version gave to sampled traffic, and the means of each subject's."""
    subjects = f"SELECT '' AS name, numbers, chance FROM ({_sampled_subjects()}) WHERE version = {{version:String}}"
    parameters = _sampling(rule, backfilled, since_ns, until_ns, 0) | {"version": rule.version}
    return count_numbers(store, subjects, parameters).get("", ([], []))


def _sampling(
    rule: RuleVersion, backfilled: Sequence[Coverage], since_ns: int, until_ns: int, bucket_ns: int
) -> dict[str, Any]:
    times = {"since_ns": max(since_ns, 0), "until_ns": until_ns, "bucket_ns": bucket_ns}
    return {**rule.key, **times, "backfills": list(map(tuple, backfilled))}


def _sampled_subjects() -> str:
    """Return a query for each sampled trace or session with its verdicts, its values and its chance.

    A subject's chance is the higher of the rate that selected it live, and that of a backfill which covers it. It is
    counted if its draw is under that chance, whichever of them, or an error or a thumbs-down, led to its score.
    """
    targets = f"""
        SELECT subject,
            argMax((toString(version), toString(outcome), received_ns, draw, value), (revision, scored_ns)) AS now,
            min(settled_ns) AS first_settled_ns, groupArray((toString(version), backfill_id)) AS makers,
            groupArrayIf((toString(version), probability), selected_by = 'hash' AND NOT over_budget
                AND NOT has(backfills.1, backfill_id)) AS live
        FROM scores WHERE project = {{project:String}} AND {_SINCE} GROUP BY subject, span_id"""
    # The evaluator can be edited while a backfill runs. The new version is covered where the backfill scored with it.
    covers = "(b.2 = now.1 OR has(makers, (now.1, b.1))) AND now.3 >= b.4 AND now.3 < b.5 AND first_settled_ns <= b.6"
    return f"""
        WITH {{backfills:Array(Tuple(String, String, Float64, UInt64, UInt64, UInt64))}} AS backfills
        SELECT now.1 AS version, count() AS scored, countIf(now.2 = 'pass') AS passed, groupArray(now.5) AS numbers,
            min(now.3) AS at_ns,
            if({{bucket_ns:UInt64}} = 0, 0, at_ns - at_ns % greatest({{bucket_ns:UInt64}}, 1)) AS start_ns,
            max(greatest(arrayMax(s -> if(s.1 = now.1, s.2, 0), live),
                arrayMax(b -> if({covers}, b.3, 0), backfills))) AS chance
        FROM ({targets})
        WHERE now.3 >= {{since_ns:UInt64}} AND now.3 < {{until_ns:UInt64}} AND now.2 IN ('pass', 'fail')
        GROUP BY subject, version HAVING min(now.4) < chance"""


def latest(
    store: Store, rule: RuleVersion, outcome: Outcome, since_ns: int, limit: int, live_guardrail: bool = False
) -> list[StoredScore]:
    """Return the newest current scores with an outcome, one for each trace.

    `live_guardrail` leaves out the scores of backfills, and a crash's failure, which is not a guardrail's.
    """
    scores = current(f"{_SINCE} AND backfill_id = ''" if live_guardrail else _SINCE)
    rows = store.query(
        f"""
        SELECT * FROM ({scores}) WHERE outcome = {{outcome:String}} AND (guardrail OR NOT {{live_guardrail:Bool}})
        ORDER BY scored_ns DESC LIMIT 1 BY trace_id LIMIT {{limit:UInt32}}""",
        **rule.key,
        outcome=outcome,
        live_guardrail=live_guardrail,
        since_ns=max(since_ns, 0),
        limit=limit,
    )
    return [read_score(row) for row in rows]
