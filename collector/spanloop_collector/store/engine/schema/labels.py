"""People's labels, and judges' calibrations against them."""

from __future__ import annotations

from spanloop_collector.store.engine.schema.table import Table

TABLES = [
    Table(
        "labels",
        """
        project LowCardinality(String),
        trace_id FixedString(32),
        span_id String,
        session_id String,
        rule String,
        author String,
        at_ns UInt64,
        removed Bool,
        passed Nullable(Bool),
        note String,
        selected_by LowCardinality(String),
        probability Nullable(Float64)
        """,
        order_by="project, trace_id, rule, span_id, session_id, author",
    ),
    # Figures only, so that they outlive the traces.
    Table(
        "calibrations",
        "project String, evaluator String, version String, rule String, calibration_id String, at_ns UInt64,"
        " figures String",
        order_by="project, evaluator, version, calibration_id",
    ),
    # These rows quote a trace, and are deleted with it. Those from a file have no trace id.
    Table(
        "calibration_findings",
        "project String, calibration_id String, position UInt32, trace_id String, at_ns UInt64, finding String",
        order_by="project, calibration_id, position",
    ),
]
