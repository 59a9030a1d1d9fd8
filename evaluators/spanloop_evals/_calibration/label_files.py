"""Labels in a CSV, JSON or JSON Lines file: of stored traces, or of texts that the file holds."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import ValidationError

from spanloop._values import clean_text
from spanloop_evals._calibration.labelled import Labelled
from spanloop_evals._calibration.labels import Label, Selection
from spanloop_evals._data import (
    ANSWER_COLUMNS,
    DOCUMENT_COLUMNS,
    QUESTION_COLUMNS,
    REFERENCE_COLUMNS,
    RESPONSE_COLUMNS,
    Row,
    TableError,
    canonical,
    column_key,
    parse_json,
    python_value,
    read_table,
    text_of,
)
from spanloop_evals._evaluation import Subject
from spanloop_evals._traces import Document, Trace

# Each field, and the other headers that mean it.
_FIELDS: dict[str, tuple[str, ...]] = {
    "passed": ("label", "pass", "pass/fail", "human", "human_label", "verdict"),
    "id": (),
    "input": QUESTION_COLUMNS,
    "output": (*ANSWER_COLUMNS, *RESPONSE_COLUMNS),
    "expected": REFERENCE_COLUMNS,
    "context": DOCUMENT_COLUMNS,
    "note": ("notes", "comment", "critique"),
    "author": (),
    "selected_by": (),
    "probability": (),
    "trace_id": (),
    "span_id": (),
    "session_id": (),
    "rule": ("criterion",),
}
_YES = ("true", "pass", "passed", "yes", "y", "good", "1")
_NO = ("false", "fail", "failed", "no", "n", "bad", "0")


@dataclass(frozen=True, slots=True)
class LabelFile:
    path: str | os.PathLike[str]
    columns: Mapping[str, str] | None = None  # header to field
    defaults: Mapping[str, Any] | None = None  # for the fields that a row leaves empty
    encoding: str | None = None
    delimiter: str | None = None

    def labels(self) -> tuple[list[Label], int]:
        """Return labels of stored traces, and the number of rows that nobody has filled in yet."""
        rows = self._rows(needs=("trace_id",), any_of=("passed", "note"))
        labels = [_parsed(row, _label) for row in rows if row.values.keys() & {"passed", "note"}]
        return labels, len(rows) - len(labels)

    def texts(self) -> tuple[list[Labelled], int]:
        """Return labelled texts to judge, and the number of rows that have no label yet."""
        rows = self._rows(needs=("passed",), any_of=("output",))
        items: list[Labelled] = []
        first: dict[str, Labelled] = {}
        for row in rows:
            if "passed" in row.values:
                items.append(item := _parsed(row, _labelled))
                if first.setdefault(item.id, item).subject != item.subject:
                    raise TableError(f"{row.place}: the id {item.id!r} was used before, for another text")
        return items, len(rows) - len(items)

    def _rows(self, needs: tuple[str, ...], any_of: tuple[str, ...]) -> list[Row]:
        chosen = {column_key(header): column_key(field) for header, field in (self.columns or {}).items()}
        if unknown := [field for field in chosen.values() if field not in _FIELDS]:
            raise TableError(f"a column cannot be {unknown[0]!r}; write COLUMN=FIELD, with one of {', '.join(_FIELDS)}")
        names = [*chosen, *(name for field in (*needs, *any_of) for name in (field, *_FIELDS[field]))]
        table = read_table(self.path, header=names, encoding=self.encoding, delimiter=self.delimiter)
        if not table.rows:
            raise TableError(f"{self.path} has no rows")
        headers = list(dict.fromkeys(header for row in table.rows for header in row.values))
        fields = _fields(headers, chosen, str(self.path))
        for wanted in (*((field,) for field in needs), any_of):
            if not set(wanted) & set(fields.values()):
                raise TableError(
                    f"{self.path} has nothing in a column {wanted[0]!r}, only in {', '.join(headers):.300}; "
                    f"name the right one with --column COLUMN={wanted[0]}"
                )
        defaults = {field: value for field, value in (self.defaults or {}).items() if value is not None}
        return [Row(row.place, defaults | _filled(row, fields)) for row in table.rows]


def _fields(headers: list[str], chosen: Mapping[str, str], path: str) -> dict[str, str]:
    """Return each useful header's field.

    It is the one that the user chose, else the one with its name, else one with a usual name.
    """
    keys = {header: column_key(header) for header in headers}
    if absent := chosen.keys() - keys.values():
        raise TableError(f"{path} has nothing in a column {min(absent)!r}, only in {', '.join(headers):.300}")
    fields: dict[str, str] = {}
    for field, others in _FIELDS.items():
        free = set(keys.values()) - chosen.keys()
        found = {key for key in chosen if chosen[key] == field} or free & {field} or free & set(others)
        if field in ("input", "expected", "context") and found <= free:  # their names are in order of preference
            found = set(sorted(found, key=(field, *others).index)[:1])
        if len(found) > 1:
            advice = f"choose one with --column COLUMN={field}"
            raise TableError(f"{path}: {' and '.join(sorted(found))} could each be {field!r}; {advice}")
        fields |= {header: field for header, key in keys.items() if key in found}
    return fields


def _filled(row: Row, fields: Mapping[str, str]) -> dict[str, Any]:
    values = {fields[header]: value for header, value in row.values.items() if header in fields}
    # An empty output is an answer, and a bad one; any other empty cell says nothing.
    return {field: value for field, value in values.items() if value is not None and (value != "" or field == "output")}


def _parsed(row: Row, parse: Callable[[dict[str, Any]], Any]) -> Any:
    try:
        values = json.loads(clean_text(json.dumps(row.values, ensure_ascii=False)))
        for field, read in (("passed", _verdict), ("probability", _chance), ("selected_by", _selection)):
            if field in values:
                values[field] = read(unicodedata.normalize("NFKC", text_of(values[field])).strip().casefold())
        for field in values.keys() & {"id", "note", "author", "rule", "trace_id", "span_id", "session_id"}:
            values[field] = text_of(values[field]).strip()
        return parse(values)
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f"{part} {problem['input']!r:.60}: " for part in problem["loc"])
        raise TableError(f"{row.place}: {where}{problem['msg'].removeprefix('Value error, ')}") from None
    except ValueError as error:
        raise TableError(f"{row.place}: {error}") from None


def _verdict(text: str) -> bool:
    word = text.removesuffix(".0").removesuffix(".")
    if word not in _YES + _NO:
        raise ValueError(f"the label {text!r:.60} is not pass or fail (or true or false, yes or no, 1 or 0)")
    return word in _YES


def _chance(text: str) -> float:
    with contextlib.suppress(ValueError):
        # No number between 0 and 1 has a thousands separator, so a comma is a decimal one.
        chance = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
        if 1e-12 <= chance <= 1:
            return chance
    raise ValueError(f"the probability {text!r:.60} is not a number above 0 and up to 1")


def _selection(text: str) -> str:
    if text not in get_args(Selection):
        raise ValueError(f"selected_by is {text!r:.60}, not one of {', '.join(get_args(Selection))}")
    return text


def _label(values: dict[str, Any]) -> Label:
    return Label(**{field: value for field, value in values.items() if field in Label.model_fields})


def _labelled(values: dict[str, Any]) -> Labelled:
    parts: dict[str, Any] = {field: values.get(field) for field in ("input", "output", "expected")}
    documents = [Document(content=text_of(part)) for part in _documents(values.get("context"))]
    content = canonical([parts["input"], parts["output"], parts["expected"], [part.content for part in documents]])
    item_id = values.get("id") or hashlib.sha256(content.encode()).hexdigest()[:16]
    return Labelled(
        id=item_id,
        unit=values.get("trace_id", "").lower() or item_id,
        label=values["passed"],
        note=values.get("note"),
        selected_by=values.get("selected_by", "manual"),
        probability=values.get("probability"),
        subject=Subject(
            **parts, trace=Trace(trace_id="", input=parts["input"], output=parts["output"], documents=documents)
        ),
    )


def _documents(context: Any) -> list[Any]:
    if isinstance(context, str) and context.startswith("["):  # a list, as a CSV cell holds one
        try:
            context = parse_json(context)
        except ValueError:
            context = python_value(context)
    return context if isinstance(context, list) else [] if context is None else [context]
