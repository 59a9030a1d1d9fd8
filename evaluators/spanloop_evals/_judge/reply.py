"""Reading a judge's reply. There is no default verdict: whatever is missing, cut off or ambiguous is an error."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from spanloop_evals._data import preview

_THOUGHT_END = re.compile(r"</(?:think|thinking|thought)>", re.IGNORECASE)
_THOUGHT_START = re.compile(r"<(?:think|thinking|thought)>", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_TEXT_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]+|\\.)*"?)|,(?=\s*[}\]])', re.DOTALL)
_MAX_FALSE_STARTS = 100  # each costs a pass over the rest of the reply

_Piece = tuple[str, list[tuple[str, Any]] | None]  # the text, and its members if it is a JSON object


class BadReplyError(ValueError):
    pass


def schema(scaled: bool) -> dict[str, Any]:
    """Return the JSON Schema of a reply.

    Models write keys in the schema's order, so the reasoning comes before the verdict.
    """
    last = (
        {"rating": {"type": "integer", "enum": [1, 2, 3, 4, 5]}}
        if scaled
        else {"verdict": {"type": "string", "enum": ["pass", "fail"]}}
    )
    properties = {"reasoning": {"type": "string"}, **last}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def read(reply: str, *, scaled: bool, evidence: str = "") -> tuple[str, str | int]:
    """Return the reasoning, and "pass", "fail" or a rating."""
    key = "rating" if scaled else "verdict"
    quotable = _squeezed(evidence)
    found = []
    for text, pairs in _after_thinking(list(_pieces(reply))):
        if pairs is None and _THOUGHT_START.search(text):
            raise BadReplyError("its thinking never ends")
        if pairs is None and f'"{key}":' in _squeezed(text):
            raise BadReplyError("its JSON is broken or cut off")
        values = [value for name, value in pairs or [] if name == key]
        if values and _squeezed(text) not in quotable:  # else it only quotes the text under judgement
            found += [_validated(dict(pairs or []).get("reasoning"), key, value) for value in values]
    if not found:
        lacking = f"it has no JSON object with a {key} of its own, and reads {preview(reply, 120)!r}"
        raise BadReplyError(lacking if reply.strip() else "it is empty")
    if len({verdict for _, verdict in found}) > 1:
        raise BadReplyError(f"it gives more than one {key}")
    return found[-1]


def objects(reply: str) -> list[str]:
    """Return the text of each outermost JSON object that follows the model's thinking."""
    return [text for text, pairs in _after_thinking(list(_pieces(reply))) if pairs is not None]


def _pieces(reply: str) -> Iterator[_Piece]:
    """Split the reply into its outermost JSON objects and the prose between them."""
    # Pairs, because a dict would hide a second verdict; not strict, because models leave raw newlines in strings.
    decoder = json.JSONDecoder(object_pairs_hook=list, strict=False)
    done = false_starts = 0
    for start in (match.start() for match in _OBJECT_START.finditer(reply)):
        if start < done:
            continue
        try:
            text, pairs = _object_at(decoder, reply, start)
        except (ValueError, RecursionError):
            if (false_starts := false_starts + 1) > _MAX_FALSE_STARTS:
                raise BadReplyError("its JSON is broken or cut off") from None
            continue
        yield reply[done:start], None
        yield text, pairs
        done = start + len(text)
    yield reply[done:], None


def _object_at(decoder: json.JSONDecoder, reply: str, start: int) -> _Piece:
    """Return the object that starts here. A comma after a last member changes no meaning, and becomes a space."""
    try:
        pairs, end = decoder.raw_decode(reply, start)
    except ValueError:
        reply, start = _TEXT_OR_TRAILING_COMMA.sub(lambda found: found[1] or " ", reply[start:]), 0
        pairs, end = decoder.raw_decode(reply)
    return reply[start:end], pairs


def _after_thinking(pieces: list[_Piece]) -> list[_Piece]:
    """Return what follows the model's thinking.

    Only the closing tag counts, since some chat templates write the opening one themselves.
    """
    for index, (text, pairs) in reversed(list(enumerate(pieces))):
        if pairs is None and _THOUGHT_END.search(text):
            return [(_THOUGHT_END.split(text)[-1], None), *pieces[index + 1 :]]
    return pieces


def _validated(reasoning: Any, key: str, value: Any) -> tuple[str, str | int]:
    if not isinstance(reasoning, str):
        raise BadReplyError("it gives no reasoning")
    if key == "verdict" and isinstance(value, str) and value.strip().lower() in ("pass", "fail"):
        return reasoning, value.strip().lower()
    if key == "rating" and type(value) is int and 1 <= value <= 5:
        return reasoning, value
    allowed = '"pass" or "fail"' if key == "verdict" else "a whole number from 1 to 5"
    raise BadReplyError(f"its {key} is {value!r:.40}, not {allowed}")


def _squeezed(text: str) -> str:
    """Return the text without the spacing, commas and escapes that quoting changes."""
    return "".join(text.replace("\\", "").replace(",", "").split())
