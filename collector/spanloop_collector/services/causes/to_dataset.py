"""Adding the traces of a root cause to a dataset."""

from __future__ import annotations

from collections import defaultdict

from spanloop_collector.services.causes.model import Cause
from spanloop_collector.services.causes.rubric import short_name
from spanloop_collector.services.datasets.editing import MAX_TRACES_AT_ONCE, CaseCounts, add_trace_cases
from spanloop_collector.services.errors import Invalid
from spanloop_collector.services.trace_cases import TraceCase, cases_of_traces
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.review.labels import unknown_traces
from spanloop_evals._cases import Failure, Source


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
