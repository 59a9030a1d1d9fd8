"""How a JSON value is laid out: as labelled fields while it is small, and as folded text beyond that."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from markupsafe import Markup

from spanloop_collector.store.traces.across import ListedSpan
from spanloop_evals._data import names_a_problem, parse_structure, preview
from spanloop_evals._traces import Span

MAX_FIELDS = 150
MAX_LEVELS = 4
MAX_CHARACTERS = 4_000_000  # of one text; the API gives the rest
PIECE_CHARACTERS = 10_000

_GIST_FIELDS = 12
_MODEL_OPERATIONS = ("chat ", "text_completion ", "generate_content ", "call_llm ")


def is_small(value: Any) -> bool:
    level, fields = [value], 0
    for _ in range(MAX_LEVELS + 1):
        parents = [each for each in level if isinstance(each, dict | list)]
        fields += sum(map(len, parents))
        if not parents or fields > MAX_FIELDS:
            return not parents
        level = [child for parent in parents for child in (parent.values() if isinstance(parent, dict) else parent)]
    return False


def json_text(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)


def fold_at(text: str, characters: int) -> int:
    """How much of a text to show at first. A text that is only a little over is shown whole."""
    lines = max(characters // 80, 3)
    if len(text) <= characters * 1.3 and text.count("\n") <= lines * 1.5:
        return len(text)
    head = "\n".join(text[:characters].split("\n")[:lines])
    space = max(head.rfind("\n"), head.rfind(" ")) if len(head) == characters else -1
    return space if space > characters * 0.8 else len(head)


def pieces(text: str) -> Iterator[str]:
    """Blocks that the browser lays out only as they come into view, each ending with a line where it can."""
    start, stop = 0, min(len(text), MAX_CHARACTERS)
    while start < stop:
        end = min(start + PIECE_CHARACTERS, stop)
        if end < stop:
            end = text.rfind("\n", start + PIECE_CHARACTERS // 2, end) + 1 or end
        yield text[start:end]
        start = end


def title_of(name: str) -> str:
    """A span's name without the operation that its icon already tells: `execute_tool get_order` is `get_order`."""
    return preview(name.removeprefix("invoke_agent ").removeprefix("execute_tool "), 120) or "(unnamed)"


def gist(value: Any, limit: int = 200) -> str:
    """One line without JSON's punctuation. An object's longest text leads, and its other fields follow, quieter."""
    parsed = parse_structure(value)
    if not isinstance(parsed, dict) or not parsed:
        return preview(value, limit)
    fields = dict(islice(parsed.items(), _GIST_FIELDS))
    texts = [key for key, each in fields.items() if isinstance(each, str) and each.strip() and not names_a_problem(key)]
    lead = preview(fields.pop(max(texts, key=lambda key: len(fields[key]))), limit) if texts else ""
    others = preview(" · ".join(f"{key}: {preview(each, limit)}" for key, each in fields.items()), limit)
    return Markup('{} <span class="muted small">{}</span>').format(lead, others) if lead and others else lead or others


def span_title(span: Span | ListedSpan) -> str:
    """The conventions name a model call `OPERATION MODEL`, but the model is often known only once it has answered."""
    return title_of(span.model if span.model and span.name.startswith(_MODEL_OPERATIONS) else span.name)
