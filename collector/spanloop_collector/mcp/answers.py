"""JSON values as a tool's answer: marked as untrusted, and cut to a size that an agent's context can take."""

from __future__ import annotations

import json
from typing import Any

from spanloop_collector.briefing.fences import WARNING, fenced

MAX_ANSWER_CHARS = 24_000
MAX_PAGE = 25

_CUTS = [(16_000, 100), (4000, 50), (1000, 25), (300, 10), (120, 5), (64, 3), (64, 1)]  # characters, and items
_MAX_DEPTH = 12


def answer(fields: dict[str, Any]) -> str:
    """The fields keep their names, and a page its rows, so that paging skips nothing. What is cut says so."""
    for chars, items in _CUTS:
        lines = [
            f"{name}: {_json(row if name.startswith('next_') else _cut(row, chars, items, 0))}"
            for name, value in fields.items()
            for row in (value if isinstance(value, list) and 0 < len(value) <= MAX_PAGE else [value])
            if row is not None
        ]
        if len(text := _framed(lines)) <= MAX_ANSWER_CHARS:
            return text
    return _framed([line[: MAX_ANSWER_CHARS // 4 // len(lines)] + "…" for line in lines])


def _framed(lines: list[str]) -> str:
    return f"{WARNING}\n\n{fenced(lines)}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _cut(value: Any, chars: int, items: int, depth: int) -> Any:
    if isinstance(value, str) and len(value) > chars:
        return f"{value[:chars]}… [{len(value) - chars} more characters]"
    if isinstance(value, (list, dict)) and depth == _MAX_DEPTH:
        return "… [nested further]"
    if isinstance(value, list):
        rest = [f"… [{len(value) - items} more items]"] if len(value) > items else []
        return [_cut(each, chars, items, depth + 1) for each in value[:items]] + rest
    if isinstance(value, dict):
        # A row's own fields are ours, and all stay; its nulls only take room.
        pairs = [pair for pair in value.items() if depth or pair[1] is not None]
        most = max(4 * items, 12) if depth else len(pairs)
        kept = {_cut(key, chars, items, depth): _cut(each, chars, items, depth + 1) for key, each in pairs[:most]}
        return kept | ({"…": f"[{len(pairs) - most} more keys]"} if len(pairs) > most else {})
    return value
