"""A/B tests: which there are, and what each arm's units came to, summed so that few rows leave the store."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.filters import FEEDBACK, TraceFilter, matching
from spanloop_collector.store.traces.outside_scores import current_outside, placed_outside
from spanloop_collector.store.traces.scores import current
from spanloop_evals._ab import RATES, Kind

MAX_CATEGORIES = 10  # a score with more is not compared


class AbTest(BaseModel):
    test: str
    arms: list[str]
    units: int
    traces: int
    first_ns: int
    last_ns: int


@dataclass(frozen=True, slots=True)
class UnitGroup:
    """Units that began in one arm and have `size` observations each of one measure."""

    arm: str
    shares: str  # the arms' intended shares when these units were first seen, as the SDK sent them
    mixed: bool  # they were seen in other arms too
    measure: Kind | Literal["traces", "unpriced", "unjudged"]
    rule: str  # with `version`, for the measures of scores. A category is in place of the version
    version: str
    size: int
    units: int
    mean: float  # of the units' sums, as is the variance
    variance: float
    first_ns: int

    @property
    def observations(self) -> int:
        return self.size * self.units


def _assignments(store: Store, project: str, where: TraceFilter) -> tuple[str, dict[str, Any]]:
    """Return a query with a row for each test of each matching trace. A trace that names no unit is one of its own."""
    traces, parameters = matching(store, project, where.model_copy(update={"origin": where.origin or "production"}))
    sql = f"""
        SELECT trace_id, at_ns, status, duration_ms, cost_usd, llm_calls, priced, choice[1] AS test, choice[2] AS arm,
            if(choice[3] = '', toString(trace_id), choice[3]) AS unit, choice[4] AS shares
        FROM ({traces}) ARRAY JOIN variants AS choice"""
    return sql, parameters


def list_tests(store: Store, project: str, where: TraceFilter, limit: int = 1000, after: str = "") -> list[AbTest]:
    """Return the tests that the matching traces took part in, by name."""
    sql, parameters = _assignments(store, project, where)
    rows = store.query(
        f"""
        SELECT test, groupArraySorted(50)(DISTINCT arm) AS arms, uniqExact(unit) AS units,
            uniqExact(trace_id) AS traces, min(at_ns) AS first_ns, max(at_ns) AS last_ns
        FROM ({sql}) WHERE test > {{after:String}} GROUP BY test ORDER BY test LIMIT {{limit:UInt32}}""",
        **parameters,
        after=after,
        limit=limit,
    )
    return [AbTest(**row) for row in rows]


def unit_groups(store: Store, project: str, test: str, where: TraceFilter) -> list[UnitGroup]:
    """Return a test's units in groups. For a rate, the units of a group also have the same sum."""
    assignments, parameters = _assignments(store, project, where)
    rows = store.query(
        f"""
        SELECT first.1 AS arm, first.2 AS shares, toBool(in_several) AS mixed, JSONExtractString(key, 1) AS measure,
            JSONExtractString(key, 2) AS rule, JSONExtractString(key, 3) AS version, toUInt64(n) AS size,
            count() AS units, avg(total) AS mean, varPopStable(total) AS variance, min(since_ns) AS first_ns
        FROM (
            SELECT argMin((arm, shares), (at_ns, trace_id)) AS first, min(arm) != max(arm) AS in_several,
                min(at_ns) AS since_ns, sumMap(measures.1, measures.2, measures.3) AS sums
            FROM ({_measured(assignments)}) GROUP BY unit
        ) ARRAY JOIN sums.1 AS key, sums.2 AS total, sums.3 AS n
        GROUP BY first, in_several, key, n, if(has({{rates:Array(String)}}, JSONExtractString(key, 1)), total, 0)""",
        **parameters,
        test=test,
        rates=list(RATES),
    )
    return [UnitGroup(**row) for row in rows]


def _measured(assignments: str) -> str:
    """Return a query for each trace of the test with its `measures`: a key in JSON, a sum, and a count."""
    categories = f"""
        SELECT name, groupUniqArray({MAX_CATEGORIES + 1})(category) AS categories FROM ({current_outside()})
        WHERE kind = 'category' GROUP BY name HAVING length(categories) <= {MAX_CATEGORIES}"""
    scores = f"""
        SELECT trace_id, groupArrayArray(arrayFilter(measure -> measure.3 > 0, own)) AS verdicts FROM (
            SELECT toString(trace_id) AS trace_id, [
                (toJSONString([if(outcome = 'error', 'unjudged', 'score'), toString(rule), toString(version)]),
                    toFloat64(outcome = 'pass'), 1.0),
                (toJSONString(['number', toString(rule), toString(version)]), ifNull(value, 0.0),
                    toFloat64(value IS NOT NULL AND outcome != 'error'))] AS own
            FROM ({current(columns="trace_id, rule, version, outcome, value, selected_by")})
            WHERE selected_by = 'hash' AND outcome != 'skipped'
            UNION ALL SELECT trace_id, arrayConcat([
                (toJSONString(['outside', name, '']), toFloat64(outcome = 'pass'),
                    toFloat64(outcome IN ('pass', 'fail'))),
                (toJSONString(['number', name, '']), number, toFloat64(kind = 'number'))],
                arrayMap(each -> (toJSONString(['category', name, each]), toFloat64(category = each),
                    toFloat64(kind = 'category')), categories)) AS own
            FROM ({placed_outside()}) o LEFT JOIN ({categories}) c USING name)
        GROUP BY trace_id"""
    votes = f"SELECT trace_id, countIf(up) AS ups, count() AS votes FROM ({FEEDBACK}) GROUP BY trace_id"
    # An arm that spares the model altogether costs nothing, which is not the same as an unknown cost.
    priced = "(cost_usd IS NOT NULL OR llm_calls = 0) AND priced"
    return f"""
        SELECT a.trace_id AS trace_id, at_ns, arm, unit, shares, arrayConcat([
            ('["traces"]', 0.0, 1.0),
            ('["errors"]', toFloat64(status = 'error'), 1.0),
            ('["latency"]', duration_ms, 1.0),
            (if({priced}, '["cost"]', '["unpriced"]'), ifNull(cost_usd, 0.0), 1.0),
            ('["feedback"]', toFloat64(ups), toFloat64(votes))], verdicts) AS measures
        FROM (SELECT * FROM ({assignments}) WHERE test = {{test:String}}) a
        LEFT JOIN ({scores}) s ON toString(a.trace_id) = s.trace_id LEFT JOIN ({votes}) v ON a.trace_id = v.trace_id"""
