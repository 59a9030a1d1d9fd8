"""Typed readings of untrusted attribute values. What has the wrong type reads as absent."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import orjson

MAX_COUNT = 2**40
MAX_LABEL = 1024
MAX_DEPTH = 100  # deeper JSON stays text, so that whatever walks or writes a value cannot overflow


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
    return value if may_be_deep and _too_deep(parsed) else parsed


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


def preview(value: Any, limit: int = 200) -> str:
    """Return one line for a list or a reason. `{"question": "Why?"}` reads `Why?`."""
    if isinstance(value, dict) and len(value) == 1 and isinstance(only := next(iter(value.values())), str):
        value = only
    line = " ".join(text_of(value).split(maxsplit=limit)[:limit])
    return line if len(line) <= limit else line[: limit - 1] + "…"
