"""A/B tests: which there are, and what each arm's units came to, summed so that few rows leave the store."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Annotated, Any, get_args

import orjson
from pydantic import Field, TypeAdapter, ValidationError

from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.traces.filters import FEEDBACK, TraceFilter, matching
from spanloop_collector.store.traces.scores import current
from spanloop_evals._ab import RATES, Assigned, Kind, Observed, Units

_SHARES = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=1)]])
_NAMES = {"feedback": "thumbs_up", "errors": "error_rate", "latency": "duration_ms", "cost": "cost_usd"}


@dataclass(frozen=True, slots=True)
class Evidence:
    assigned: list[Assigned]
    observed: list[Observed]
    unpriced: int  # traces whose cost is unknown
    unjudged: dict[str, int]  # by rule: results that were errors


def _assignments(store: Store, project: str, where: TraceFilter) -> tuple[str, dict[str, Any]]:
    """A row for each test of each matching trace. A trace that names no unit is one of its own."""
    traces, parameters = matching(store, project, where.model_copy(update={"origin": where.origin or "production"}))
    sql = f"""
        SELECT trace_id, at_ns, status, duration_ms, cost_usd, llm_calls, counted, choice[1] AS test, choice[2] AS arm,
            if(choice[3] = '', toString(trace_id), choice[3]) AS unit, choice[4] AS shares
        FROM ({traces}) ARRAY JOIN variants AS choice"""
    return sql, parameters


def list_tests(store: Store, project: str, where: TraceFilter, limit: int = 1000, after: str = "") -> list[Row]:
    """By name: `test`, `arms`, `units`, `traces`, `first_ns` and `last_ns`."""
    sql, parameters = _assignments(store, project, where)
    return store.query(
        f"""
        SELECT test, groupArraySorted(50)(DISTINCT arm) AS arms, uniqExact(unit) AS units,
            uniqExact(trace_id) AS traces, min(at_ns) AS first_ns, max(at_ns) AS last_ns
        FROM ({sql}) WHERE test > {{after:String}} GROUP BY test ORDER BY test LIMIT {{limit:UInt32}}""",
        **parameters,
        after=after,
        limit=limit,
    )


def evidence(store: Store, project: str, test: str, where: TraceFilter) -> Evidence:
    assignments, parameters = _assignments(store, project, where)
    rows = store.query(
        f"""
        SELECT first.1 AS arm, first.2 AS shares, mixed, key, toUInt64(size) AS n, count() AS units,
            avg(total) AS mean, varPopStable(total) AS spread, min(since_ns) AS first_ns
        FROM (
            SELECT argMin((arm, shares), (at_ns, trace_id)) AS first, min(arm) != max(arm) AS mixed,
                min(at_ns) AS since_ns, sumMap(measures.1, measures.2, measures.3) AS sums
            FROM ({_measured(assignments)}) GROUP BY unit
        ) ARRAY JOIN sums.1 AS key, sums.2 AS total, sums.3 AS size
        GROUP BY first, mixed, key, size, if(has({{rates:Array(String)}}, JSONExtractString(key, 1)), total, 0)""",
        **parameters,
        test=test,
        rates=list(RATES),
    )
    assigned = []
    groups: dict[tuple[str, ...], dict[str, list[Units]]] = defaultdict(lambda: defaultdict(list))
    gaps: Counter[str] = Counter()
    for row in rows:
        kind, *of_rule = key = tuple(orjson.loads(row["key"]))
        if kind == "traces":
            counts = row["units"], row["units"] * row["n"]
            assigned.append(Assigned(row["arm"], _shares(row["shares"]), *counts, bool(row["mixed"]), row["first_ns"]))
        elif kind == "gap" and not row["mixed"]:
            gaps["".join(of_rule[:1])] += row["units"] * row["n"]
        elif not row["mixed"]:
            groups[key][row["arm"]].append(Units(row["n"], row["mean"], row["units"], row["spread"]))
    if not any(group.total for arm in groups.get(("cost",), {}).values() for group in arm):
        groups.pop(("cost",), None)
    observed = [
        Observed(kind, _NAMES.get(kind) or key[1], by_arm, key[2] if kind == "score" else None)
        for kind in get_args(Kind)
        for key, by_arm in sorted(groups.items())
        if key[0] == kind
    ]
    return Evidence(assigned, observed, gaps.pop("", 0), dict(gaps))


def _measured(assignments: str) -> str:
    """Each trace of the test with its `measures`: a key in JSON, a sum, and how many observations that is of."""
    scores = f"""
        SELECT trace_id, groupArray((
            toJSONString([if(outcome = 'error', 'gap', 'score'), toString(rule), toString(version)]),
            toFloat64(outcome = 'pass'), 1.0)) AS verdicts
        FROM ({current(columns="trace_id, rule, version, outcome, selected_by")})
        WHERE selected_by = 'hash' AND outcome != 'skipped' GROUP BY trace_id"""
    votes = f"SELECT trace_id, countIf(up) AS ups, count() AS votes FROM ({FEEDBACK}) GROUP BY trace_id"
    # An arm that spares the model altogether costs nothing, which is not the same as an unknown cost.
    priced = "(cost_usd IS NOT NULL OR llm_calls = 0) AND NOT has(counted.cost_usd, NULL)"
    return f"""
        SELECT a.trace_id AS trace_id, at_ns, arm, unit, shares, arrayConcat([
            ('["traces"]', 0.0, 1.0),
            ('["errors"]', toFloat64(status = 'error'), 1.0),
            ('["latency"]', duration_ms, 1.0),
            (if({priced}, '["cost"]', '["gap"]'), ifNull(cost_usd, 0.0), 1.0),
            ('["feedback"]', toFloat64(ups), toFloat64(votes))], verdicts) AS measures
        FROM (SELECT * FROM ({assignments}) WHERE test = {{test:String}}) a
        LEFT JOIN ({scores}) s ON a.trace_id = s.trace_id LEFT JOIN ({votes}) v ON a.trace_id = v.trace_id"""


def _shares(text: str) -> dict[str, float]:
    try:
        return _SHARES.validate_json(text)
    except ValidationError:
        return {}
