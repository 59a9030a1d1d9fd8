"""Reading data from outside: JSON values, tables in files, and the errors of validation."""

from spanloop_evals._data.tables import Row, Table, TableError, column_key, csv_text, format_of, parse_json, read_table
from spanloop_evals._data.validation import first_problem
from spanloop_evals._data.values import (
    MAX_COUNT,
    as_dict,
    as_list,
    canonical,
    count,
    dig,
    first,
    indexed,
    label,
    number,
    parse,
    parse_structure,
    preview,
    text_of,
    under,
)

__all__ = [
    "MAX_COUNT",
    "Row",
    "Table",
    "TableError",
    "as_dict",
    "as_list",
    "canonical",
    "column_key",
    "count",
    "csv_text",
    "dig",
    "first",
    "first_problem",
    "format_of",
    "indexed",
    "label",
    "number",
    "parse",
    "parse_json",
    "parse_structure",
    "preview",
    "read_table",
    "text_of",
    "under",
]
