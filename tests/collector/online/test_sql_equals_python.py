"""The store repeats two of the product's rules in SQL: the sample and `where`.

Seeded random traffic, with spans that are split over inserts and corrected, holds each equal to its Python owner.
"""

import itertools
import json
import random

import pytest

from spanloop_collector.store.rules import targets
from spanloop_collector.store.rules.versions import add_versions
from spanloop_collector.store.traces.spans import get_traces
from spanloop_evals._config import Where
from spanloop_evals._traces import in_sample
from tests.collector.online.rig import stored_rule
from tests.collector.test_trace_figures import listed, send_with_corrections
from tests.harness import span

VALUES = {
    "service": ["shop", "desk"],
    "version": ["0", "1"],
    "name": ["span 0", "span 1", "answer", "lookup"],
    "tag": ["x", "y", ["x", "y"]],
    "environment": ["production", "staging"],
    "metadata.tenant": ["acme", 7],
    "model": ["gpt-4o", "gpt-4o-mini"],
    "tool": ["lookup", "refund"],
    "kind": ["llm", "tool", "agent"],
}


@pytest.fixture(scope="module")
def traces(module_api):
    send_with_corrections(module_api, seed=2, traces=80, sessions=30)
    rng = random.Random(3)
    for trace_id in rng.sample(sorted(listed(module_api)), 50):
        metadata = {"spanloop.metadata": json.dumps({"tenant": rng.choice(VALUES["metadata.tenant"])})}
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": rng.choice(VALUES["tool"])}
        model = {"gen_ai.operation.name": "chat", "gen_ai.request.model": rng.choice(VALUES["model"])}
        late = span(trace_id, 1001, 1, attributes=tool | metadata), span(trace_id, 1002, 1, attributes=model)
        module_api.send(*late, environment=rng.choice(VALUES["environment"]))
    return get_traces(module_api.store, "default", list(listed(module_api)))


def selected(store, **keys):
    """Return how a rule with these keys selects each target that it takes."""
    add_versions(store, [rule := stored_rule(repr(keys), **keys)])
    column = "session_id" if rule.level == "session" else "trace_id"
    subjects = [row["id"] for row in store.query(f"SELECT DISTINCT {column} AS id FROM traces FINAL")]
    return {
        (each.subject, each.span_id): each.selected_by
        for each in targets.due(store, [rule], subjects, 2**63).get(rule.rule, [])
    }


def sessions_of(traces):
    ids = {trace.session_id for trace in traces.values()} - {None}
    return {id: [trace for trace in traces.values() if trace.session_id == id] for id in ids}


def matched_in_python(traces, level, where):
    if level == "span":
        spans = ((span, trace) for trace in traces.values() for span in trace.spans)
        return {(trace.trace_id, span.span_id) for span, trace in spans if where.matches_span(span, trace)}
    groups = sessions_of(traces) if level == "session" else {id: [trace] for id, trace in traces.items()}
    return {(id, "") for id, group in groups.items() if where.matches_traces(group)}


@pytest.mark.parametrize("level", ["span", "trace", "session"])
def test_where_matches_the_same_targets(module_api, traces, level):
    rng = random.Random(level)
    keys = [key for key in VALUES if key != "kind" or level == "span"]
    wheres = [{"name": name} for name in VALUES["name"]]
    combinations = [*itertools.combinations(keys, 1), *rng.sample(list(itertools.combinations(keys, 2)), 3)]
    wheres += [{key: rng.choice(VALUES[key]) for key in chosen} for chosen in combinations]
    sizes = set()
    for where in wheres:
        found = selected(module_api.store, level=level, conditions=Where(**where).conditions)
        assert found.keys() == matched_in_python(traces, level, Where(**where)), where
        sizes.add(len(found))
    assert len(sizes) > 3


@pytest.mark.parametrize("level", ["trace", "session"])
@pytest.mark.parametrize("rate", [0.1, 0.6])
def test_the_sample_and_on_error_take_the_same_targets(module_api, traces, level, rate):
    groups = sessions_of(traces) if level == "session" else {id: [trace] for id, trace in traces.items()}
    expected = {(id, ""): "error" for id, group in groups.items() if any(trace.error_spans for trace in group)}
    expected |= {(id, ""): "hash" for id in groups if in_sample(id, rate)}
    assert selected(module_api.store, level=level, sample=rate, on_error=True) == expected
    assert set(expected.values()) == {"hash", "error"}
