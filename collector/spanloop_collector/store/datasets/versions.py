"""Stored versions of a dataset, and the changes within and beyond each one's frontier."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from spanloop_collector.store.datasets.changes import IN_DATASET, Change, ChangesByCase, read_changes
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._cases import version_of

_COLUMNS = "dataset, changes, version, frontier, digest_sum, created_ns, cases, failing, passing"


@dataclass(frozen=True, slots=True)
class Version:
    dataset: str
    version: str = version_of(0)
    created_ns: int = 0
    cases: int = 0
    failing: int = 0  # cases from a trace that failed
    passing: int = 0  # and from one that did not
    purged: int = 0  # cases that a deletion has since erased from this version; it is not stored
    changes: int = 0  # how many rows lie within the frontier
    frontier: dict[str, int] = field(default_factory=dict)  # the position reached, by writer
    digest_sum: str = "0"

    @property
    def kind(self) -> Literal["empty", "failure", "regression", "golden"]:
        if not self.cases:
            return "empty"
        return "failure" if self.failing == self.cases else "regression" if self.passing == self.cases else "golden"

    def within_frontier(self, changes: Iterable[Change]) -> list[Change]:
        """Return the changes that lie within this version's frontier."""
        return [change for change in changes if change.position <= self.frontier.get(change.writer, 0)]

    def follows(self, other: Version) -> bool:
        """Tell whether this version has every change that the other has."""
        return all(position <= self.frontier.get(writer, 0) for writer, position in other.frontier.items())


def add_version(store: Store, project: str, version: Version) -> None:
    row = asdict(version)
    del row["purged"]
    store.insert("dataset_versions", [{"project": project, **row}])


def last_stored_version(store: Store, project: str, dataset: str, name: str | None = None) -> Version | None:
    """Return the stored version with the most changes, among those with this hash if `name` is given."""
    named = "" if name is None else "AND version = {name:String}"
    rows = store.query(
        f"SELECT {_COLUMNS} FROM dataset_versions WHERE {IN_DATASET} {named}"
        " ORDER BY project DESC, dataset DESC, changes DESC, created_ns DESC LIMIT 1",
        project=project,
        dataset=dataset,
        name=name,
    )
    return Version(**rows[0]) if rows else None


def stored_history(
    store: Store, project: str, dataset: str, limit: int, before: tuple[int, str] | None
) -> list[Version]:
    """Return each version whose content differs from the one before it, newest first.

    Content that comes back is listed again. `before` is a version's `changes` and `version`.
    """
    changes, version = before or (2**63, "")
    rows = store.query(
        f"""
        SELECT {_COLUMNS} FROM (
            SELECT *, lagInFrame(version) OVER (ORDER BY changes, version, created_ns) AS previous
            FROM dataset_versions WHERE {IN_DATASET})
        WHERE version != previous AND (changes, version) < ({{changes:UInt64}}, {{version:String}})
        ORDER BY changes DESC, version DESC LIMIT {{limit:UInt32}}""",
        project=project,
        dataset=dataset,
        changes=changes,
        version=version,
        limit=limit,
    )
    return [Version(**row) for row in rows]


def dataset_names(store: Store, project: str, limit: int, after: str) -> list[str]:
    """Return the names of the datasets that have a version or a change, in order."""
    rows = store.query(
        """
        SELECT DISTINCT dataset FROM (
            SELECT DISTINCT dataset FROM dataset_versions WHERE project = {project:String} UNION ALL
            SELECT DISTINCT dataset FROM dataset_changes WHERE project = {project:String})
        WHERE dataset > {after:String} ORDER BY dataset LIMIT {limit:UInt32}""",
        project=project,
        after=after,
        limit=limit,
    )
    return [row["dataset"] for row in rows]


def changed_since(store: Store, project: str, version: Version) -> ChangesByCase:
    """Return every change to the cases that have one beyond the version's frontier, without the bodies."""
    within, bound = _within(version)
    return _of_cases(store, project, version.dataset, f"NOT {within}", {**bound, "bodies": False})


def changed_between(store: Store, project: str, old: Version, new: Version) -> ChangesByCase:
    """Return every change to the cases that have one in only one of the two versions."""
    (in_old, old_bound), (in_new, new_bound) = _within(old, "old"), _within(new, "new")
    return _of_cases(store, project, old.dataset, f"({in_old}) != ({in_new})", old_bound | new_bound)


def page_of_changes(
    store: Store, project: str, version: Version, labels: Mapping[str, Sequence[str]], after: str, limit: int
) -> ChangesByCase:
    """Return every change to the version's next `limit` cases that could have one of the labels of each kind.

    A label may be on a change that no longer counts, so the caller must check the cases themselves.
    """
    within, bound = _within(version)
    labelled = "".join(f" AND max(hasAny(labels, {{{kind}:Array(String)}}))" for kind in labels)
    selection = f"""case_id > {{after:String}} AND {within}
        GROUP BY case_id HAVING 1{labelled} ORDER BY case_id LIMIT {{limit:UInt32}}"""
    return _of_cases(store, project, version.dataset, selection, {**bound, **labels, "after": after, "limit": limit})


def _of_cases(store: Store, project: str, dataset: str, selection: str, bound: dict[str, Any]) -> ChangesByCase:
    where = f"case_id IN (SELECT case_id FROM dataset_changes WHERE {IN_DATASET} AND {selection})"
    return read_changes(store, project, dataset, where, **bound)


def _within(version: Version, name: str = "at") -> tuple[str, dict[str, Any]]:
    """Return the SQL form of `Version.within_frontier`, and its parameters, whose names start with `name`.

    The frontier grows with each restart, so the statement looks it up instead of carrying it.
    """
    condition = f"""position <= (
        SELECT any(frontier) FROM dataset_versions WHERE {IN_DATASET} AND changes = {{{name}_changes:UInt64}}
            AND version = {{{name}_version:String}} AND created_ns = {{{name}_ns:UInt64}}
    )[writer]"""
    bound = {f"{name}_changes": version.changes, f"{name}_version": version.version, f"{name}_ns": version.created_ns}
    return condition, bound


def copy_dataset(store: Store, project: str, dataset: str, to: str) -> None:
    """Copy a dataset with its history. Each writer has an id for one dataset alone, so positions cannot clash."""
    # In this order a reader never meets a row that refers to one which is not there yet.
    for table in ("case_contents", "dataset_changes", "dataset_versions"):
        rows = f"SELECT * FROM {table} WHERE {IN_DATASET}"
        sql = f"INSERT INTO {table} SELECT * REPLACE ({{to:String}} AS dataset) FROM ({rows})"
        store.command(sql, project=project, dataset=dataset, to=to)
