"""Working out a dataset's latest version, and finding its earlier ones. A version is stored before it is shown."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from spanloop_collector.services.datasets.resolving import case_of, is_purged, outcome_of
from spanloop_collector.services.errors import Gone, NotFound
from spanloop_collector.store.datasets.changes import Change, changes_to, changes_to_purged
from spanloop_collector.store.datasets.versions import (
    Version,
    add_version,
    changed_since,
    dataset_names,
    last_stored_version,
    stored_history,
)
from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._cases import case_line, line_digest, version_of


def latest_version(store: Store, project: str, dataset: str, create: bool = False, only: Sequence[str] = ()) -> Version:
    """Return the dataset as it is now, reading only the cases that changed since the last stored version.

    A writer that has just changed some cases names them in `only`. That spares it the search for other writers'
    changes, which the next reader will find.
    """
    stored = last_stored_version(store, project, dataset)
    base = stored or Version(dataset)
    latest = _advance(store, project, base, only) if only else base
    if latest is base:
        latest = _advance(store, project, base)
    if not stored and not latest.changes and not create:
        raise NotFound(f"there is no dataset {dataset!r}")
    if latest is not stored:
        latest = replace(latest, created_ns=time.time_ns())
        add_version(store, project, latest)
    return latest


def _advance(store: Store, project: str, base: Version, only: Sequence[str] = ()) -> Version:
    """Return the version that follows from the changes since `base`, or `base` itself if there are none."""
    touched = changes_to(store, project, base.dataset, only) if only else changed_since(store, project, base)
    frontier = _next_frontier(base.frontier, (change for changes in touched.values() for change in changes))
    if frontier == base.frontier:
        return base
    after = replace(base, frontier=frontier, changes=sum(frontier.values()))
    digest_sum, counts = int(base.digest_sum, 16), {"fail": base.failing, "pass": base.passing}
    cases = base.cases
    pages = [touched] if only else (changes_to(store, project, base.dataset, ids) for ids in batches(touched))
    for changes in (changes for page in pages for changes in page.values()):
        if is_purged(base.within_frontier(changes)):
            return _advance(store, project, Version(base.dataset))  # its digest is gone, so add up all the others
        for sign, version in ((-1, base), (1, after)):
            if case := case_of(version.within_frontier(changes)):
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


def _next_frontier(frontier: dict[str, int], changes: Iterable[Change]) -> dict[str, int]:
    """Move each writer's position past the inserts that can be seen whole and without a gap before them."""
    inserts = defaultdict(set)
    for change in changes:
        inserts[change.writer, change.position].add((change.case_id, change.author))
    reached = dict(frontier)
    for (writer, position), rows in sorted(inserts.items()):
        if reached.get(writer, 0) + len(rows) == position:
            reached[writer] = position
    return reached


def get_version(
    store: Store, project: str, dataset: str, version: str | None = None, allow_purged: bool = False
) -> Version:
    """Return a version by its hash, or the latest. One from which cases were erased needs `allow_purged`."""
    if version in (None, "latest"):
        return latest_version(store, project, dataset)
    stored = last_stored_version(store, project, dataset, version)
    if stored is None:
        latest = latest_version(store, project, dataset)
        raise NotFound(f"the dataset {dataset!r} has no version {version!r}; its latest is {latest.version}")
    (found,) = _counting_purged(store, project, dataset, [stored])
    if found.purged and not allow_purged:
        raise Gone(
            f"a deletion purged {found.purged} of the {found.cases} cases of {dataset}@{found.version}; "
            "use a later version, or read the rest with allow_purged (`spanloop dataset export --allow-purged`)"
        )
    return found


def list_versions(
    store: Store, project: str, dataset: str, limit: int, before: tuple[int, str] | None = None
) -> list[Version]:
    """Return a dataset's history, newest first. `before` is a version's `changes` and `version`."""
    latest_version(store, project, dataset)
    return _counting_purged(store, project, dataset, stored_history(store, project, dataset, limit, before))


def with_parents(history: Sequence[Version]) -> list[tuple[Version, Version | None]]:
    """Pair each version of a history with the one that it was made from, if that is listed.

    It is the next in the list, unless two collectors each made a version without seeing the other's change.
    """
    return [(one, next(filter(one.follows, history[place + 1 :]), None)) for place, one in enumerate(history)]


def list_datasets(store: Store, project: str, limit: int = 1000, after: str = "") -> list[Version]:
    """Return the latest version of each dataset, by name."""
    return [latest_version(store, project, name, create=True) for name in dataset_names(store, project, limit, after)]


def _counting_purged(store: Store, project: str, dataset: str, versions: list[Version]) -> list[Version]:
    erased = changes_to_purged(store, project, dataset).values()
    return [replace(one, purged=sum(is_purged(one.within_frontier(changes)) for changes in erased)) for one in versions]
