"""What each rule was and when, how far it has come, and the backfills asked of it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from spanloop_collector.store.engine.connection import Store
from spanloop_evals._evaluation import Level

SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
DAY_NS = 24 * HOUR_NS

OF_RULE = "project = {project:String} AND rule = {rule:String}"


class Shard(NamedTuple):
    number: int = 0
    of: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleVersion:
    """A rule as the store knows it, which is all that a process without the config file needs to report on it."""

    project: str
    rule: str
    since_ns: int = 0
    active: bool = True
    level: Level
    evaluator: str
    version: str
    guardrail: bool
    dataset: str
    sample: float
    rate: float
    on_error: bool
    on_thumbs_down: bool
    conditions: tuple[tuple[str, str], ...]  # each key and value of its `where`
    is_prompt: bool  # it scores a complete trace at once, without waiting for quiet
    quiet_ns: int
    rootless_quiet_ns: int
    daily_budget: int | None
    daily_budget_usd: float | None

    @property
    def key(self) -> dict[str, str]:
        return {"project": self.project, "rule": self.rule}


_COLUMNS = ", ".join(field.name for field in fields(RuleVersion))


@dataclass(frozen=True, slots=True, kw_only=True)
class Backfill:
    project: str
    rule: str
    backfill_id: str
    created_ns: int
    since_ns: int
    until_ns: int
    sample: float
    errors_only: bool
    version: str
    cancelled: bool = False


class WidestSelection(NamedTuple):
    """The most that a rule has taken lately, since a late span is judged by the version that its trace fell under."""

    rate: float
    errors: bool = False
    thumbs_down: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    """How far one shard has come with a rule's live traffic or with a backfill, and what last went wrong."""

    project: str
    rule: str
    job: str = ""  # a backfill's id; empty for live traffic
    shard: int
    shards: int
    at_ns: int = 0
    watermark_ns: int  # everything that was received before this is done
    blocked: bool = False
    last_error: str = ""
    last_error_ns: int = 0


_UNSAVED: WeakKeyDictionary[Store, dict[tuple[object, ...], Progress]] = WeakKeyDictionary()


def current_rules(store: Store, project: str | None = None) -> list[RuleVersion]:
    """Return the rules in force, of one project or of all."""
    rows = store.query(
        f"SELECT {_COLUMNS} FROM rule_versions {'WHERE project = {project:String}' if project else ''}"
        " ORDER BY project, rule, since_ns DESC LIMIT 1 BY project, rule",
        project=project,
    )
    for row in rows:
        row["conditions"] = tuple(map(tuple, row["conditions"]))
    return [RuleVersion(**row) for row in rows if row["active"]]


def add_versions(store: Store, versions: Sequence[RuleVersion]) -> None:
    store.insert("rule_versions", [asdict(version) for version in versions])


def first_in_force(store: Store, rule: RuleVersion) -> int:
    return int(store.query(f"SELECT min(since_ns) AS ns FROM rule_versions WHERE {OF_RULE}", **rule.key)[0]["ns"])


def widest_selection(store: Store, rule: RuleVersion, since_ns: int) -> WidestSelection:
    """Return the most that any version of a rule has selected from `since_ns` on."""
    (row,) = store.query(
        f"""
        SELECT max(sample) AS rate, max(on_error) AS errors, max(on_thumbs_down) AS thumbs_down FROM rule_versions
        WHERE {OF_RULE} AND since_ns >= (
            SELECT max(since_ns) FROM rule_versions WHERE {OF_RULE} AND since_ns <= {{since:UInt64}})""",
        **rule.key,
        since=max(since_ns, 0),
    )
    return WidestSelection(**row)


def progress(store: Store, project: str) -> list[Progress]:
    """Return each shard's latest progress, newest first. Shards of an earlier shard count are included."""
    rows = store.query(
        """
        SELECT * FROM rule_progress WHERE project = {project:String}
        ORDER BY at_ns DESC LIMIT 1 BY rule, job, shards, shard""",
        project=project,
    )
    unsaved = [report for report in list(_UNSAVED.get(store, {}).values()) if report.project == project]
    reports = sorted([*unsaved, *(Progress(**row) for row in rows)], key=lambda report: report.at_ns)
    latest = {_place(report): report for report in reports}
    return sorted(latest.values(), key=lambda report: -report.at_ns)


def add_progress(store: Store, report: Progress) -> None:
    """Store a report. Until that works, as it may not on a full disk, this process shows it from memory."""
    report, unsaved = replace(report, at_ns=time.time_ns()), _UNSAVED.setdefault(store, {})
    unsaved[_place(report)] = report
    store.insert("rule_progress", [asdict(report)])
    unsaved.pop(_place(report), None)


def _place(report: Progress) -> tuple[object, ...]:
    return report.project, report.rule, report.job, report.shards, report.shard


def prune_progress(store: Store, before_ns: int) -> None:
    """Delete old progress rows. Only each shard's latest is ever read."""
    for row in store.query(
        """
        SELECT project, rule, job, shards, shard, max(at_ns) AS last_ns FROM rule_progress
        WHERE at_ns < {before:UInt64} GROUP BY ALL HAVING count() > 1000""",
        before=before_ns,
    ):
        place = "job = {job:String} AND shards = {shards:UInt32} AND shard = {shard:UInt32}"
        store.delete("rule_progress", f"{OF_RULE} AND {place} AND at_ns < {{last_ns:UInt64}}", **row)


def watermark(reports: Iterable[Progress], rule: str, job: str = "", shard: Shard | None = None) -> int:
    """Return the receipt time up to which a shard's work, or everyone's, is done, or 0 if nothing is known.

    The marks of another shard count hold only as far as the slowest of all its shards came.
    """
    layouts: dict[int, dict[int, int]] = defaultdict(dict)
    for report in reports:
        if (report.rule, report.job) == (rule, job):
            layouts[report.shards][report.shard] = report.watermark_ns
    known = [min(marks.values()) for count, marks in layouts.items() if len(marks) == count]
    return max([*known, layouts[shard.of].get(shard.number, 0) if shard else 0])


def backfills(store: Store, rule: RuleVersion) -> list[Backfill]:
    """Return a rule's backfills, oldest first."""
    rows = store.query(
        f"""
        SELECT * EXCEPT at_ns FROM backfills WHERE {OF_RULE}
        ORDER BY created_ns, at_ns DESC LIMIT 1 BY backfill_id""",
        **rule.key,
    )
    return [Backfill(**row) for row in rows]


def put_backfill(store: Store, backfill: Backfill) -> None:
    store.insert("backfills", [{**asdict(backfill), "at_ns": time.time_ns()}])
