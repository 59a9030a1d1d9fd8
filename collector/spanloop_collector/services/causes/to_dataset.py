"""Adding the traces of a root cause to a dataset."""

from __future__ import annotations

from spanloop_collector.services.causes.model import Cause
from spanloop_collector.services.causes.rubric import short_name
from spanloop_collector.services.datasets.editing import MAX_TRACES_AT_ONCE, CaseCounts, add_trace_cases
from spanloop_collector.services.errors import Invalid
from spanloop_collector.services.trace_cases import cases_of_traces
from spanloop_collector.store.engine.connection import Store
from spanloop_evals._cases import Failure, Source


def add_cause(store: Store, project: str, dataset: str, cause: Cause, base_url: str) -> CaseCounts:
    """Add the cause's stored traces as cases. Each note becomes a failure whose category is the cause's name."""
    trace_cases = cases_of_traces(store, project, cause.trace_ids[:MAX_TRACES_AT_ONCE], base_url)
    if not trace_cases:
        raise Invalid("none of this cause's traces is stored")
    for note in cause.notes:
        if one := trace_cases.get(note.trace_id):
            source = one.case.source or Source()
            failure = Failure(evaluator=short_name(cause), reason=note.text, category=cause.name)
            source = source.model_copy(update={"failures": [*source.failures, failure]})
            trace_cases[note.trace_id] = one._replace(case=one.case.model_copy(update={"source": source}))
    return add_trace_cases(store, project, dataset, trace_cases.values())
