"""The numbered formats, and the tables that they come to."""

from __future__ import annotations

from spanloop_collector.store.engine.schema import admin, analysis, datasets, format_2, labels, online, spans
from spanloop_collector.store.engine.schema.table import Removal, Step, Table

LEDGER = Table("migrations", "format UInt32, applied_ns UInt64", order_by="format")

FORMATS: dict[int, list[Step]] = {
    1: [*spans.TABLES, *admin.TABLES, *online.TABLES, *labels.TABLES, *datasets.TABLES, *analysis.TABLES],
    2: format_2.STEPS,
}
FORMAT = max(FORMATS)

_STEPS = [step for steps in FORMATS.values() for step in steps]
TABLES_OF_ANY_FORMAT = [step for step in _STEPS if isinstance(step, Table)]
TABLES = [table for table in TABLES_OF_ANY_FORMAT if Removal(table) not in _STEPS]
