"""An embedded store with rows in every table, whatever its columns, and a way to compare two stores."""

from spanloop_collector.store.engine.migrations import TABLES, VIEWS

_FILLED_BY_VIEWS = {view.target for view in VIEWS}
_OWN = [table for table in TABLES if table.name not in _FILLED_BY_VIEWS]
_JANUARY_NS, _MONTH_NS = 1_767_225_600 * 10**9, 31 * 86400 * 10**9


def fill(store, rows=30):
    """Random values, with any bytes in strings and any bits in floats, in two monthly partitions."""
    for table in _OWN:
        columns = {row["name"]: row["type"] for row in store.query(f"DESCRIBE TABLE {table.name}")}
        shape = ", ".join(f"`{name}` {kind}" for name, kind in columns.items())
        values = ", ".join(_value(name) for name in columns)
        store.command(
            f"INSERT INTO {table.name} SELECT {values} FROM generateRandom({{shape:String}}, 1, 20, 3) LIMIT {rows}",
            shape=shape,
        )


def _value(column):
    if column.endswith("_ns"):
        return f"{_JANUARY_NS} + `{column}` % 2 * {_MONTH_NS}"
    return f"lower(hex(cityHash64(`{column}`)))" if column in ("span_id", "parent_id") else f"`{column}`"


def contents(store):
    """Each table's rows as sorted bytes; of a table that a view fills, the distinct keys."""
    rows = {table.name: f"SELECT hex(formatRow('RowBinary', *)) AS row FROM {table.name}" for table in _OWN}
    keys = {
        table.name: f"SELECT DISTINCT hex(formatRow('RowBinary', {table.order_by})) AS row FROM {table.name}"
        for table in TABLES
        if table.name in _FILLED_BY_VIEWS
    }
    return {name: sorted(row["row"] for row in store.query(sql)) for name, sql in {**rows, **keys}.items()}
