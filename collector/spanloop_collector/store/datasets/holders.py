"""Finding the cases, runs and trials that hold a trace's or a user's data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_evals._traces import CASE_ID, RUN_ID

_ARRAYS = ("trace_ids", "user_ids", "case_ids")


class TrialTurn(NamedTuple):
    """The root span that an experiment put around one turn of a trial."""

    trace_id: str
    span_id: str
    run_id: str
    case_id: str
    user_id: str


def cases_holding(
    store: Store,
    project: str,
    trace_ids: Iterable[str] = (),
    user_ids: Iterable[str] = (),
    case_ids: Iterable[str] = (),
) -> set[tuple[str, str]]:
    """Return the dataset and id of each case, in any version, that has one of these traces, users or ids."""
    sql = "SELECT DISTINCT dataset, case_id FROM dataset_changes WHERE (body != '' OR notEmpty(pieces))"
    wanted = {"trace_ids": trace_ids, "user_ids": user_ids, "case_id": case_ids}
    return {(row["dataset"], row["case_id"]) for row in _having_any(store, project, sql, wanted)}


def runs_holding(
    store: Store, project: str, trace_ids: Iterable[str], user_ids: Iterable[str], case_ids: Iterable[str]
) -> set[str]:
    """Return the ids of the runs that have one of these traces, users or cases."""
    wanted = {"trace_ids": trace_ids, "user_ids": user_ids, "case_ids": case_ids}
    return {row["run_id"] for row in _having_any(store, project, "SELECT DISTINCT run_id FROM runs WHERE 1", wanted)}


def trial_turns(store: Store, project: str, **wanted: Iterable[str]) -> set[TrialTurn]:
    """Return the turns that have any of the given values of `trace_id`, `run_id`, `case_id` or `session_id`."""
    sql = f"""
        SELECT trace_id, span_id, {_of_trial(1, RUN_ID)} AS run_id, {_of_trial(2, CASE_ID)} AS case_id, user_id
        FROM spans PREWHERE origin = 'experiment' AND parent_id = '' WHERE case_id != ''"""
    return {TrialTurn(**row) for row in _having_any(store, project, sql, wanted)}


def experiment_traces(store: Store, project: str, trace_ids: Iterable[str]) -> set[str]:
    """Return those of the traces that an experiment made."""
    sql = "SELECT DISTINCT trace_id FROM spans WHERE origin = 'experiment'"
    fitting = (
        id for id in trace_ids if len(id.encode()) == 32
    )  # a run can list any text, which the column would refuse
    return {row["trace_id"] for row in _having_any(store, project, sql, {"trace_id": fitting})}


def sessions_of(store: Store, project: str, trace_ids: Iterable[str]) -> set[str]:
    """Return every session id that a span of these traces names."""
    sql = "SELECT DISTINCT session_id FROM spans WHERE session_id != ''"
    return {row["session_id"] for row in _having_any(store, project, sql, {"trace_id": trace_ids})}


def _of_trial(place: int, key: str) -> str:
    """Return SQL for the run's id or the case's. A row of format 1 has them only among its attributes."""
    attribute = f"JSONExtractString(attribute_values, indexOf(JSONExtract(attribute_keys, 'Array(String)'), '{key}'))"
    return f"if(more_facts = '', {attribute}, JSONExtractString(more_facts, 'trial', {place}))"


def _having_any(store: Store, project: str, select: str, wanted: dict[str, Iterable[str]]) -> Iterator[Row]:
    """Yield the rows in which a column has one of its wanted values."""
    for column, values in wanted.items():
        bound = "{ids:Array(String)}"
        condition = f"hasAny({column}, {bound})" if column in _ARRAYS else f"{column} IN {bound}"
        for ids in batches(values):
            yield from store.query(
                f"{select} AND project = {{project:String}} AND {condition}", project=project, ids=ids
            )
