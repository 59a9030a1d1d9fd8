"""Versions of a dataset, and the cases in each. A version is stored before anyone is shown it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel, Field

from spanloop_collector.store.datasets.changes import (
    IN_DATASET,
    Change,
    NotFound,
    case_of,
    changes_to,
    label,
    outcome_of,
    parts_of,
    read_changes,
)
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._cases import Case, CaseDiff, case_line, diff_cases, filter_cases, line_digest, version_of

_COLUMNS = "dataset, changes, version, frontier, digest_sum, created_ns, cases, failing, passing"
_CASES_PER_QUERY = 1000


@dataclass(frozen=True, slots=True)
class Version:
    dataset: str
    version: str = version_of(0)
    created_ns: int = 0
    cases: int = 0
    failing: int = 0  # cases from a trace that failed
    passing: int = 0  # and from one that did not
    purged: int = 0  # cases that a deletion has since erased from this version
    changes: int = 0
    frontier: dict[str, int] = field(default_factory=dict)
    digest_sum: str = "0"

    @property
    def kind(self) -> Literal["empty", "failure", "regression", "golden"]:
        if not self.cases:
            return "empty"
        return "failure" if self.failing == self.cases else "regression" if self.passing == self.cases else "golden"

    def among(self, changes: Iterable[Change]) -> list[Change]:
        return [change for change in changes if change.position <= self.frontier.get(change.writer, 0)]

    @property
    def parameters(self) -> dict[str, Any]:
        return {"changes": self.changes, "version": self.version, "created": self.created_ns}


# With Version.parameters. The frontier grows with each restart, so it is looked up and not sent.
_WITHIN = f"""position <= (
    SELECT any(frontier) FROM dataset_versions WHERE {IN_DATASET}
        AND changes = {{changes:UInt64}} AND version = {{version:String}} AND created_ns = {{created:UInt64}}
)[writer]"""


class CaseFilter(BaseModel):
    """Every field that is given must hold, by any of its values, in any letter case."""

    tag: list[str] = Field(default_factory=list, max_length=50)
    difficulty: list[str] = Field(default_factory=list, max_length=50)
    category: list[str] = Field(default_factory=list, max_length=50)
    holdout: bool | None = Field(None, description="true: only the held-out 30%; false: only the others")
    outcome: Literal["pass", "fail"] | None = Field(None, description="How the case's trace went in production")


def latest_version(store: Store, project: str, dataset: str, create: bool = False, only: Sequence[str] = ()) -> Version:
    """The dataset as it stands. Only the cases that changed since the last version are read.

    A writer that has just changed `only` these cases spares the search for others' changes, which a reader will find.
    """
    rows = store.query(
        f"SELECT {_COLUMNS} FROM dataset_versions WHERE {IN_DATASET}"
        " ORDER BY project DESC, dataset DESC, changes DESC, created_ns DESC LIMIT 1",
        project=project,
        dataset=dataset,
    )
    base = Version(**rows[0]) if rows else Version(dataset)
    latest = _advance(store, project, base, only) if only else base
    if latest is base:
        latest = _advance(store, project, base)
    if not rows and not latest.changes and not create:
        raise NotFound(f"there is no dataset {dataset!r}")
    if not rows or latest is not base:
        latest = replace(latest, created_ns=time.time_ns())
        row = asdict(latest)
        del row["purged"]
        store.insert("dataset_versions", [{"project": project, **row}])
    return latest


def _advance(store: Store, project: str, base: Version, only: Sequence[str] = ()) -> Version:
    where = f"case_id IN (SELECT case_id FROM dataset_changes WHERE {IN_DATASET} AND NOT {_WITHIN})"
    if only:
        touched = changes_to(store, project, base.dataset, only)
    else:
        touched = read_changes(store, project, base.dataset, where, **base.parameters)
    frontier = _reach(base.frontier, (change for changes in touched.values() for change in changes))
    if frontier == base.frontier:
        return base
    after = replace(base, frontier=frontier, changes=sum(frontier.values()))
    digest_sum, counts = int(base.digest_sum, 16), {"fail": base.failing, "pass": base.passing}
    cases = base.cases
    for changes in touched.values():
        if any(part.purged for part in parts_of(base.among(changes))):
            return _advance(store, project, Version(base.dataset))  # its digest is gone, so add up all the others
        for sign, version in ((-1, base), (1, after)):
            if case := case_of(version.among(changes)):
                digest_sum += sign * line_digest(case_line(case))
                cases += sign
                if outcome := outcome_of(case):
                    counts[outcome] += sign
    return replace(
        after,
        version=version_of(digest_sum),
        digest_sum=f"{digest_sum:x}",
        cases=cases,
        failing=counts["fail"],
        passing=counts["pass"],
    )


def _reach(frontier: dict[str, int], changes: Iterable[Change]) -> dict[str, int]:
    """How far each writer's inserts can be seen whole and without a gap. A replica may receive them out of order."""
    inserts = defaultdict(set)
    for change in changes:
        inserts[change.writer, change.position].add((change.case_id, change.author))
    reached = dict(frontier)
    for (writer, position), rows in sorted(inserts.items()):
        if reached.get(writer, 0) + len(rows) == position:
            reached[writer] = position
    return reached


def get_version(store: Store, project: str, dataset: str, version: str | None = None) -> Version:
    """A version by its hash, or the latest. Look at `purged` before treating an old one as whole."""
    if version in (None, "latest"):
        return latest_version(store, project, dataset)
    rows = store.query(
        f"SELECT {_COLUMNS} FROM dataset_versions WHERE {IN_DATASET} AND version = {{version:String}}"
        " ORDER BY changes DESC LIMIT 1",
        project=project,
        dataset=dataset,
        version=version,
    )
    if not rows:
        latest = latest_version(store, project, dataset)
        raise NotFound(f"the dataset {dataset!r} has no version {version!r}; its latest is {latest.version}")
    return _with_purged(store, project, dataset, [Version(**rows[0])])[0]


def _with_purged(store: Store, project: str, dataset: str, versions: list[Version]) -> list[Version]:
    where = f"case_id IN (SELECT case_id FROM dataset_changes WHERE {IN_DATASET} AND purged)"
    erased = read_changes(store, project, dataset, where).values()
    return [
        replace(one, purged=sum(any(part.purged for part in parts_of(one.among(changes))) for changes in erased))
        for one in versions
    ]


def list_versions(
    store: Store, project: str, dataset: str, limit: int, before: tuple[int, str] | None = None
) -> list[Version]:
    """Newest first, each content once. `before` is a version's `changes` and `version`."""
    latest_version(store, project, dataset)
    changes, version = before or (2**63, "")
    rows = store.query(
        f"""
        SELECT * FROM (
            SELECT {_COLUMNS} FROM dataset_versions WHERE {IN_DATASET} ORDER BY changes DESC LIMIT 1 BY version)
        WHERE (changes, version) < ({{changes:UInt64}}, {{version:String}})
        ORDER BY changes DESC, version DESC LIMIT {{limit:UInt32}}""",
        project=project,
        dataset=dataset,
        changes=changes,
        version=version,
        limit=limit,
    )
    return _with_purged(store, project, dataset, [Version(**row) for row in rows])


def list_datasets(store: Store, project: str, limit: int = 1000, after: str = "") -> list[Version]:
    """The latest version of each, by name."""
    names = store.query(
        """
        SELECT DISTINCT dataset FROM (
            SELECT DISTINCT dataset FROM dataset_versions WHERE project = {project:String} UNION ALL
            SELECT DISTINCT dataset FROM dataset_changes WHERE project = {project:String})
        WHERE dataset > {after:String} ORDER BY dataset LIMIT {limit:UInt32}""",
        project=project,
        after=after,
        limit=limit,
    )
    return [latest_version(store, project, row["dataset"], create=True) for row in names]


def iter_cases(
    store: Store,
    project: str,
    version: Version,
    where: CaseFilter | None = None,
    after: str = "",
    step: int = _CASES_PER_QUERY,
) -> Iterator[Case]:
    """The version's cases in order of id, read `step` at a time."""
    where = where or CaseFilter.model_validate({})
    wanted: dict[str, Sequence[str]] = {
        "tag": where.tag,
        "difficulty": where.difficulty,
        "category": where.category,
        "outcome": [where.outcome] if where.outcome else [],
    }
    labels = {kind: [label(kind, value) for value in values] for kind, values in wanted.items() if values}
    # Some change of a matching case bears each label, though it may not be one that counts in this version.
    hints = "".join(f" AND max(hasAny(labels, {{{kind}:Array(String)}}))" for kind in labels)
    ids = f"""
        SELECT case_id FROM dataset_changes WHERE {IN_DATASET} AND case_id > {{after:String}} AND {_WITHIN}
        GROUP BY case_id HAVING 1{hints} ORDER BY case_id LIMIT {{step:UInt32}}"""
    while True:
        bound = {**version.parameters, **labels, "after": after, "step": step}
        found = read_changes(store, project, version.dataset, f"case_id IN ({ids})", **bound)
        cases = filter(None, (case_of(version.among(changes)) for changes in found.values()))
        for case in filter_cases(
            cases, tags=where.tag, difficulties=where.difficulty, categories=where.category, holdout=where.holdout
        ):
            if where.outcome in (None, outcome_of(case)):
                yield case
        if len(found) < step:
            return
        after, step = max(found), max(step, min(2 * step, _CASES_PER_QUERY))


def diff_versions(store: Store, project: str, old: Version, new: Version) -> CaseDiff:
    """Two versions of one dataset. Only the cases that were touched between them are read."""
    in_new = _WITHIN.replace(":UInt64}", "_new:UInt64}").replace("{version:", "{version_new:")
    touched = read_changes(
        store,
        project,
        old.dataset,
        f"case_id IN (SELECT case_id FROM dataset_changes WHERE {IN_DATASET} AND ({_WITHIN}) != ({in_new}))",
        **old.parameters,
        **{f"{name}_new": value for name, value in new.parameters.items()},
    ).values()
    diff = diff_cases(*(filter(None, [case_of(one.among(changes)) for changes in touched]) for one in (old, new)))
    return replace(diff, unchanged=new.cases - new.purged - len(diff.added) - len(diff.changed))


def get_case(store: Store, project: str, version: Version, case_id: str) -> Case:
    changes = changes_to(store, project, version.dataset, [case_id]).get(case_id, [])
    if (case := case_of(version.among(changes))) is None:
        raise NotFound(f"{version.dataset}@{version.version} has no case {case_id!r}")
    return case
