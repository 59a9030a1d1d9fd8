"""Reading the cases of a version, and comparing two versions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, Field

from spanloop_collector.services.datasets.resolving import case_of, label, outcome_of
from spanloop_collector.services.errors import NotFound, TooBroad
from spanloop_collector.store.datasets.changes import changes_to
from spanloop_collector.store.datasets.versions import Version, changed_between, page_of_changes
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._cases import Case, CaseDiff, case_line, diff_cases, filter_cases
from spanloop_evals._checks import prose

PAGE_BYTES = 16 * 2**20

_CASES_PER_QUERY, _FIRST_CASES = 1000, 4  # the first few tell how many fit in PAGE_BYTES
_TABLE_BYTES, _CASE_BYTES = 128 * 2**20, 1000  # the second is for a case's objects, beside its text


class CaseFilter(BaseModel):
    """Which cases to read. Every field that is given must match by any of its values, in any letter case."""

    tag: list[str] = Field(default_factory=list, max_length=50)
    difficulty: list[str] = Field(default_factory=list, max_length=50)
    category: list[str] = Field(default_factory=list, max_length=50)
    holdout: bool | None = Field(None, description="true: only the held-out 30%; false: only the others")
    outcome: Literal["pass", "fail"] | None = Field(None, description="How the case's trace went in production")
    q: str | None = Field(None, max_length=200, description="Text in the case, in any letter case")


def iter_cases(
    store: Store,
    project: str,
    version: Version,
    where: CaseFilter | None = None,
    after: str = "",
    step: int = _CASES_PER_QUERY,
) -> Iterator[Case]:
    """Yield the version's cases in order of id, reading about `step` of them at a time."""
    where = where or CaseFilter.model_validate({})
    wanted: dict[str, Sequence[str]] = {
        "tag": where.tag,
        "difficulty": where.difficulty,
        "category": where.category,
        "outcome": [where.outcome] if where.outcome else [],
    }
    labels = {kind: [label(kind, value) for value in values] for kind, values in wanted.items() if values}
    most, step = step, min(step, _FIRST_CASES)
    while True:
        found = page_of_changes(store, project, version, labels, after, step)
        cases = filter(None, (case_of(version.within_frontier(changes)) for changes in found.values()))
        for case in filter_cases(
            cases, tags=where.tag, difficulties=where.difficulty, categories=where.category, holdout=where.holdout
        ):
            if where.outcome in (None, outcome_of(case)) and (not where.q or _holds(case, where.q)):
                yield case
        if len(found) < step:
            return
        size = sum(len(change.body) for changes in found.values() for change in changes)
        after, step = max(found), max(min(step * PAGE_BYTES // (size + 1), max(most, 2 * step), _CASES_PER_QUERY), 1)
        del found


def _holds(case: Case, words: str) -> bool:
    said = case.source.model_dump(include={"output", "error", "failures"}) if case.source else None
    return (
        words.strip().casefold() in prose([case.id, case.input, case.turns, case.expected, case.tags, said]).casefold()
    )


def diff_versions(store: Store, project: str, old: Version, new: Version) -> CaseDiff:
    """Compare two versions of one dataset, reading only the cases that were touched between them."""
    touched = changed_between(store, project, old, new).values()
    diff = diff_cases(
        *(filter(None, [case_of(one.within_frontier(changes)) for changes in touched]) for one in (old, new))
    )
    return replace(diff, unchanged=new.cases - new.purged - len(diff.added) - len(diff.changed))


def get_case(store: Store, project: str, version: Version, case_id: str) -> Case:
    changes = changes_to(store, project, version.dataset, [case_id]).get(case_id, [])
    if (case := case_of(version.within_frontier(changes))) is None:
        raise NotFound(f"{version.dataset}@{version.version} has no case {case_id!r}")
    return case


def first_page(cases: Iterator[Case], limit: int) -> tuple[list[Case], bool]:
    """Return up to `limit` cases, fewer where they are long, and whether there are more."""
    page, size = list[Case](), 0
    for case in cases:
        if len(page) == limit or size > PAGE_BYTES:
            return page, True
        page.append(case)
        size += len(case_line(case))
    return page, False


def within_table_limit(cases: Iterator[Case]) -> Iterator[Case]:
    """Yield the cases for a spreadsheet, which is made whole in memory, or raise TooBroad if they are too much."""
    size = 0
    for case in cases:
        if (size := size + len(case_line(case)) + _CASE_BYTES) > _TABLE_BYTES:
            raise TooBroad(
                "that is too large for a spreadsheet here: take JSON Lines, or use `spanloop dataset export`"
            )
        yield case
