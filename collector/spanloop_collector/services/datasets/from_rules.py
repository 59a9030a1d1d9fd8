"""The changes that online rules make to a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from spanloop_collector.services.datasets.editing import changing
from spanloop_collector.services.datasets.resolving import EDITED, change_for, latest_by_author, merge_cases
from spanloop_collector.services.datasets.versions import latest_version
from spanloop_collector.store.datasets.changes import Change, NewChange, changes_to, labelled_cases
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._cases import Case, case_id
from spanloop_evals._traces import Trace

_ISSUE = "issue:"  # begins a label


@dataclass(frozen=True, slots=True)
class RuleContribution:
    """All that one rule now has to say about one trace."""

    rule: str
    trace_id: str
    rank: int  # a contribution supersedes those of lower rank, in whatever order they arrive
    cases: Sequence[Case] = ()  # one, or one for each span that was judged; none withdraws the rule's contribution
    earlier: Sequence[Trace] = ()  # the turns before this trace that the cases hold
    veto: bool = False  # the rule keeps passing traces, and this one failed: no other rule may add it either
    issue: str | None = None  # where the rule keeps only so many cases of each


def record_contributions(store: Store, project: str, dataset: str, contributions: Iterable[RuleContribution]) -> None:
    """Store what rules say of traces. It is safe to repeat, and leaves alone what a person has edited or removed."""
    newest = {
        (case_id(one.trace_id), f"rule:{one.rule}"): one
        for one in sorted(contributions, key=lambda contribution: contribution.rank)
    }
    with changing(store, project, dataset) as new:
        known = changes_to(store, project, dataset, (id for id, _ in newest))
        for (id, author), contribution in newest.items():
            if contribution.cases and not contribution.veto:
                traces, users = (
                    [turn.trace_id for turn in contribution.earlier],
                    [turn.user_id for turn in contribution.earlier],
                )
                change = change_for(merge_cases(contribution.cases), author, contribution.rank, traces, users)
                if contribution.issue:
                    change = replace(change, labels=[*change.labels, _ISSUE + contribution.issue])
            else:
                change = NewChange(id, author, "veto" if contribution.veto else "withdraw", contribution.rank)
            last = latest_by_author(known.get(id, ()))
            if EDITED not in last and _supersedes(change, last.get(author)):
                new.append(change)
    if new:
        latest_version(store, project, dataset, create=True, only=[change.case_id for change in new.changes])


def cases_by_issue(store: Store, project: str, dataset: str, rule: str) -> dict[str, set[str]]:
    """Return the ids of the cases that a rule keeps under `cases_per_issue`, by issue."""
    return labelled_cases(store, project, dataset, f"rule:{rule}", _ISSUE)


def _supersedes(change: NewChange, last: Change | None) -> bool:
    if last is None:
        return change.action != "withdraw"
    differs = (change.action, change.body) != (last.action, last.body)
    return change.rank > last.rank or (change.rank == last.rank and differs)
