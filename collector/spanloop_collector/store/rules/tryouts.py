"""The verdicts of rules that were tried in the pages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.versions import OF_RULE
from spanloop_evals._evaluation import Outcome


class TriedVerdict(NamedTuple):
    version: str  # the evaluator's
    item: str  # what was judged, and its trace or session, as a calibration names them
    unit: str
    trace_id: str
    span_id: str
    session_id: str  # only where the whole session was judged
    earlier_ids: list[str]
    at_ns: int
    outcome: Outcome
    reason: str
    cost_usd: float | None


def add_verdicts(store: Store, project: str, rule: str, verdicts: Sequence[TriedVerdict]) -> None:
    store.insert("tryouts", [{"project": project, "rule": rule, **each._asdict()} for each in verdicts])


def list_verdicts(store: Store, project: str, rule: str) -> list[TriedVerdict]:
    """Return each version's latest verdict on each item, oldest first."""
    sql = f"SELECT * EXCEPT (project, rule) FROM tryouts WHERE {OF_RULE} ORDER BY at_ns DESC LIMIT 1 BY version, item"
    return [TriedVerdict(**row) for row in reversed(store.query(sql, project=project, rule=rule))]
