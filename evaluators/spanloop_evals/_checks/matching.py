"""Finding texts and values in an output, whether it is prose or data."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from spanloop_evals._data import number, parse_structure, text_of

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff"))
_QUOTES = str.maketrans("‘’“”", "''\"\"")
# Not a part of a word, an id, a date or a longer number. Scripts without spaces have no such boundaries.
_NUMBER = re.compile(r"(?<![\da-z.])(?<![\da-z]-)-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?!-\d|\d|\.\d)")
# Around a text that begins or ends with a digit: nothing that would make its number another, as in 25, -5 or 5.5.
_NUMBER_STARTS = r"(?<!\d)(?<!\d\.)(?<!(?<![\w-])[-−])(?<!(?<![\w.])\.)(?!(?<=\d,)\d{3}(?!\d))"
_NUMBER_ENDS = r"(?!\d|\.0*[1-9]|,\d{3}(?!\d))"
_JOINED_BEFORE = r"(?<![0-9a-zß-ɏα-ωа-я])"
_JOINED_AFTER = r"(?![0-9a-zß-ɏα-ωа-я])"


def walk(value: Any) -> Iterator[tuple[str | None, Any]]:
    """Yield every value within a value, itself first, each with its key if it has one."""
    stack: list[tuple[str | None, Any]] = [(None, value)]
    while stack:
        key, value = stack.pop()
        yield key, value
        if isinstance(value, dict):
            stack += reversed(value.items())
        elif isinstance(value, (list, tuple)):
            stack += ((None, item) for item in reversed(value))


def prose(output: Any) -> str:
    """Return an output's text.

    Data gives its values, one to a line, so that neither keys nor JSON escapes are matched.
    """
    return "\n".join(text_of(value) for _, value in walk(output) if not isinstance(value, (dict, list, tuple)))


def folded(text: str, *, keep_case: bool = False) -> str:
    """Return the text without the differences that a reader would not notice."""
    text = " ".join(unicodedata.normalize("NFKC", text).translate(_INVISIBLE).translate(_QUOTES).split())
    return text if keep_case else text.casefold()


def searchable(output: Any, *, keep_case: bool = False) -> str:
    """Return the text to search. For an output that is JSON text, it holds the decoded values too."""
    decoded = parse_structure(output)
    text = prose(output) if decoded is output else f"{output}\n{prose(decoded)}"
    return folded(text, keep_case=keep_case)


def words(value: Any) -> str:
    return folded(text_of(value).replace("_", " "))


def states(text: str, value: Any) -> bool:
    """Tell whether `text`, from `words`, has the value as whole words or as a number: 42 is not in 142."""
    if type(value) in (int, float):
        return any(float(found.replace(",", "")) == value for found in _NUMBER.findall(text))
    phrase = words(value)
    before = _JOINED_BEFORE if re.match(_JOINED_AFTER, phrase) is None else ""
    after = _JOINED_AFTER if re.match(_JOINED_AFTER, phrase[-1:]) is None else ""
    return re.search(before + _with_whole_numbers(phrase) + after, text) is not None


def holds(text: str, part: str) -> bool:
    """Tell whether the text contains the part, other than by cutting a number: "5 kg" is not in "25 kg"."""
    return part in text and re.search(_with_whole_numbers(part), text) is not None


def _with_whole_numbers(part: str) -> str:
    before = _NUMBER_STARTS if part[:1].isdecimal() else r"(?<!\d)" if re.match(r"-\d", part) else ""
    after = "0*" if re.search(r"\d\.\d+$", part) else ""  # 3.50 states 3.5
    return before + re.escape(part) + (after + _NUMBER_ENDS if part[-1:].isdecimal() else "")


def agrees(found: Any, expected: Any, *, extra_keys: bool = True) -> bool:
    """Tell whether two values are equal apart from case and spacing. 3 equals "3", but True never equals 1."""
    if isinstance(expected, dict):
        return (
            isinstance(found, dict)
            and (extra_keys or len(found) == len(expected))
            and all(key in found and agrees(found[key], v, extra_keys=extra_keys) for key, v in expected.items())
        )
    if isinstance(expected, list):
        return (
            isinstance(found, list)
            and len(found) == len(expected)
            and all(agrees(a, b, extra_keys=extra_keys) for a, b in zip(found, expected, strict=True))
        )
    if type(expected) in (int, float) and type(found) in (int, float):
        return bool(found == expected)
    if {type(found), type(expected)} & {int, float}:
        return number(found) is not None and number(found) == number(expected)
    return (found is None) == (expected is None) and words(found) == words(expected)
