"""Rows of a JSON Lines, JSON, YAML, CSV, Excel or Parquet file, as people and spreadsheets save them."""

from __future__ import annotations

import ast
import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from spanloop_evals._data.columns import column_key
from spanloop_evals._data.sheets import parquet_rows, workbook, worksheets

MAX_FILE_BYTES = 1 << 30
MAX_TITLE_ROWS = 50
_DELIMITERS = (",", ";", "\t", "|")
_SUFFIXES = {".ndjson": "jsonl", ".tsv": "csv", ".yml": "yaml", ".xlsm": "xlsx"} | {
    f".{name}": name for name in ("jsonl", "json", "csv", "yaml", "xlsx", "parquet")
}
# An apostrophe makes a spreadsheet take a cell as text. Text that already has one gets another, so reading undoes it.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")


class TableError(ValueError):
    """A file that cannot be read. The message names the file, the row and the cause."""


class NoHeader(TableError):
    """No row of a file has any of the column names that were asked for."""


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # "golden.csv, line 3", to begin a message with
    values: dict[str, Any]  # by the header or key as written; a CSV cell is stripped text, and absent if empty


@dataclass(frozen=True, slots=True)
class Table:
    rows: list[Row]
    format: str  # jsonl, json, or csv for any table whose cells are text
    delimiter: str | None = None
    sheets: tuple[str, ...] = ()  # those of a workbook that have such a header; the first was read


def format_of(name: str | os.PathLike[str]) -> str | None:
    return _SUFFIXES.get(PurePath(name).suffix.lower())


def read_table(
    path: str | os.PathLike[str], *, header: Collection[str], encoding: str | None = None, delimiter: str | None = None
) -> Table:
    """Read every row, or raise TableError.

    A CSV file's header is its first row that has one of the names in `header`. With no names, it is the first row
    that has several cells filled.
    """
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise TableError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
            data = file.read()
    except OSError as error:
        raise TableError(f"cannot read {path}: {error.strerror}") from None
    return parse_table(data, str(path), header=header, encoding=encoding, delimiter=delimiter)


def parse_table(
    data: bytes, name: str, *, header: Collection[str], encoding: str | None = None, delimiter: str | None = None
) -> Table:
    """Read every row from a file's bytes.

    The suffix of `name` gives the format; without one, the first character does.
    """
    if PurePath(name).suffix.lower() in (".xls", ".ods", ".numbers"):
        raise TableError(f"{name} is a kind of workbook that cannot be read; save it as .xlsx, or as CSV UTF-8")
    names = {column_key(title) for title in header}
    if format_of(name) == "xlsx":
        return _workbook_table(data, name, names)
    if format_of(name) == "parquet":
        return _data_table(lambda: list(parquet_rows(io.BytesIO(data))), name)
    try:
        text = data.decode(encoding or "utf-8-sig").removeprefix("\ufeff")
    except LookupError:
        raise TableError(f"there is no encoding called {encoding!r}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        advice = "save it as UTF-8, or name its encoding (such as cp1252, utf-16 or gb18030)"
        raise TableError(f"{name}, line {line}: the text is not {encoding or 'UTF-8'}; {advice}") from None
    if (format_of(name) or ("json" if text.lstrip()[:1] in "[{" else "csv")) == "csv":
        return _csv_table(text, name, names, delimiter)
    if format_of(name) == "yaml":
        return _data_table(lambda: _yaml(text), name)
    is_array = text.lstrip().startswith("[")
    return Table(list(_json_rows(text, name)), "json" if is_array else "jsonl")


def parse_json(text: str) -> Any:
    """Parse strict JSON, in which a repeated key or NaN raises ValueError."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def python_value(text: str) -> Any:
    """Return the list or dict that pandas wrote into a cell, such as `{'a': None}`, or else the text as it is.

    The text must be exactly what Python prints, so that no sentence in brackets is taken for a list.
    """
    if not text.startswith(("[", "{")) or "'" not in text:
        return text
    try:
        value = ast.literal_eval(text)
        return json.loads(json.dumps(value, allow_nan=False)) if repr(value) == text else text
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text) or []
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


def _data_table(load: Callable[[], Any], name: str) -> Table:
    """Return the table of what a library loads, with dates and other values that JSON lacks as text."""
    try:
        text = json.dumps(load(), default=str)
    except (ValueError, TypeError, OSError, RecursionError) as error:
        raise TableError(f"cannot read {name}: {error}") from None
    return Table(list(_json_rows(text, name)), "json")


def _workbook_table(data: bytes, name: str, header: set[str]) -> Table:
    try:
        sheets = worksheets(data, MAX_FILE_BYTES)
    except ValueError as error:
        raise TableError(f"cannot read {name}: {error}") from None
    header_rows = {
        title: at
        for title, rows in sheets.items()
        if (at := next((n for n, row in enumerate(rows[:MAX_TITLE_ROWS], 1) if _is_header(row, header)), None))
    }
    if not header_rows:
        raise NoHeader(f"no sheet of {name} has a header with a column among {_names(header)}")
    title, at = next(iter(header_rows.items()))
    records = [(number, [_cell(cell) for cell in row]) for number, row in enumerate(sheets[title], 1)]
    rows = _rows_under(records[at - 1], records[at:], f"{name}, sheet {title!r}, row", "give the column one")
    return Table(rows, "csv", sheets=tuple(header_rows))


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        raise ValueError(f"the key {next(a for a, b in itertools.pairwise(keys) if a == b)!r} appears twice")
    return values


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_no_constant)
_VALUE_START = re.compile(r"\S")


def _json_rows(text: str, name: str) -> Iterator[Row]:
    """Yield the rows of each JSON value in turn, so that an array, JSON Lines and indented objects all read."""
    line, counted, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        place = f"{name}, line {line}"
        try:
            value, end = _DECODER.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise TableError(f"{place}: this is not valid JSON ({error.msg}: {where}){_remedy(error)}") from None
        except ValueError as error:
            raise TableError(f"{place}: {error}") from None
        except RecursionError:
            raise TableError(f"{place}: the JSON is nested too deeply") from None
        for number, item in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"{name}, item {number}" if isinstance(value, list) else place
            if not isinstance(item, dict):
                raise TableError(f"{place}: a row must be a JSON object, not {json.dumps(item):.60}")
            yield Row(place, item)


def _remedy(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 3]
    if after == "```":
        return "; remove the Markdown fence"
    if after.startswith(("#", "//", "/*")):
        return "; JSON has no comments"
    return "; remove the comma before it" if before.endswith(",") and after.startswith(("]", "}")) else ""


def _csv_table(text: str, name: str, header: set[str], delimiter: str | None) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if delimiter is not None and len(delimiter) != 1:
        raise TableError(f"a delimiter is one character, not {delimiter!r}")
    found = [at for mark in delimiter or _DELIMITERS if (at := _find_header(text, mark, header))]
    if not found:
        top = [line for line in itertools.islice(io.StringIO(text, newline=None), 3) if line.strip()]
        begins = f"it begins {' / '.join(line.strip() for line in top)!r:.300}" if top else "it is empty"
        raise NoHeader(f"{name} has no header with a column among {_names(header)}; {begins}")
    header_line, titles, delimiter = min(found, key=lambda at: (at[0], -len(at[1])))
    advice = f"give the column one, or put quotes around text that holds {delimiter!r}"
    rows = _rows_under((header_line, titles), _records(text, name, delimiter, header_line), f"{name}, line", advice)
    return Table(rows, "csv", delimiter)


def _rows_under(
    header: tuple[int, list[str]], records: Iterable[tuple[int, list[str]]], where: str, advice: str
) -> list[Row]:
    """Return the rows of numbered lists of cells. `advice` is for a cell that has no header."""
    header_line, titles = header
    keys = sorted(column_key(title) for title in titles if title)
    if twice := [a for a, b in itertools.pairwise(keys) if a == b]:
        raise TableError(f"{where} {header_line}: two columns are called {twice[0]!r}")
    rows = []
    for line, cells in records:
        if cells and not titles[0] and cells[0].isdecimal():  # pandas numbers its rows in a column with no title
            cells[0] = ""
        if cells == titles or not any(cells):
            continue
        values = {title: cell for title, cell in itertools.zip_longest(titles, cells, fillvalue="") if cell}
        if "" in values:
            raise TableError(f"{where} {line}: the cell {values['']!r:.60} has no header; {advice}")
        rows.append(Row(f"{where} {line}", values))
    return rows


def _names(header: set[str]) -> str:
    return ", ".join(sorted(name for name in header if not name.endswith("*")))


def _is_header(cells: list[str], header: set[str]) -> bool:
    if not header:
        return sum(bool(cell.strip()) for cell in cells) > 1
    keys = [column_key(_cell(cell)) for cell in cells]
    # "input.question" and "input:json" count as "input". A name such as "input_*" counts for all that begin so.
    stems = (re.sub(r"(\.[^\W_].*|:json)$", "", key) for key in keys)
    beginnings = tuple(name[:-1] for name in header if name.endswith("*"))
    words = [column_key(cell) for cell in cells if " " not in cell.strip()]  # unlike a title above the header
    return not header.isdisjoint([*keys, *stems]) or any(word.startswith(beginnings) for word in words)


def _find_header(text: str, delimiter: str, header: set[str]) -> tuple[int, list[str], str] | None:
    # Line by line, since a title may hold a stray quote.
    for number, line in enumerate(itertools.islice(io.StringIO(text[: 1 << 20], newline=""), MAX_TITLE_ROWS), 1):
        cells = next(csv.reader([line.replace("\0", "")], delimiter=delimiter, skipinitialspace=True), [])
        if _is_header(cells, header):
            return number, [_cell(cell) for cell in cells], delimiter
    return None


def _records(text: str, name: str, delimiter: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(io.StringIO(text, newline=None), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            yield line, [_cell(cell) for cell in cells]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"{name}, line {line}: this is not valid CSV ({error}); check the row's quotes") from None


def _cell(text: str) -> str:
    text = text.strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def csv_text(rows: Iterable[Sequence[str | float]], delimiter: str = ",") -> str:
    """Return the rows as CSV in which no cell runs as a formula."""
    out = io.StringIO()
    # Quoted throughout, or a spreadsheet that splits on another separator could start a cell in mid-text.
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return out.getvalue()


def xlsx_bytes(rows: Iterable[Sequence[str]]) -> bytes:
    """Return the rows as an Excel workbook that reads back the same."""
    return workbook([[f"'{cell}" if cell != _cell(cell) else cell for cell in row] for row in rows])
