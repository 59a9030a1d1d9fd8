"""What every tool's reader needs: ids, times, attributes, and the things that a reader yields."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from spanloop_evals._data import column_key, number, parse_structure, python_value, text_of
from spanloop_evals._traces import RawSpan

_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_TIME = TypeAdapter(datetime)
_snake_key = lru_cache(maxsize=4096)(column_key)


class Remark(NamedTuple):
    """A score, a vote or a label, as the collector's API takes it."""

    kind: Literal["scores", "feedback", "labels"]
    values: dict[str, Any]


class Logs(NamedTuple):
    request: dict[str, Any]


class Skipped(NamedTuple):
    what: str  # completes "Left out 3 ..."


Item = RawSpan | Remark | Logs | Skipped | bytes


def snake(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record with keys such as start_time, however its tool or a spreadsheet spelled them."""
    return {_snake_key(key): value for key, value in record.items() if value is not None}


def structure(value: Any) -> Any:
    """Return the list or object that a value is, or that a table's cell holds."""
    return parse_structure(python_value(value)) if isinstance(value, str) else value


def trace_id_of(given: Any) -> str:
    """Return the id as it is if it has 128 bits, or else the start of its SHA-256."""
    return _id(given, 32)


def span_id_of(given: Any) -> str:
    """Return the id as it is if it has 64 bits. A UUID is hashed, since its first half may be only a time."""
    return _id(given, 16)


def _id(given: Any, digits: int) -> str:
    if given in (None, ""):
        raise ValueError("an id is missing")
    plain = str(given).replace("-", "").lower().removeprefix("0x")
    is_hex = len(plain) == digits and re.fullmatch("[0-9a-f]+", plain) and plain.strip("0")
    return plain if is_hex else hashlib.sha256(str(given).encode(errors="replace")).hexdigest()[:digits]


def time_ns(given: Any) -> int:
    """Return an ISO time, UTC unless it names a zone, or a count since 1970 in the unit that its size suggests."""
    if not isinstance(given, datetime) and (count := number(given)) is not None:
        scale = next((scale for scale in (10**9, 10**6, 10**3) if count * scale < 10**19), 1)
        return max(int(given) * scale if str(given).isdecimal() else round(count * scale), 0)
    try:
        moment = _TIME.validate_python(given)
    except ValidationError:
        raise ValueError(f"the time {given!r:.40} is not written as 2026-01-31T12:00:00Z is") from None
    aware = moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
    return min(max((aware - _EPOCH) // timedelta(microseconds=1) * 1000, 0), 2**63 - 1)


def as_attributes(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that are present, with lists and objects as JSON text."""
    present = {key: value for key, value in values.items() if value not in (None, "", [], {})}
    return {key: text_of(value) if isinstance(value, (dict, list)) else value for key, value in present.items()}


def score_of(source: str, name: Any, value: Any, given_ns: int, comment: Any = None, **target: str | None) -> Item:
    """Return a score of the trace, span or session that `target` names, or why it is left out."""
    if not (target.get("trace_id") or target.get("session_id")):
        return Skipped("scores that are of no trace or session")
    if not isinstance(name, str) or not 0 < len(name.strip()) <= 200:
        return Skipped("scores with no name, or one of over 200 characters")
    if isinstance(value, str) and not 0 < len(value.strip()) <= 200:
        value, comment = "text" if value.strip() else None, f"{value}\n{text_of(comment)}".strip()
    if not isinstance(value, (bool, str)) and not abs(value if number(value) is not None else 1e101) <= 1e100:
        return Skipped("scores with no value")
    given = {"name": name, "value": value, "comment": text_of(comment)[:20_000], "source": source, "given_ns": given_ns}
    return Remark("scores", given | target)


def cell_number(value: Any) -> Any:
    """Return the number or the boolean in a table's cell, and any other value as it is."""
    if not isinstance(value, str):
        return value
    return {"true": True, "false": False}.get(value.lower(), value if number(value) is None else number(value))
