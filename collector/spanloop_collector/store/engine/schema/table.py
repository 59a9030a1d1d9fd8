"""A table or view described once, whatever the store runs on."""

from __future__ import annotations

from dataclasses import dataclass, replace

# The engine syncs nothing by default, and a merge deletes the synced parts that it replaces.
DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    columns: str  # with any skip indexes
    order_by: str  # led by project; immutable columns only
    partition_by: str | None = None
    settings: str | None = None
    shard_by: str | None = None  # on a cluster; without it, every node holds the whole table
    replacing: str | None = None  # rows with one key become one: that with the highest of this column

    def create(self) -> str:
        engine = f"ReplacingMergeTree({self.replacing})" if self.replacing else "MergeTree"
        return f"CREATE TABLE IF NOT EXISTS {self.name} {self.definition(engine)}"

    def definition(self, engine: str) -> str:
        """Return the DDL that follows the table's name. It ends in a list of settings."""
        partition = f" PARTITION BY {self.partition_by}" if self.partition_by else ""
        settings = f"{DURABLE}, {self.settings}" if self.settings else DURABLE
        return f"({self.columns}) ENGINE = {engine}{partition} ORDER BY ({self.order_by}) SETTINGS {settings}"


@dataclass(frozen=True, slots=True)
class View:
    """Fills `target` from each insert into `source`, before that insert returns."""

    source: str
    target: str
    select: str  # with {source} where the table goes

    @property
    def name(self) -> str:
        return f"fill_{self.target}"

    def create(self) -> str:
        return f"CREATE MATERIALIZED VIEW IF NOT EXISTS {self.name} {self.definition(self.source, self.target)}"

    def definition(self, source: str, target: str) -> str:
        """Return the DDL that follows the view's name, given the tables that hold the rows."""
        return f"TO {target} AS {self.select.format(source=source)}"


@dataclass(frozen=True, slots=True)
class Addition:
    """Columns and skip indexes that a later format gives a table. Its stored rows are not rewritten."""

    table: str
    columns: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    since_version: str | None = None  # an older server goes without

    def added_to(self, table: Table) -> Table:
        parts = [table.columns, *self.columns, *(f"INDEX {index}" for index in self.indexes)]
        return replace(table, columns=", ".join(parts))

    @property
    def column_changes(self) -> list[str]:
        return [f"ADD COLUMN IF NOT EXISTS {column}" for column in self.columns]

    @property
    def index_changes(self) -> list[str]:
        return [f"ADD INDEX IF NOT EXISTS {index}" for index in self.indexes]


@dataclass(frozen=True, slots=True)
class Removal:
    """A table or view that a later format does without."""

    of: Table | View


Step = Table | View | Addition | Removal


def month_of(column: str) -> str:
    """Return the SQL that partitions by the month of a column in nanoseconds."""
    return f"toYYYYMM(toDateTime(intDiv({column}, 1000000000), 'UTC'))"
