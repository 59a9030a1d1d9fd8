"""A ClickHouse cluster: every table is replicated, and one with `shard_by` is also spread over the shards.

The name that queries use is then a Distributed table, over NAME_local on each node.
"""

from __future__ import annotations

from typing import Any

from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.address import Address
from spanloop_collector.store.engine.remote import SERVER_SETTINGS, Server
from spanloop_collector.store.engine.schema.formats import TABLES_OF_ANY_FORMAT
from spanloop_collector.store.engine.schema.table import Addition, Removal, Step, View

CLUSTER_SETTINGS: dict[str, Any] = {
    **SERVER_SETTINGS,
    # An insert returns once a majority of each shard's replicas has it.
    "distributed_foreground_insert": 1,
    "insert_quorum": "auto",
    "insert_quorum_parallel": 1,
    "insert_quorum_timeout": 20_000,  # milliseconds; less than a sender is kept waiting
    # Parallel quorum inserts rule out sequential consistency, so reads go to the replica that took the writes,
    # and fail rather than come from a stale one or from some of the shards.
    "select_sequential_consistency": 0,
    "load_balancing": "in_order",
    "max_replica_delay_for_distributed_queries": 10,
    "fallback_to_stale_replicas_for_distributed_queries": 0,
    "skip_unavailable_shards": 0,
    # Subqueries see every shard, so answers hold wherever a row lies, as after a shard is added.
    "distributed_product_mode": "global",
    "prefer_global_in_and_join": 1,
    "optimize_skip_unused_shards": 0,
}

# A replicated table drops a block that it has seen before, even if those rows were deleted since.
# Reads count a repeated row once anyway.
_KEEP_REPEATS = "replicated_deduplication_window = 0"
_SYNC_FETCHES = "min_compressed_bytes_to_fsync_after_fetch = 1"  # or a replica's copy of a part is not synced

_SHARDED = {table.name for table in TABLES_OF_ANY_FORMAT if table.shard_by}


def statements(step: Step, database: str, cluster: str) -> list[str]:
    """Return the DDL of one step of a migration. Each node fills in its own {shard} and {replica} macros."""

    def create(kind: str, name: str) -> str:
        return f"CREATE {kind} IF NOT EXISTS `{database}`.{name} ON CLUSTER '{cluster}'"

    def local_table(table: str) -> str:
        return f"`{database}`.{_local(table)}"

    def alter(table: str, changes: list[str]) -> list[str]:
        return [f"ALTER TABLE `{database}`.{table} ON CLUSTER '{cluster}' {', '.join(changes)}"] if changes else []

    if isinstance(step, Removal):
        names = dict.fromkeys([step.of.name, _local(step.of.name)])
        return [f"DROP TABLE IF EXISTS `{database}`.{name} ON CLUSTER '{cluster}' SYNC" for name in names]
    if isinstance(step, Addition):
        return [
            *alter(_local(step.table), step.column_changes + step.index_changes),
            *alter(step.table, step.column_changes if step.table in _SHARDED else []),
        ]
    if isinstance(step, View):
        definition = step.definition(local_table(step.source), local_table(step.target))
        return [f"{create('MATERIALIZED VIEW', step.name)} {definition}"]
    group = "{shard}" if step.shard_by else "all"
    place = f"'/spanloop/{cluster}/{database}/{step.name}/{group}', '{{shard}}-{{replica}}'"
    engine = (
        f"ReplicatedReplacingMergeTree({place}, {step.replacing})"
        if step.replacing
        else f"ReplicatedMergeTree({place})"
    )
    created = [f"{create('TABLE', _local(step.name))} {step.definition(engine)}, {_KEEP_REPEATS}, {_SYNC_FETCHES}"]
    if step.shard_by:
        distributed = f"Distributed('{cluster}', '{database}', '{_local(step.name)}', {step.shard_by})"
        created.append(f"{create('TABLE', step.name)} AS {local_table(step.name)} ENGINE = {distributed}")
    return created


def _local(table: str) -> str:
    return f"{table}_local" if table in _SHARDED else table


class Cluster(Server):
    def __init__(self, address: Address, name: str) -> None:
        self.name = name
        self.settings = {**CLUSTER_SETTINGS, "distributed_ddl_task_timeout": address.timeout_seconds}
        super().__init__(address)

    def physical(self, table: str) -> str:
        # A table that is whole on every node replicates its own changes.
        return f"{_local(table)} ON CLUSTER '{self.name}'" if table in _SHARDED else table

    def statements(self, step: Step) -> list[str]:
        return statements(step, self.address.database, self.name)

    def create_database(self) -> None:
        self._command(f"CREATE DATABASE IF NOT EXISTS `{self.address.database}` ON CLUSTER '{self.name}'")

    def _check_layout(self) -> None:
        super()._check_layout()
        if not self._command("SELECT count() FROM system.clusters WHERE cluster = {name:String}", name=self.name):
            raise StoreError(f"ClickHouse at {self.address} has no cluster named {self.name} in its remote_servers")
