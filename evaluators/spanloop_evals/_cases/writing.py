"""Cases as a JSON Lines, JSON, CSV or Excel file that reads back the same."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from spanloop_evals._cases.files import JSON_FIELDS, JSON_SUFFIX, LIST_FIELDS, Field, field_of
from spanloop_evals._cases.model import Case, case_line, stored_json
from spanloop_evals._data import csv_text, xlsx_bytes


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
    elif format == "xlsx":
        yield xlsx_bytes(_csv_rows(list(cases)))
    else:
        raise ValueError(f"the format is jsonl, json, csv, tsv or xlsx, not {format!r}")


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
            field = field_of(title)[0]
            typed = field in JSON_FIELDS or field in LIST_FIELDS
            as_text = not typed and all(_reads_back(value, field) for value in values.values())
            known = field in JSON_FIELDS or (typed and all(isinstance(value, list) for value in values.values()))
            cells = {index: value if as_text else stored_json(value) for index, value in values.items()}
            columns[title if as_text or known else title + JSON_SUFFIX] = [cells.get(i, "") for i in range(len(rows))]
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
