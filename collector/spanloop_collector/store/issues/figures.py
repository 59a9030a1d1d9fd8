"""The counts behind an issue's figures. An issue is given as the ids that are merged into it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.filters import TraceFilter, current_traces, matching, time_range
from spanloop_collector.store.traces.findings import FINDINGS, OCCURRENCES

_IS_MEMBER = "found.issue IN {members:Array(String)}"
_MOST_VALUES = 200  # that are tested for one issue
_FACTS = """arrayDistinct(arrayFilter(fact -> fact.2 != '', arrayConcat(
    [('version', version), ('environment', environment)], arrayMap(x -> ('model', x), spans.model),
    arrayMap(x -> ('tool', x), spans.tool_name), arrayMap(x -> ('tag', x), tags),
    arrayMap((key, x) -> (concat('metadata.', key), x), metadata.keys, metadata.values))))"""


@dataclass(frozen=True, slots=True)
class IssueCounts:
    traces: int = 0
    users: int = 0
    sampled: int = 0  # the traces whose chance of being found is known
    estimated: float = 0  # how many traces those stand for
    first_ns: int = 0  # these three are of all time
    last_ns: int = 0
    live_ns: int = 0  # when a trace with it was last received, other than history
    detectors: Sequence[str] = ()


class Example(NamedTuple):
    trace_id: str
    span_id: str
    at_ns: int
    source: str
    name: str
    detector: str
    place: str
    message: str
    user_id: str


class Overlap(NamedTuple):
    """How many traces have a value, such as a model's name: of an issue's, and of all."""

    key: str
    value: str
    in_issue: int
    in_all: int


def count_issues(store: Store, project: str, where: TraceFilter, merged: Mapping[str, str]) -> dict[str, IssueCounts]:
    """Count the matching traces of each issue. `merged` gives the issue that took each other one in."""
    condition, parameters = _matches(store, project, where)
    rows = store.query(
        f"""
        SELECT issue, countIf(matches) AS traces, uniqExactIf(user, matches AND user != '') AS users,
            countIf(matches AND chance > 0) AS sampled, sumIf(1 / chance, matches AND chance > 0) AS estimated,
            min(ns) AS first_ns, max(ns) AS last_ns, max(live) AS live_ns,
            arraySort(groupUniqArrayIf(detector, detector != '')) AS detectors
        FROM (
            SELECT issue, at_ns AS ns, user_id AS user, if(history, 0, received_ns) AS live, {condition} AS matches,
                arrayMax((id, x) -> if(id = issue, x, 0), issues, chances) AS chance,
                kinds[indexOf(issues, issue)] AS detector
            FROM (
                SELECT trace_id, at_ns, user_id, history, received_ns, found.chance AS chances, found.detector AS kinds,
                    arrayMap(id -> transform(id, {{old:Array(String)}}, {{new:Array(String)}}, id), found.issue)
                        AS issues
                FROM {FINDINGS})
            ARRAY JOIN arrayDistinct(issues) AS issue)
        GROUP BY issue""",
        **parameters,
        old=["", *merged],
        new=["", *merged.values()],
    )
    return {row.pop("issue"): IssueCounts(**row) for row in rows}


def count_traces(store: Store, project: str, where: TraceFilter, examined_ns: int) -> int:
    """Count the matching traces that were received by a time."""
    sql, parameters = matching(store, project, where, "count() AS traces")
    return int(
        store.query(f"{sql} AND last_ns <= {{examined:UInt64}}", **parameters, examined=examined_ns)[0]["traces"]
    )


def count_around(
    store: Store, project: str, members: Collection[str], service: str, first_ns: int, edge_ns: int, examined_ns: int
) -> tuple[int, int, int]:
    """Count an issue's traces up to a time, its service's from its first up to that time, and those after it."""
    own = "origin = '' AND last_ns <= {examined:UInt64} AND at_ns >= {first:UInt64}"
    own += " AND service = {service:String}" if service else ""
    columns = "countIf(at_ns <= {edge:UInt64}) AS before, countIf(at_ns > {edge:UInt64}) AS after"
    bound = {"project": project, "edge": edge_ns, "first": first_ns, "examined": examined_ns, "service": service}
    (all,) = store.query(current_traces(store, own, columns), **bound)
    sql = f"SELECT uniqExact(trace_id) AS seen FROM {OCCURRENCES} AND {_IS_MEMBER} AND at_ns <= {{edge:UInt64}}"
    return store.query(sql, **bound, members=list(members))[0]["seen"], all["before"], all["after"]


def series(
    store: Store, project: str, where: TraceFilter, members: Collection[str], bucket_ns: int
) -> dict[int, tuple[int, int, float]]:
    """Return, by the start of each bucket: the issue's traces, those with a known chance, and what they stand for."""
    condition, parameters = _matches(store, project, where)
    rows = store.query(
        f"""
        SELECT start_ns, count() AS traces, countIf(chance > 0) AS sampled, sumIf(1 / chance, chance > 0) AS estimated
        FROM (
            SELECT any(at_ns - at_ns % {{bucket:UInt64}}) AS start_ns, max(found.chance) AS chance
            FROM {OCCURRENCES} AND {_IS_MEMBER} AND {condition} GROUP BY trace_id)
        GROUP BY start_ns""",
        **parameters,
        members=list(members),
        bucket=bucket_ns,
    )
    return {row["start_ns"]: (row["traces"], row["sampled"], row["estimated"]) for row in rows}


def examples(
    store: Store, project: str, where: TraceFilter, members: Collection[str], limit: int, offset: int = 0
) -> list[Example]:
    """Return an issue's newest traces, each with its most severe finding."""
    condition, parameters = _matches(store, project, where)
    own = ", ".join(f"found.{name} AS {name}" for name in ("span_id", "source", "name", "detector", "place", "message"))
    rows = store.query(
        f"""
        SELECT trace_id, at_ns, user_id, {own} FROM {OCCURRENCES} AND {_IS_MEMBER} AND {condition}
        ORDER BY at_ns DESC, trace_id, found.severity DESC LIMIT {{limit:UInt32}} OFFSET {{offset:UInt64}}""",
        **parameters,
        members=list(members),
        limit=limit,
        offset=offset,
    )
    return list({row["trace_id"]: Example(**row) for row in reversed(rows)}.values())[::-1]


def overlaps(
    store: Store, project: str, where: TraceFilter, members: Collection[str]
) -> tuple[list[Overlap], Overlap, int]:
    """Count the commonest values of an issue's traces, among those and among all that match.

    Also return the same counts for every trace, and how many distinct values the matching traces have.
    """
    traces, parameters = matching(store, project, where, f"trace_id, arrayPushBack({_FACTS}, ('', '')) AS facts")
    own = f"trace_id IN (SELECT trace_id FROM {OCCURRENCES} AND {_IS_MEMBER} AND found.chance > 0)"
    commonest = f"""
        SELECT arrayJoin(facts) AS fact FROM ({traces} AND {own})
        GROUP BY fact ORDER BY count() DESC, fact LIMIT {_MOST_VALUES}"""
    rows = store.query(
        f"""
        SELECT fact.1 AS key, fact.2 AS value, countIf({own}) AS in_issue, count() AS in_all
        FROM ({traces}) ARRAY JOIN facts AS fact WHERE fact IN ({commonest}) GROUP BY fact""",
        **parameters,
        members=list(members),
    )
    found = {(row["key"], row["value"]): Overlap(**row) for row in rows}
    looks = store.query(f"SELECT uniqArray(facts) AS n FROM ({traces})", **parameters)[0]["n"]
    every = found.pop(("", ""), Overlap("", "", 0, 0))
    return list(found.values()), every, looks


def users_and_times(store: Store, project: str, trace_ids: Collection[str]) -> dict[str, tuple[str, int]]:
    sql = current_traces(store, "trace_id IN {ids:Array(String)}", "trace_id, user_id, at_ns")
    rows = (row for ids in batches(trace_ids) for row in store.query(sql, project=project, ids=ids))
    return {row["trace_id"]: (row["user_id"], row["at_ns"]) for row in rows}


def _matches(store: Store, project: str, where: TraceFilter) -> tuple[str, dict[str, Any]]:
    """Return the condition that a row of `findings` is of a matching trace. Times alone need no other table."""
    if where.model_dump(include=set(TraceFilter.model_fields) - {"since", "until", "origin"}, exclude_defaults=True):
        sql, parameters = matching(store, project, where, "trace_id")
        return f"trace_id IN ({sql})", parameters
    low, high = time_range(where)
    return "(at_ns >= {low:UInt64} AND at_ns < {high:UInt64})", {"project": project, "low": low, "high": high}
