"""The changes that online rules make to a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spanloop_collector.services.datasets.editing import changing
from spanloop_collector.services.datasets.resolving import EDITED, merge_cases, putting, standing
from spanloop_collector.services.datasets.versions import latest_version
from spanloop_collector.store.datasets.changes import Change, NewChange, changes_to
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._cases import Case, case_id
from spanloop_evals._traces import Trace


@dataclass(frozen=True, slots=True)
class RulePart:
    """All that one rule now has to say about one trace."""

    rule: str
    trace_id: str
    rank: int  # a part supersedes those of lower rank, in whatever order they arrive
    cases: Sequence[Case] = ()  # one, or one for each span that was judged; none withdraws the rule's part
    earlier: Sequence[Trace] = ()  # the turns before this trace that the cases hold
    veto: bool = False  # the rule keeps passing traces, and this one failed: no other rule may add it either


def record_parts(store: Store, project: str, dataset: str, parts: Iterable[RulePart]) -> None:
    """Store what rules say of traces. It is safe to repeat, and leaves alone what a person has edited or removed."""
    newest = {(case_id(p.trace_id), f"rule:{p.rule}"): p for p in sorted(parts, key=lambda part: part.rank)}
    with changing(store, project, dataset) as new:
        known = changes_to(store, project, dataset, (id for id, _ in newest))
        for (id, author), part in newest.items():
            if part.cases and not part.veto:
                traces, users = [turn.trace_id for turn in part.earlier], [turn.user_id for turn in part.earlier]
                change = putting(merge_cases(part.cases), author, part.rank, traces, users)
            else:
                change = NewChange(id, author, "veto" if part.veto else "withdraw", part.rank)
            last = standing(known.get(id, ()))
            if EDITED not in last and _supersedes(change, last.get(author)):
                new.append(change)
    if new:
        latest_version(store, project, dataset, create=True, only=[change.case_id for change in new])


def _supersedes(change: NewChange, last: Change | None) -> bool:
    if last is None:
        return change.action != "withdraw"
    differs = (change.action, change.body) != (last.action, last.body)
    return change.rank > last.rank or (change.rank == last.rank and differs)
