"""The rows of files that are not text: Excel workbooks and Parquet."""

from __future__ import annotations

import datetime
import io
import zipfile
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import IO, Any

_MAX_CELL_CHARACTERS = 32_767  # Excel's limit


def worksheets(data: bytes, max_bytes: int) -> dict[str, list[list[str]]]:
    """Return the cells of each visible sheet of a workbook, as text. A formula gives its last result."""
    import openpyxl

    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > max_bytes:
            raise ValueError(f"it unpacks to over {max_bytes >> 20} MiB")
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs state a wrong size
        return {sheet.title: [list(map(_text, row)) for row in sheet.iter_rows(values_only=True)] for sheet in sheets}
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise ValueError(f"it is not an Excel workbook ({error})") from None


def workbook(rows: Sequence[Sequence[str]]) -> bytes:
    """Return a workbook of one sheet. Every cell is text, so that none is taken for a number, a date or a formula."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book, file = openpyxl.Workbook(), io.BytesIO()
    for number, row in enumerate(rows, 1):
        for column, text in enumerate(row, 1):
            if len(text) > _MAX_CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
                raise ValueError(
                    f"Excel cannot hold the {rows[0][column - 1]} of {row[0]!r:.80}, which has a control character or"
                    f" over {_MAX_CELL_CHARACTERS:,} characters; take JSON Lines or CSV"
                )
            cell = book.worksheets[0].cell(number, column, text)
            cell.data_type, cell.number_format = "s", "@"
    book.save(file)
    return file.getvalue()


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that Excel keeps
    return "" if value is None else str(value)


def parquet() -> ModuleType:
    """Return `pyarrow.parquet`, which is too large to install for everyone."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise ValueError("Parquet needs pyarrow: pip install pyarrow") from None
    module: ModuleType = pyarrow.parquet
    return module


def parquet_rows(file: IO[bytes]) -> Iterator[dict[str, Any]]:
    """Yield the rows of a Parquet file, reading a few at a time. Raises ValueError for another kind of file."""
    for batch in parquet().ParquetFile(file).iter_batches(batch_size=256):
        yield from batch.to_pylist()
