"""Counts and lists in words, and untrusted text made safe to print."""

from __future__ import annotations


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


_CONTROLS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)], "\ufffd")


def printable(text: str) -> str:
    """Return untrusted text without the control characters that a terminal would obey."""
    return text.translate(_CONTROLS)


def amount(value: float, sign: str = "") -> str:
    """Return a number of any scale to three significant digits, or whole if it is larger. `sign` may be "+"."""
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e15 else f"{value:{sign}.3g}"


def with_interval(value: float, interval: tuple[float, float] | None, sign: str = "") -> str:
    ends = " to ".join(amount(end, sign) for end in interval) if interval else "no interval"
    return f"{amount(value, sign)} ({ends})"
