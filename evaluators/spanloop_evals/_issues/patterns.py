"""A message without what differs from one occurrence to the next, and when two such patterns are one."""

from __future__ import annotations

import math
import re
import unicodedata
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

from spanloop_evals._data import preview

MASK = "…"
MAX_PATTERN_CHARS = 240

_SPACELESS = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_LETTER = rf"[^\W_{_SPACELESS}]"
_STATUS = r"(?P<kept>\b(?:http|status|code)\W{1,3}[45]\d\d\b(?![.,-]?\d))"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?\.?"
_VARIABLE = re.compile(
    "|".join(
        (
            _STATUS,
            rf"\b(?:\d{{1,2}}\w{{0,2}} {_MONTH}|{_MONTH} \d{{1,2}}\w{{0,2}})\b",
            r"\b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b",
            r"\b[a-z]{2,10}://\S+|[\w.+-]{1,64}@[\w-]+\.[\w.-]+|(?<![\w.])(?:/[\w.-]+){2,}/?",
            r"""(?<!\w)(?:'[^']{0,200}'|"[^"]{0,200}")(?!\w)|“[^”]*”|„[^“]*“|«[^»]*»|「[^」]*」""",
            r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
            # Any word with a digit in it, with its sign or currency.
            rf"(?:(?<!\w)[-+#]|[$€£¥])?(?<!{_LETTER})(?:{_LETTER}|[_-]){{0,64}}?\d(?:{_LETTER}|[_.,:/+-](?={_LETTER}))*[%$€]?",
            r"(?-i:\b(?!(?:ERROR|FAILED|INVALID|DENIED|TIMEOUT|UNKNOWN)\b)[A-Z]{6}\b)",  # a booking's code
        )
    ),
    re.IGNORECASE,
)
_MASKS = re.compile(rf"{MASK}(?:[\s,;:/年月日-]*{MASK})+日?")
_ERROR_TYPE = re.compile(r"(?:[\w.]+\.)?(\w*(?:Error|Exception|Timeout|Exceeded|Refused|Failure)\w*)(?::\s|\()")
_TOKEN = re.compile(rf"[{_SPACELESS}]|{_LETTER}+")
_COMMON_WORDS = """
a an the is are was were be been it its this that of to in on at for with by from and or but as has have had does do
did not no so which what when than then their they them there agent assistant answer reply response output user
customer question because also about
"""
_COMMON = frozenset(_COMMON_WORDS.split())

_ALIKE_MESSAGES, _ALIKE_REASONS = 0.85, 0.4


@lru_cache(maxsize=4096)
def _masked(line: str) -> str:
    return _MASKS.sub(MASK, _VARIABLE.sub(lambda found: found["kept"] or MASK, line))


def pattern_of(message: str) -> str:
    """Return a message on one line, with its ids, amounts, dates, addresses and quoted values masked."""
    # Whole, a JSON error is nothing but quoted values.
    text = (
        re.sub(r"""[{}\[\]"']""", "", message[:1000]) if re.search(r"""\{["']\w+["']:""", message[:1000]) else message
    )
    line = preview(
        unicodedata.normalize("NFKC", text[:1000].partition("Traceback (most recent")[0] or text[:1000]), 600
    )
    return preview(_masked(line), MAX_PATTERN_CHARS)


def error_type(pattern: str) -> str:
    """Return the exception's class, if the message begins with one. Errors of two classes are never alike."""
    found = _ERROR_TYPE.match(pattern)
    return found[1] if found and found[1] != "Error" else ""


@lru_cache(maxsize=8192)
def tokens(pattern: str) -> tuple[str, ...]:
    """Return the words of a pattern, or its characters in a script that has no spaces, without the error's class."""
    found = _ERROR_TYPE.match(pattern)
    return tuple(_TOKEN.findall(pattern[found.end() if found else 0 :].casefold()))


def likeness(first: str, second: str, is_prose: bool) -> float:
    """Return how alike two patterns are, up to 1, or 0 if they are not of one kind.

    A program's messages come from templates, so nearly all of their words must agree, in order. A judge words each
    reason afresh, so there it is enough that they are about the same things.
    """
    if is_prose:
        ours, theirs = stems(first), stems(second)
        cosine = len(ours & theirs) / math.sqrt(len(ours) * len(theirs)) if ours and theirs else float(ours == theirs)
        return cosine if cosine >= _ALIKE_REASONS else 0
    words, others = tokens(first), tokens(second)
    if error_type(first) != error_type(second) or _statuses(words) != _statuses(others):
        return 0
    matcher = SequenceMatcher(None, words, others, autojunk=False)
    return ratio if matcher.quick_ratio() >= _ALIKE_MESSAGES and (ratio := matcher.ratio()) >= _ALIKE_MESSAGES else 0


def _statuses(words: tuple[str, ...]) -> set[str]:
    return {word for word in words if word.isdecimal()}


@lru_cache(maxsize=8192)
def stems(text: str) -> frozenset[str]:
    """Return what a text is about: the stems of its rarer words, or pairs of characters where it has no spaces."""
    words = tokens(text)
    pairs = (a + b for a, b in pairwise(words) if re.fullmatch(f"[{_SPACELESS}]{{2}}", a + b))
    return frozenset([*(word[:5] for word in words if len(word) > 1 and word not in _COMMON), *pairs])


def templates(pattern: str) -> set[tuple[str, tuple[str, ...], tuple[str, ...]]]:
    """Return each way to read a pattern as fixed words around a slot of up to three, such as a person's name."""
    words = tokens(pattern)
    slots = ((start, end) for start in range(len(words)) for end in range(start + 1, min(start + 3, len(words)) + 1))
    fixed = ((words[:start], words[end:]) for start, end in slots if not _statuses(words[start:end]))
    return {(error_type(pattern), before, after) for before, after in fixed if len(before) + len(after) >= 3}
