"""Typed readings of untrusted attribute values. What has the wrong type reads as absent."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import orjson

MAX_COUNT = 2**40
MAX_LABEL = 1024
MAX_DEPTH = 100  # deeper JSON stays text, so that whatever walks or writes a value cannot overflow

_DIGITS_AS_ZERO = bytes.maketrans(b"-123456789", b"0" * 10)
_LONG_NUMBER = b"0" * 20
_PROBLEM_KEY = re.compile(r"err|exception|fail|refus|warning|detail", re.IGNORECASE)
# What the SDK records for an object that it does not read, Python's default `repr`, and producers' masks.
_PLACEHOLDER = re.compile(
    r"<(?:[A-Za-z_]\w*(?:\.[\w<>]+)+|generator|async_generator|coroutine|bytes|function|object|map|REDACTED)>"
    r"|<[^\n]{1,300} at 0x[0-9a-fA-F]+>|\[REDACTED\]|\[CUT\]|__REDACTED__"
)


def label(value: Any) -> str | None:
    """Return the value as a name or an id, or None if it cannot be one."""
    if type(value) is str:
        return value[:MAX_LABEL] or None
    return str(value) if type(value) is int and value.bit_length() <= 64 else None


def count(value: Any) -> int | None:
    if type(value) is not int:
        if value is None or (value := number(value)) is None:
            return None
        value = int(value)
    return value if 0 <= value <= MAX_COUNT else None


def number(value: Any) -> float | None:
    if type(value) not in (int, float, str):
        return None
    try:
        result = float(value)
    except (ValueError, OverflowError):
        return None
    return result if math.isfinite(result) else None


def first(mapping: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := mapping.get(key)) is not None:
            return value
    return None


def dig(value: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def parse(value: Any) -> Any:
    """Return the value that JSON text holds. Anything else is returned as it is."""
    if not isinstance(value, str):
        return value
    try:
        parsed = orjson.loads(value)
    except orjson.JSONDecodeError:
        return value
    may_be_deep = len(value) > 2 * MAX_DEPTH and value.count("[") + value.count("{") > MAX_DEPTH
    if may_be_deep and _too_deep(parsed):
        return value
    # orjson reads an integer past 64 bits as a float, which loses its last digits. It is an id, so it becomes text.
    has_long_number = _LONG_NUMBER in value.encode().translate(_DIGITS_AS_ZERO)
    return json.loads(value, parse_int=_integer) if has_long_number else parsed


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else digits


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            item
            for parent in level
            if isinstance(parent, (dict, list))
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, (dict, list))
        ]
        if not level:
            return False
    return True


def parse_structure(value: Any) -> Any:
    """Parse text that is a JSON object or array, and leave any other, so that the answer "42" stays text."""
    return parse(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") else value


def as_dict(value: Any) -> dict[str, Any]:
    value = parse(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    value = parse(value)
    return value if isinstance(value, list) else []


def indexed(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Return the items of a list that was flattened to `{prefix}0.key`, `{prefix}1.key` and so on."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 10:
                items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]


def under(attributes: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key[len(prefix) :]: value for key, value in attributes.items() if key.startswith(prefix)}


def text_of(value: Any) -> str:
    """Return a value as a person would read it: text as it is, nothing for None, and JSON for the rest."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
    except orjson.JSONEncodeError:
        return str(value)


def canonical(value: Any) -> str:
    """Return text that is the same for equal JSON values, whatever the order of their keys."""
    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONEncodeError:
        return str(value)


def sole_text(value: Any) -> str | None:
    """Return the text of an object such as `{"question": "Why?"}`, unless its key says that something went wrong."""
    if not isinstance(value, dict) or len(value) != 1:
        return None
    ((key, text),) = value.items()
    return text if isinstance(text, str) and not names_a_problem(key) else None


def names_a_problem(key: Any) -> bool:
    return _PROBLEM_KEY.match(str(key)) is not None


def placeholder_in(value: Any, depth: int = 2) -> str | None:
    """Return the placeholder that stands for a value which was not recorded, if the value holds no other text."""
    if isinstance(value, str):
        return value if len(value) < 400 and _PLACEHOLDER.fullmatch(value) else None
    if not depth or not isinstance(value, (list, dict)):
        return None
    found = None
    for each in value.values() if isinstance(value, dict) else value:
        # Flask's `return response, 200` has a number beside it, but a number in an object is content.
        is_status = isinstance(value, list) and type(each) is int
        if each and not is_status and not (found := placeholder_in(each, depth - 1)):
            return None
    return found


def preview(value: Any, limit: int = 200) -> str:
    """Return one line for a list or a reason. `{"question": "Why?"}` reads `Why?`."""
    if (only := sole_text(value)) is not None:
        value = only
    line = " ".join(text_of(value).split(maxsplit=limit)[:limit])
    return line if len(line) <= limit else line[: limit - 1] + "…"
