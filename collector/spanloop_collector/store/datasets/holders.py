"""Finding the cases and runs that hold a trace's or a user's data, even after the traces have expired."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from spanloop_collector.store.engine.batches import batches
from spanloop_collector.store.engine.connection import Row, Store


def cases_holding(
    store: Store,
    project: str,
    trace_ids: Iterable[str] = (),
    user_ids: Iterable[str] = (),
    case_ids: Iterable[str] = (),
) -> set[tuple[str, str]]:
    """Return the dataset and id of each case, in any version, that has one of these traces, users or ids."""
    sql = "SELECT DISTINCT dataset, case_id FROM dataset_changes WHERE body != ''"
    wanted = {"trace_ids": trace_ids, "user_ids": user_ids, "[case_id]": case_ids}
    return {(row["dataset"], row["case_id"]) for row in _having_any(store, project, sql, wanted)}


def runs_holding(
    store: Store, project: str, trace_ids: Iterable[str], user_ids: Iterable[str], case_ids: Iterable[str]
) -> set[str]:
    """Return the ids of the runs that have one of these traces, users or cases."""
    wanted = {"trace_ids": trace_ids, "user_ids": user_ids, "case_ids": case_ids}
    return {row["run_id"] for row in _having_any(store, project, "SELECT DISTINCT run_id FROM runs WHERE 1", wanted)}


def _having_any(store: Store, project: str, select: str, wanted: dict[str, Iterable[str]]) -> Iterator[Row]:
    for column, values in wanted.items():
        for ids in batches(values):
            sql = f"{select} AND project = {{project:String}} AND hasAny({column}, {{ids:Array(String)}})"
            yield from store.query(sql, project=project, ids=ids)
