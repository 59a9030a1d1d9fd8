"""Rows of any number, written as JSON Lines, CSV or Parquet in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import IO, Any, Literal

import orjson

from spanloop_evals._data.sheets import parquet
from spanloop_evals._data.tables import csv_text
from spanloop_evals._data.values import text_of

_BATCH_BYTES = 8 * 2**20

_Columns = dict[str, set[type]]


def write_rows(rows: Iterable[dict[str, Any]], file: IO[bytes], format: Literal["jsonl", "csv", "parquet"]) -> None:
    """Write the rows. A table's columns depend on all of them, so those wait in a temporary file first."""
    if format == "jsonl":
        file.writelines(orjson.dumps(row) + b"\n" for row in rows)
        return
    if format == "parquet":
        parquet()  # fails now if it must, and not after the last row
    columns: _Columns = {}
    with TemporaryFile() as waiting:
        for row in rows:
            for key, value in row.items():
                columns.setdefault(key, set()).add(type(value))
            waiting.write(orjson.dumps(row) + b"\n")
        waiting.seek(0)
        batches = (
            [orjson.loads(line) for line in lines] for lines in iter(lambda: waiting.readlines(_BATCH_BYTES), [])
        )
        (_write_csv if format == "csv" else _write_parquet)(batches, columns, file)


def _write_csv(batches: Iterator[list[dict[str, Any]]], columns: _Columns, file: IO[bytes]) -> None:
    if columns:
        file.write(csv_text([list(columns)]).encode("utf-8-sig"))  # Excel reads UTF-8 only after a byte-order mark
    for rows in batches:
        file.write(csv_text([_cell(row.get(key)) for key in columns] for row in rows).encode())


def _cell(value: Any) -> str | float:
    return value if isinstance(value, (int, float)) else text_of(value)


def _write_parquet(batches: Iterator[list[dict[str, Any]]], columns: _Columns, file: IO[bytes]) -> None:
    """Write a column as booleans or numbers if all of its values are, and else as text, with JSON for the rest."""
    import pyarrow

    def type_of(types: set[type]) -> Any:
        types = types - {type(None)}
        if types and types <= {int, float}:
            return pyarrow.int64() if types == {int} else pyarrow.float64()
        return pyarrow.bool_() if types == {bool} else pyarrow.string()

    schema = pyarrow.schema([(key, type_of(types)) for key, types in columns.items()])
    texts = [field.name for field in schema if field.type == pyarrow.string()]
    with parquet().ParquetWriter(file, schema, compression="zstd") as writer:
        for rows in batches:
            for row in rows:
                row |= {key: text_of(row[key]) for key in texts if row.get(key) is not None}
            writer.write_table(pyarrow.Table.from_pylist(rows, schema))
