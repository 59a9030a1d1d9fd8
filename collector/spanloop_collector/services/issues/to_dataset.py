"""Adding the traces of an issue to a dataset."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from spanloop_collector.services.datasets.editing import MAX_TRACES_AT_ONCE, CaseCounts, add_trace_cases
from spanloop_collector.services.errors import Invalid
from spanloop_collector.services.issues.model import Cause
from spanloop_collector.services.issues.ranking import Ranking, case_issue
from spanloop_collector.services.issues.rubric import short_name
from spanloop_collector.services.trace_cases import TraceCase, cases_of_traces
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.issues.figures import Example, examples
from spanloop_collector.store.review.labels import unknown_traces
from spanloop_collector.store.traces.previews import Preview, previews_by_id
from spanloop_evals._cases import Failure, Source
from spanloop_evals._data import preview
from spanloop_evals._issues import EVALUATOR, FREE_OF, expectation, pattern_of, stems

DEFAULT_CASES = 10  # the gate needs six that change to call a fix real
_CHOSEN_FROM = 300  # the newest


def add_cause(store: Store, project: str, dataset: str, cause: Cause, base_url: str) -> CaseCounts:
    """Add the cause's stored traces as cases. Each note becomes a failure whose category is the cause's name."""
    trace_ids = cause.trace_ids[:MAX_TRACES_AT_ONCE]
    if len(unknown_traces(store, project, trace_ids)) == len(trace_ids):
        raise Invalid("none of this cause's traces is stored")
    failures: dict[str | None, list[Failure]] = defaultdict(list)
    for note in cause.notes:
        failures[note.trace_id].append(Failure(evaluator=short_name(cause), reason=note.text, category=cause.name))

    def with_notes(one: TraceCase) -> TraceCase:
        source = one.case.source or Source()
        source = source.model_copy(update={"failures": [*source.failures, *failures[source.trace_id]]})
        return one._replace(case=one.case.model_copy(update={"source": source}))

    return add_trace_cases(
        store, project, dataset, map(with_notes, cases_of_traces(store, project, trace_ids, base_url))
    )


def add_issue(
    store: Store, ranking: Ranking, project: str, dataset: str, cause: Cause, most: int, base_url: str
) -> CaseCounts:
    """Add a few varied traces of an issue as cases. Each that a detector found expects to be free of that finding."""
    if cause.signature is None:
        return add_cause(store, project, dataset, cause, base_url)
    found = examples(store, project, ranking.where, cause.members, _CHOSEN_FROM)
    chosen = _varied(found, previews_by_id(store, project, [each.trace_id for each in found]), most)
    if not chosen:
        raise Invalid("none of this issue's traces is stored")
    issue = case_issue(ranking.issue(cause, verified=False))

    def of_issue(one: TraceCase) -> TraceCase:
        source, changes = one.case.source or Source(), dict[str, Any]()
        example, failures = chosen[source.trace_id or ""], list(source.failures)
        # No check can tell whether a user would still be unhappy, so a thumbs-down is left for a judge.
        if example.detector and example.detector != "thumbs_down":
            failures.append(Failure(evaluator=EVALUATOR, reason=example.message or None, category=example.detector))
            changes = {"expected": {FREE_OF: [expectation(example.detector, example.place, example.message)]}}
        source = source.model_copy(update={"failures": failures, "issues": [issue]})
        return one._replace(case=one.case.model_copy(update={"source": source, **changes}))

    return add_trace_cases(
        store, project, dataset, map(of_issue, cases_of_traces(store, project, list(chosen), base_url))
    )


def _varied(found: Sequence[Example], told: Mapping[str, Preview], most: int) -> dict[str, Example]:
    """Choose the newest, and then each time the trace least like those chosen, in its question, failure and user."""
    left = {
        each: stems(pattern_of(f"{preview(told[each.trace_id].question, 300)} {each.message}"))
        | {each.user_id, each.detector}
        for each in found
        if each.trace_id in told
    }
    nearest, chosen = dict.fromkeys(left, 0.0), dict[str, Example]()
    while left and len(chosen) < most:
        example = min(left, key=nearest.__getitem__)
        chosen[example.trace_id], words = example, left.pop(example)
        for other, theirs in left.items():
            nearest[other] = max(nearest[other], len(words & theirs) / len(words | theirs))
    return chosen
