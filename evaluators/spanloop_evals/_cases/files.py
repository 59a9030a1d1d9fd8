"""Dataset files: cases from rows under any column names, and cases to JSON Lines, JSON or CSV."""

from __future__ import annotations

import difflib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from spanloop_evals._cases.model import Case, case_line, distinct_cases, parse_case, stored_json
from spanloop_evals._data import Table, TableError, column_key, csv_text, parse_json, read_table

Field = tuple[str, ...]  # a path into a case, such as ("expected", "answer")

_INPUT_COLUMNS = ("query", "question", "prompt")
_ALIASES = {
    **{name: f"input.{name}" for name in _INPUT_COLUMNS},
    **dict.fromkeys(("reference_answer", "ground_truth"), "expected.answer"),
    **{name: f"context.{name}" for name in ("user_id", "session_id", "metadata")},
    "case_id": "id",
    "inputs": "input",
    "tag": "tags",
    "category": "context.metadata.category",
}
_LISTS = {("tags",), ("expected", "tools"), ("expected", "sources")}
_JSON = {
    *((name,) for name in ("turns", "limits", "context", "recorded_tools", "recorded_run", "source")),
    ("context", "metadata"),
    ("expected", "facts"),
    ("expected", "write_count"),
}
_JSON_SUFFIX = ":json"


def read_cases(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> list[Case]:
    """Read every case of a JSON Lines, JSON or CSV file, or raise a ValueError that names the bad row.

    `columns` maps a column of the file to a field of a case, as in `{"Question": "input.text"}`.
    """
    table = read_table(path, header=header_names(columns), encoding=encoding, delimiter=delimiter)
    return cases_of(table, columns)


def header_names(columns: Mapping[str, str] | None = None) -> list[str]:
    """Return the names by which the header of a dataset is known."""
    return ["input", "inputs", *_INPUT_COLUMNS, *(columns or ())]


def cases_of(table: Table, columns: Mapping[str, str] | None = None) -> list[Case]:
    mapping = {column_key(column): target for column, target in (columns or {}).items()}
    for target in mapping.values():
        if target and re.split("[.:]", target)[0] not in Case.model_fields:
            advice = f"write COLUMN=FIELD, where FIELD begins with one of {', '.join(Case.model_fields)}"
            raise TableError(f"a case has no field {target!r}; {advice}")
    found = dict.fromkeys(column for row in table.rows for column in row.values)
    if table.rows and (absent := sorted(mapping.keys() - map(column_key, found))):
        raise TableError(f"no row has the mapped column {absent[0]!r}; the columns are {', '.join(found)}")
    placed = []
    for row in table.rows:
        try:
            placed.append((row.place, _case(row.values, mapping, table.format == "csv")))
        except ValueError as error:
            raise TableError(f"{row.place}: {error}") from None
    return list(distinct_cases(placed))


def _case(values: Mapping[str, Any], mapping: Mapping[str, str], cells: bool) -> Case:
    data: dict[str, Any] = {}
    fields = {column: _field(target) for column in values if (target := mapping.get(column_key(column), column)) != ""}
    has_input = any(field == ("input",) for field, _ in fields.values())
    for column, (field, is_json) in sorted(fields.items(), key=lambda item: len(item[1][0])):
        value = values[column]
        if has_input and column_key(column) in _INPUT_COLUMNS and column_key(column) not in mapping:
            field = ("context", "metadata", field[-1])
        if value is None and field[0] != "input":
            continue
        if isinstance(value, str) and (cells or field in _LISTS):
            value = _typed(value, column, field, is_json)
        _put(data, field, value, column)
    if "input" not in data and str(data.get("format", 1)) == "1":
        advice = "fill a column called input, input.NAME, query, question or prompt, or map one to input.NAME"
        raise ValueError(f"there is no input among {', '.join(values) or 'its keys'}; {advice}")
    return parse_case(data)


@functools.lru_cache(maxsize=1024)
def _field(column: str) -> tuple[Field, bool]:
    """Return where a column goes, and whether its header says that it holds JSON."""
    is_json = column.lower().endswith(_JSON_SUFFIX)
    name = column[: -len(_JSON_SUFFIX)] if is_json else column
    key = column_key(name)
    head, *rest = _ALIASES.get(key, re.sub(r"^expected_", "expected.", key)).split(".")
    if head not in Case.model_fields:
        if close := difflib.get_close_matches(key, Case.model_fields, n=1, cutoff=0.85):
            raise ValueError(f"is {column!r} meant to be {close[0]!r}? If not, map it to a field")
        return ("context", "metadata", key), is_json
    # "input.orderId" names a parameter, so keeps its letters; "INPUT.QUESTION" was retyped as a whole.
    return (head, *(name.split(".")[1:] if name.startswith(f"{head}.") else rest)), is_json


def _typed(text: str, column: str, field: Field, is_json: bool) -> Any:
    """Return a cell's value. It stays text, unless its column holds JSON or a list."""
    if is_json or field in _JSON or (field in _LISTS and text.startswith("[")):
        try:
            return parse_json(text)
        except ValueError as error:
            advice = "mend it, or map the column to another field"
            raise ValueError(f"{column} must hold JSON, but holds {text!r:.60} ({error}); {advice}") from None
    if field in _LISTS:
        return [item.strip() for item in re.split(r"[,;|\n，；、]", text) if item.strip()]
    if field in (("input",), ("expected",)) and re.match(r'\{\s*["}]|\[\s*[\["{\]]', text):
        return _typed(text, column, field, is_json=True)
    return text


def _put(data: dict[str, Any], field: Field, value: Any, column: str) -> None:
    holder: Any = data
    for key in field[:-1]:
        holder = holder.setdefault(key, {}) if isinstance(holder, dict) else None
    if not isinstance(holder, dict) or field[-1] in holder:
        raise ValueError(f"{column} and another column both give {'.'.join(field)}")
    holder[field[-1]] = value


def dump_cases(cases: Iterable[Case], format: str = "jsonl") -> bytes:
    return b"".join(file_parts(sorted(cases, key=lambda case: case.id), format))


def file_parts(cases: Iterable[Case], format: str) -> Iterator[bytes]:
    """Yield a file of these cases, one at a time. A table's columns depend on all of its cases, so it comes whole."""
    if format == "jsonl":
        yield from (f"{case_line(case)}\n".encode() for case in cases)
    elif format == "json":
        yield b"[\n"
        for place, case in enumerate(cases):
            yield ((",\n" if place else "") + case_line(case)).encode()
        yield b"\n]\n"
    elif format in ("csv", "tsv"):
        # Excel reads UTF-8 only after a byte-order mark.
        yield csv_text(_csv_rows(list(cases)), "," if format == "csv" else "\t").encode("utf-8-sig")
    else:
        raise ValueError(f"the format is jsonl, json, csv or tsv, not {format!r}")


def _csv_rows(cases: list[Case]) -> list[list[str]]:
    rows = [case.to_json() for case in cases]
    columns: dict[str, list[str]] = {}
    for name in Case.model_fields:
        held = {index: row[name] for index, row in enumerate(rows) if name in row}
        parts: dict[str, dict[int, Any]] = {name: held} if held or name == "input" else {}
        if held and name in ("input", "expected") and all(map(_spreads, held.values())):
            parts = {}
            for index, value in held.items():
                for key, part in value.items():
                    parts.setdefault(f"{name}.{key}", {})[index] = part
        for title, values in sorted(parts.items()):
            field = _field(title)[0]
            typed = field in _JSON or field in _LISTS
            as_text = not typed and all(_reads_back(value, field) for value in values.values())
            known = field in _JSON or (typed and all(isinstance(value, list) for value in values.values()))
            cells = {index: value if as_text else stored_json(value) for index, value in values.items()}
            columns[title if as_text or known else title + _JSON_SUFFIX] = [cells.get(i, "") for i in range(len(rows))]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _spreads(value: Any) -> bool:
    """Tell whether an object can take a column for each key, and be read back the same."""
    if not isinstance(value, dict) or not value:
        return False
    return all(re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", key) and part is not None for key, part in value.items())


def _reads_back(value: Any, field: Field) -> bool:
    if not isinstance(value, str) or not value or value != value.strip() or re.search(r"[\r\0]", value):
        return False
    return len(field) > 1 or not value.startswith(("{", "["))
