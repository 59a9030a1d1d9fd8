"""One rule's stored scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.versions import OF_RULE, Backfill, RuleVersion
from spanloop_collector.store.traces.scores import SCORE_FIELDS, StoredScore, current, read_score

_OF_SUBJECTS = f"{OF_RULE} AND subject IN {{ids:Array(String)}}"


def score_history(store: Store, rule: RuleVersion, subjects: Sequence[str]) -> list[StoredScore]:
    """Return every score of these traces or sessions, the superseded ones first."""
    sql = f"SELECT {SCORE_FIELDS} FROM scores WHERE {_OF_SUBJECTS} ORDER BY revision, scored_ns"
    return [read_score(row) for ids in batches(subjects) for row in store.query(sql, **rule.key, ids=ids)]


def mark_as_sampled(store: Store, backfill: Backfill, subjects: Sequence[str]) -> None:
    """Record that a backfill drew those of these subjects which were already scored for an error or a thumbs-down.

    Their verdicts are stored again, without being evaluated again. A figure that takes the hash-selected scores, as
    an A/B test does, would otherwise get the backfill's passes and miss these failures.
    """
    sql = f"""
        SELECT * FROM ({current(_OF_SUBJECTS, "*")})
        WHERE selected_by != 'hash' AND outcome IN ('pass', 'fail') AND version = {{version:String}}
            AND draw < {{sample:Float64}} AND received_ns >= {{since_ns:UInt64}} AND received_ns < {{until_ns:UInt64}}
            AND settled_ns <= {{created_ns:UInt64}}"""
    sampled = {"selected_by": "hash", "probability": backfill.sample, "backfill_id": backfill.backfill_id}
    for ids in batches(subjects):
        rows = store.query(sql, **asdict(backfill), ids=ids)
        store.insert("scores", [{**row, **sampled, "scored_ns": row["scored_ns"] + 1} for row in rows])


def rule_results(
    store: Store, rule: RuleVersion, since_ns: int, until_ns: int, outcome: str | None, limit: int, offset: int
) -> tuple[list[StoredScore], int]:
    """Return a page of the current scores on what was received in a range, failures first, and their total."""
    rows = store.query(
        f"""
        SELECT *, count() OVER () AS total
        FROM ({current("rule = {rule:String} AND scored_ns >= {since_ns:UInt64}")})
        WHERE received_ns >= {{since_ns:UInt64}} AND received_ns < {{until_ns:UInt64}}
            AND ({{outcome:String}} = '' OR toString(outcome) = {{outcome:String}})
        ORDER BY outcome != 'fail', outcome != 'error', received_ns DESC, trace_id, span_id
        LIMIT {{limit:UInt32}} OFFSET {{offset:UInt64}}""",
        **rule.key,
        since_ns=since_ns,
        until_ns=until_ns,
        outcome=outcome or "",
        limit=limit,
        offset=offset,
    )
    totals = [row.pop("total") for row in rows]
    return [read_score(row) for row in rows], max(totals, default=0)
