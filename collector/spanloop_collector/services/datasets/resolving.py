"""From a case to the change that stores it, and from a case's changes back to the case."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Literal

from spanloop_collector.services.errors import Invalid
from spanloop_collector.store.datasets.changes import Change, NewChange
from spanloop_evals._cases import Case, case_line

MAX_ID_LENGTH = 200

# The authors of changes. The others are "rule:NAME".
EDITED = "edited"  # a person wrote, imported, edited or removed the case, which overrides all other authors
ADDED = "picked"  # a person added the trace as it was, and rules may still add their failures


def change_for(
    case: Case, author: str, rank: int = 0, trace_ids: Iterable[str] = (), user_ids: Iterable[str | None] = ()
) -> NewChange:
    """Return the change that stores a case. `trace_ids` and `user_ids` are those of its earlier turns."""
    if len(case.id) > MAX_ID_LENGTH:
        raise Invalid(f"the id {case.id[:40]!r}... is longer than {MAX_ID_LENGTH} characters")
    labels: dict[str, list[str]] = {
        "tag": case.tags,
        "difficulty": [case.difficulty or ""],
        "category": case.categories,
        "outcome": [outcome_of(case) or ""],
    }
    return NewChange(
        case.id,
        author,
        "put",
        rank,
        case_line(case),
        labels=[label(kind, value) for kind, values in labels.items() for value in values if value],
        trace_ids=sorted(filter(None, {*trace_ids, case.source.trace_id if case.source else None})),
        user_ids=sorted(filter(None, {*user_ids, case.context.user_id})),
    )


def label(kind: str, value: str) -> str:
    return f"{kind}:{value.casefold()}"


def outcome_of(case: Case) -> Literal["pass", "fail"] | None:
    """Return how the case went in production, or None if it came from no trace."""
    if case.source and (case.source.failures or case.source.error):
        return "fail"
    return "pass" if case.source and case.source.trace_id else None


def latest_by_author(changes: Iterable[Change]) -> dict[str, Change]:
    """Return each author's latest change to a case."""
    return {change.author: change for change in _in_order(changes)}


def effective_changes(changes: Sequence[Change]) -> list[Change]:
    """Return the changes whose bodies make up the case. There are none if it is not in the dataset.

    Once a person has changed the case, these are the last change to the whole of it and the edits of fields since.
    An edit that follows a removal was made without seeing it, so the case stays removed.
    """
    if by_hand := _in_order(change for change in changes if change.author == EDITED):
        start = max((place for place, change in enumerate(by_hand) if change.edited_fields is None), default=0)
        return by_hand[start:] if by_hand[start].action == "put" else []
    last = latest_by_author(changes)
    if ADDED not in last and any(change.action == "veto" for change in last.values()):
        return []
    return [change for change in last.values() if change.action == "put"]


def _in_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda one: (one.author, one.rank, one.written_ns, one.writer, one.position))


def is_purged(changes: Sequence[Change]) -> bool:
    """Tell whether the changes made a case that a deletion has since erased."""
    return any(change.purged for change in effective_changes(changes))


def case_of(changes: Sequence[Change]) -> Case | None:
    """Return the case that the changes come to, or None if it is absent or erased."""
    effective = effective_changes(changes)
    if not effective or any(change.purged for change in effective):
        return None
    if effective[0].author != EDITED:
        return merge_cases([Case.model_validate(json.loads(change.body)) for change in effective])
    data = json.loads(effective[0].body)
    for edit in effective[1:]:
        fields = edit.edited_fields or []
        data = {name: value for name, value in data.items() if name not in fields}
        data |= {name: value for name, value in json.loads(edit.body).items() if name in fields}
    return Case.model_validate(data)


def merge_cases(cases: Sequence[Case]) -> Case:
    """Return the fullest of several cases of one trace, with the failures of them all."""

    def fullness(case: Case) -> tuple[int, int, bool]:
        of_span = case.source is not None and any(failure.span_kind for failure in case.source.failures)
        return len(case.turns), len(case.recorded_tools), not of_span

    fullest = max(cases, key=fullness)
    if len(cases) == 1 or fullest.source is None:
        return fullest
    failures = dict.fromkeys(failure for case in cases if case.source for failure in case.source.failures)
    return fullest.model_copy(update={"source": fullest.source.model_copy(update={"failures": list(failures)})})
