"""An embedded store with rows in every table, whatever its columns, and a way to compare two stores."""

from spanloop_collector.store.engine.schema.formats import TABLES
from spanloop_collector.store.traces.summaries import LIVE_JOB, set_position

_JANUARY_NS, _MONTH_NS = 1_767_225_600 * 10**9, 31 * 86400 * 10**9


def fill(store, rows=30):
    """Random values, with any bytes in strings and any bits in floats, in two monthly partitions."""
    for table in TABLES:
        columns = {row["name"]: row["type"] for row in store.query(f"DESCRIBE TABLE {table.name}")}
        shape = ", ".join(f"`{name}` {kind}" for name, kind in columns.items())
        values = ", ".join(_value(name) for name in columns)
        store.command(
            f"INSERT INTO {table.name} SELECT {values} FROM generateRandom({{shape:String}}, 1, 20, 3) LIMIT {rows}",
            shape=shape,
        )
    set_position(store, LIVE_JOB, str(2**63))  # random spans are not ones to summarise


def _value(column):
    if column.endswith("_ns") and "." not in column:
        return f"{_JANUARY_NS} + `{column}` % 2 * {_MONTH_NS}"
    return f"lower(hex(cityHash64(`{column}`)))" if column in ("span_id", "parent_id") else f"`{column}`"


def contents(store):
    """Each table's rows as sorted bytes."""
    select = "SELECT hex(formatRow('RowBinary', *)) AS row FROM {} {}"
    return {
        table.name: sorted(
            row["row"] for row in store.query(select.format(table.name, "FINAL" * bool(table.replacing)))
        )
        for table in TABLES
    }
