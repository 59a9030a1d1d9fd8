"""Counts of scores' values, summed so that few rows leave the store."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.filters import TraceFilter, matching
from spanloop_collector.store.traces.outside_scores import current_outside, placed_outside
from spanloop_evals._evaluation import Level
from spanloop_evals._statistics import Repeated, Tally

MAX_NAMES = 100
MAX_CATEGORIES = 20  # of one name; the commonest are counted

Numbers = tuple[list[Repeated], list[Repeated]]  # each value, and the mean of each trace's or session's


@dataclass(frozen=True, slots=True)
class OutsideCounts:
    name: str
    levels: list[Level]
    sources: list[str]
    scores: int
    units: int  # traces or sessions
    verdicts: list[Tally]
    numbers: Numbers
    categories: dict[str, int]
    categorized: int


def count_numbers(store: Store, units: str, parameters: dict[str, Any]) -> dict[str, Numbers]:
    """Count by name, given a query for each unit's `name`, `numbers` and `chance`. Values count to four digits."""
    rows = store.query(
        f"""
        SELECT name, entry.1 AS is_mean, chance, if(min(x) = max(x), min(x), avg(x)) AS value, count() AS times
        FROM (SELECT * FROM ({units}) WHERE notEmpty(numbers))
        ARRAY JOIN arrayPushBack(arrayMap(each -> (0, each), numbers), (1, arrayAvg(numbers))) AS entry
        WHERE isFinite(entry.2 AS x)
        GROUP BY name, is_mean, chance, floor(log10(abs(x) + 1e-300)) AS size, round(x / exp10(size), 3)""",
        **parameters,
    )
    found: dict[str, Numbers] = defaultdict(lambda: ([], []))
    for row in rows:
        found[row["name"]][row["is_mean"]].append(Repeated(float(row["value"]), row["times"], row["chance"]))
    return dict(found)


def count_on_traces(store: Store, project: str, where: TraceFilter, name: str | None = None) -> list[OutsideCounts]:
    """Count the outside scores of the matching traces, by name. The names with the most come first."""
    traces, parameters = matching(store, project, where, "toString(trace_id)")
    scores = placed_outside("1" if name is None else "name = {score_name:String}")
    return _count(store, f"SELECT * FROM ({scores}) WHERE trace_id IN ({traces})", parameters | {"score_name": name})


def count_given(store: Store, project: str, since_ns: int, until_ns: int) -> list[OutsideCounts]:
    """Count the outside scores that were given in a stretch of time, without history."""
    return _count(store, _given(), {"project": project, "since_ns": max(since_ns, 0), "until_ns": until_ns})


def worst_given(store: Store, project: str, name: str, since_ns: int, until_ns: int, limit: int) -> list[str]:
    """Return traces that failed an outside score in a stretch of time, or else those with its lowest values."""
    sql = f"""
        SELECT trace_id FROM ({placed_outside("name = {name:String}")})
        WHERE trace_id != '' AND NOT history AND given_ns BETWEEN {{since_ns:UInt64}} AND {{until_ns:UInt64}}
        ORDER BY outcome != 'fail', number, given_ns DESC LIMIT 1 BY trace_id LIMIT {{limit:UInt32}}"""
    rows = store.query(sql, project=project, name=name, since_ns=since_ns, until_ns=until_ns, limit=limit)
    return [row["trace_id"] for row in rows]


def _given() -> str:
    # A row is received after it is given, so the rows that this leaves out cannot be current ones in the stretch.
    scores = current_outside("received_ns >= {since_ns:UInt64}")
    within = "given_ns >= {since_ns:UInt64} AND given_ns < {until_ns:UInt64}"
    return f"SELECT * FROM ({scores}) WHERE NOT history AND {within}"


def _count(store: Store, scores: str, parameters: dict[str, Any]) -> list[OutsideCounts]:
    units = f"""
        SELECT name, any(level) AS of_level, any(source) AS of_source, count() AS given, 1.0 AS chance,
            countIf(outcome IN ('pass', 'fail')) AS scored, countIf(outcome = 'pass') AS passed,
            groupArrayIf(number, kind = 'number') AS numbers,
            groupArrayIf(category, kind = 'category') AS own_categories
        FROM ({scores}) GROUP BY name, subject"""
    by_name = f"""
        SELECT name, arraySort(groupUniqArray(of_level)) AS levels, arraySort(groupUniqArray(10)(of_source)) AS sources,
            sum(given) AS scores, count() AS units, sumMap([scored * 1000000 + passed], [1]) AS verdicts,
            sum(length(numbers)) AS numbered, sum(length(own_categories)) AS categorized,
            sumMap(own_categories, arrayMap(each -> 1, own_categories)) AS every_category,
            arraySlice(arrayReverseSort(arrayZip(every_category.2, every_category.1)), 1, {MAX_CATEGORIES}) AS commonest
        FROM ({units}) GROUP BY name ORDER BY scores DESC, name LIMIT {MAX_NAMES}"""
    rows = store.query(f"SELECT * EXCEPT every_category FROM ({by_name})", **parameters)
    numbers = count_numbers(store, units, parameters) if any(row["numbered"] for row in rows) else {}
    return [
        OutsideCounts(
            **{key: row[key] for key in ("name", "levels", "sources", "scores", "units", "categorized")},
            verdicts=[Tally(1, key // 10**6, key % 10**6, count) for key, count in zip(*row["verdicts"], strict=True)],
            numbers=numbers.get(row["name"], ([], [])),
            categories={category: count for count, category in row["commonest"]},
        )
        for row in rows
    ]
