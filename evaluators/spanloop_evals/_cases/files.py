"""Dataset files: cases from rows under any column names."""

from __future__ import annotations

import difflib
import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spanloop_evals._cases import other_tools
from spanloop_evals._cases.model import Case, distinct_cases, parse_case
from spanloop_evals._data import (
    ANSWER_COLUMNS,
    QUESTION_COLUMNS,
    REFERENCE_COLUMNS,
    Row,
    Table,
    TableError,
    column_key,
    dig,
    format_of,
    parse_json,
    python_value,
    read_table,
)

Field = tuple[str, ...]  # a path into a case, such as ("expected", "answer")

# Each of these is a parameter of its own, even beside another. Any other name for a question counts only where the
# row has no input, as a file with both was always read that way.
_INPUT_COLUMNS = ("query", "question", "prompt")
_SINGULAR = {"questions": "question", "queries": "query", "prompts": "prompt"}
_ALIASES = {
    **{name: f"input.{name}" for name in _INPUT_COLUMNS},
    **dict.fromkeys(("reference_answer", "ground_truth"), "expected.answer"),
    **{name: f"context.{name}" for name in ("user_id", "session_id", "metadata")},
    "case_id": "id",
    "inputs": "input",
    "tag": "tags",
    "category": "context.metadata.category",
}
LIST_FIELDS = {("tags",), ("expected", "tools"), ("expected", "sources")}
JSON_FIELDS = {
    *((name,) for name in ("turns", "limits", "context", "recorded_tools", "recorded_run", "source")),
    ("context", "metadata"),
    ("expected", "facts"),
    ("expected", "write_count"),
}
JSON_SUFFIX = ":json"


@dataclass(frozen=True, slots=True)
class DatasetFile:
    """The cases of a file, and how they were read."""

    cases: list[Case]
    fields: dict[str, list[str]]  # by column, where it went
    table: Table
    rows: int

    def placement(self) -> str:
        """Say which column went where."""
        return "; ".join(f"{column} → {' and '.join(fields)}" for column, fields in self.fields.items())

    def remarks(self) -> list[str]:
        """Return what the reader should know of how the file was read."""
        remarks = []
        if self.table.delimiter not in (None, ","):
            remarks.append(f"Read with {self.table.delimiter!r} between the cells.")
        if len(self.table.sheets) > 1:
            first, *others = map(repr, self.table.sheets)
            remarks.append(
                f"Read the sheet {first}, and not {' or '.join(others)}; save another on its own to read it."
            )
        return remarks

    @property
    def expects_nothing(self) -> bool:
        return all(case.expected in (None, {}) and not case.source for case in self.cases)


def read_cases(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> list[Case]:
    """Read every case of a file, or raise a ValueError that names the bad row.

    `columns` maps a column of the file to a field of a case, as in `{"Question": "input.text"}`.
    """
    return read_dataset(path, columns, encoding, delimiter).cases


def read_dataset(
    path: str | os.PathLike[str], columns: Mapping[str, str] | None, encoding: str | None, delimiter: str | None
) -> DatasetFile:
    return dataset_of(read_table(path, header=header_names(columns), encoding=encoding, delimiter=delimiter), columns)


def is_file(name: str) -> bool:
    """Tell whether a name is a file's. One that looks like a path is, so that a missing file is reported as such."""
    path = Path(name)
    return (path.exists() and not path.is_dir()) or format_of(name) is not None or path.name != name


def header_names(columns: Mapping[str, str] | None = None) -> list[str]:
    """Return the names by which the header of a dataset is known."""
    return ["input", "inputs", *QUESTION_COLUMNS, *other_tools.HEADER_NAMES, *(columns or ())]


def dataset_of(table: Table, columns: Mapping[str, str] | None = None) -> DatasetFile:
    mapping = {column_key(column): target for column, target in (columns or {}).items()}
    for target in mapping.values():
        if target and re.split("[.:]", target)[0] not in Case.model_fields:
            advice = f"write COLUMN=FIELD, where FIELD begins with one of {', '.join(Case.model_fields)}"
            raise TableError(f"a case has no field {target!r}; {advice}")
    rows = list(other_tools.rows_within(table.rows))
    is_promptfoo = any(column.startswith("__expected") for row in rows for column in row.values)
    reader = _RowReader(mapping, table.format == "csv", _reference_columns(rows))
    placed, failure = [], None
    for row in rows:
        try:
            placed.append((row.place, reader.case(other_tools.shaped(row.values, is_promptfoo))))
        except ValueError as error:
            failure = TableError(f"{row.place}: {error}")
            break
    found = dict.fromkeys([*(column for row in rows for column in row.values), *reader.columns])
    if rows and (absent := sorted(mapping.keys() - map(column_key, found))):
        raise TableError(f"no row has the mapped column {absent[0]!r}; the columns are {', '.join(found)}")
    if failure:
        raise failure
    return DatasetFile(list(distinct_cases(placed)), reader.fields, table, len(rows))


def _reference_columns(rows: list[Row]) -> bool:
    """Tell whether any row has a column that is a reference by its very name."""
    return not set(REFERENCE_COLUMNS).isdisjoint(map(column_key, {column for row in rows for column in row.values}))


class _RowReader:
    """Makes a case of each row, and notes where its columns went."""

    def __init__(self, mapping: Mapping[str, str], is_text: bool, has_references: bool) -> None:
        self._mapping, self._is_text, self._has_references = mapping, is_text, has_references
        self.columns: dict[str, None] = {}
        self.fields: dict[str, list[str]] = {}

    def case(self, row: other_tools.Shaped) -> Case:
        self.columns |= dict.fromkeys(row.values)
        data: dict[str, Any] = {}
        # Our own CSV says which columns hold JSON, so in it a text that looks like a list is a text.
        from_pandas = self._is_text and "format:json" not in row.values
        for column, (field, is_json) in sorted(self._fields(row).items(), key=lambda item: len(item[1][0])):
            value = row.values[column]
            if value is None and field[0] != "input":
                continue
            if isinstance(value, str) and from_pandas:
                value = python_value(value)
            if isinstance(value, str) and (self._is_text or field in LIST_FIELDS):
                value = _typed(value, column, field, is_json)
            _put(data, field, value, column)
            self._note(column, ".".join(field))
        if "input" not in data and str(data.get("format", 1)) == "1":
            advice = "fill a column called input, input.NAME, query, question or prompt, or map one to input.NAME"
            raise ValueError(f"there is no input among {', '.join(row.values) or 'its keys'}; {advice}")
        return self._with_reference(parse_case(data), row)

    def _fields(self, row: other_tools.Shaped) -> dict[str, tuple[Field, bool]]:
        targets = {name: self._mapping.get(column_key(name), row.fields.get(name, name)) for name in row.values}
        fields = {column: field_of(target) for column, target in targets.items() if target}
        unmapped = {column_key(column): column for column in fields if targets[column] == column}
        inputs = [field for field, _ in fields.values() if field[0] == "input"]
        for name in (name for name in QUESTION_COLUMNS if name in unmapped):
            if ("input",) in inputs:
                fields[unmapped[name]] = ("context", "metadata", name), False
            elif not inputs:
                inputs.append(("input", _SINGULAR.get(name, name)))
                fields[unmapped[name]] = inputs[0], False
        return fields

    def _with_reference(self, case: Case, row: other_tools.Shaped) -> Case:
        """Put the row's reference answer, and the names of its tools, where the checks read them.

        The column stays where it was too, and the case keeps the id of its content without them. So a file gives the
        same ids to every release, and importing it again updates its cases.
        """
        if "format" in case.model_fields_set or not isinstance(case.expected, (dict, type(None))):
            return case
        expected: dict[str, Any] = dict(case.expected or {})
        free = {
            column: value
            for column, value in row.values.items()
            if column not in row.fields
            and column_key(column) not in self._mapping
            # Where a row lacks its reference, the agent's answer beside it must not stand in.
            and not (self._has_references and column_key(column) in ANSWER_COLUMNS)
        }
        if "answer" not in expected and (found := other_tools.reference_in(free, self._is_text)):
            expected["answer"] = found[1]
            self._note(found[0], "expected.answer")
        calls = expected.get("tools")
        if isinstance(calls, list) and calls and all(dig(call, "name") for call in calls):  # as DeepEval has them
            expected |= {"tools": [call["name"] for call in calls], "tool_calls": calls}
        if expected == (case.expected or {}):
            return case
        parse_case({"input": None, "expected": expected})
        return case.model_copy(update={"expected": expected})

    def _note(self, column: str, field: str) -> None:
        if field not in (fields := self.fields.setdefault(column, [])):
            fields.append(field)


@functools.lru_cache(maxsize=1024)
def field_of(column: str) -> tuple[Field, bool]:
    """Return where a column goes, and whether its header says that it holds JSON."""
    is_json = column.lower().endswith(JSON_SUFFIX)
    name = column[: -len(JSON_SUFFIX)] if is_json else column
    key = column_key(name)
    name = re.sub(r"^inputs\.", "input.", name)
    head, *rest = _ALIASES.get(key, re.sub(r"^expected_", "expected.", column_key(name))).split(".")
    if head not in Case.model_fields:
        if close := difflib.get_close_matches(key, Case.model_fields, n=1, cutoff=0.85):
            raise ValueError(f"is {column!r} meant to be {close[0]!r}? If not, map it to a field")
        return ("context", "metadata", key), is_json
    # "input.orderId" names a parameter, so keeps its letters; "INPUT.QUESTION" was retyped as a whole.
    return (head, *(name.split(".")[1:] if name.startswith(f"{head}.") else rest)), is_json


def _typed(text: str, column: str, field: Field, is_json: bool) -> Any:
    """Return a cell's value. It stays text, unless its column holds JSON or a list."""
    if is_json or field in JSON_FIELDS or (field in LIST_FIELDS and text.startswith("[")):
        try:
            # A spreadsheet saves true as TRUE.
            return parse_json(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError as error:
            advice = "mend it, or map the column to another field"
            raise ValueError(f"{column} must hold JSON, but holds {text!r:.60} ({error}); {advice}") from None
    if field in LIST_FIELDS:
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
