"""Holding a long agent's trace in little memory.

Each of its model calls repeats the history, so 25 MB of spans may hold 0.4 MB of text. Past the first megabyte, a large
span is kept as pieces that it shares with the others, and its long fields are read afresh whenever they are asked for.
They have the same values as an ordinary span's.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from spanloop_evals._data import LONG_BYTES, split_pieces
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import RawSpan, SpanFacts
from spanloop_evals._traces.spans import read_span

_Derived = TypeVar("_Derived")

SPAN_BYTES = 1500  # what a span's objects take, beside its text

_PLAIN_BYTES = 2**20
_RAW_FIELDS = ("attributes", "events")
_FIELDS = tuple(field.name for field in fields(Span))


class _Pieces(list[bytes]):
    """A long text."""


@dataclass(eq=False, slots=True)
class _Packed:
    raw: RawSpan  # with _Pieces in place of long texts
    facts: SpanFacts
    derived: dict[Callable[..., Any], Any]


class LargeSpan(Span):
    """A span whose long fields are left unset, so that asking for one reaches `__getattr__`."""

    __slots__ = ("_packed",)
    _packed: _Packed

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS:
            raise AttributeError(name)
        if name in _RAW_FIELDS:
            return _unpacked(getattr(self._packed.raw, name))
        return getattr(_read_again(self._packed), name)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """Pickle only the fields that are set, so that the span is as small in an evaluator's process."""
        state = {}
        for name in (*_FIELDS, "_packed"):
            with contextlib.suppress(AttributeError):
                state[name] = object.__getattribute__(self, name)
        return None, state


class Packer:
    """Packs the large spans of one trace."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self._shared: dict[Any, Any] = {}

    def keep(self, span: Span, raw: RawSpan, facts: SpanFacts) -> Span:
        """Return the span, or one with the same values that takes less memory."""
        size = _size(raw.attributes) + (_size(raw.events) if raw.events else 0)
        # A tool's result is not repeated by the next tool, and reading a trace completes its fields.
        if size < LONG_BYTES or self.held_bytes < _PLAIN_BYTES or span.kind == "tool":
            self.held_bytes += size + SPAN_BYTES
            return span
        long_fields = {*_RAW_FIELDS, "input", "input_messages"}
        if span.kind != "llm":  # a graph's step returns the whole state
            long_fields |= {"output", "output_messages"}
        large = LargeSpan.__new__(LargeSpan)
        for name in _FIELDS:
            if name not in long_fields:
                setattr(large, name, getattr(span, name))
        large._packed = _Packed(
            replace(raw, attributes=self._pack(raw.attributes), events=self._pack(raw.events)), facts, {}
        )
        self.held_bytes += SPAN_BYTES
        return large

    def _pack(self, value: Any) -> Any:
        if isinstance(value, str):
            if len(value) < LONG_BYTES:
                return self._share(value)
            return _Pieces(map(self._share, split_pieces(value.encode(errors="surrogatepass"))))
        if isinstance(value, dict):
            return {self._share(key): self._pack(each) for key, each in value.items()}
        return list(map(self._pack, value)) if isinstance(value, list) else value

    def _share(self, text: Any) -> Any:
        known = len(self._shared)
        shared = self._shared.setdefault(text, text)
        self.held_bytes += len(text) if len(self._shared) > known else 16
        return shared


def whole_span(span: Span) -> Span:
    """Return an ordinary span with the same values, for code that reads its long fields again and again."""
    return Span(**{name: getattr(span, name) for name in _FIELDS}) if isinstance(span, LargeSpan) else span


def derived_from(span: Span, function: Callable[[Span], _Derived]) -> _Derived:
    """Return `function(span)`, which a large span remembers, to spare reading its long fields again."""
    if not isinstance(span, LargeSpan):
        return function(span)
    known = span._packed.derived
    if function not in known:
        known[function] = function(span)
    result: _Derived = known[function]
    return result


def _size(value: Any) -> int:
    size = 0
    for each in value.values() if isinstance(value, dict) else value:
        size += len(each) if isinstance(each, str) else _size(each) if isinstance(each, dict | list) else 8
    return size


def _unpacked(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return b"".join(value).decode(errors="surrogatepass")
    if isinstance(value, dict):
        return {key: _unpacked(each) for key, each in value.items()}
    return list(map(_unpacked, value)) if isinstance(value, list) else value


@functools.lru_cache(maxsize=2)  # a caller usually asks one span for several fields in a row
def _read_again(packed: _Packed) -> Span:
    raw = packed.raw
    return read_span(replace(raw, attributes=_unpacked(raw.attributes), events=_unpacked(raw.events)), packed.facts)
