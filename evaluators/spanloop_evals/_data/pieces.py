"""Cutting long text into pieces, so that what two texts have in common falls into equal pieces.

Each model call of an agent repeats the history before it. Where the cuts fall depends only on the text near them, so
the history is cut alike wherever it starts, and in whatever dialect it is written.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from zlib import crc32

LONG_BYTES = 8192  # a shorter text is left whole

_USUAL_BYTES = 4096
_LEAST_BYTES = 1024
_LONGEST_FIELD_BYTES = 32 * 1024  # a longer one is cut between its lines
_FIELD_END = b'",'
_LINE_END = re.compile(rb"\\(?=n)|\n")

# A cut can fall only at the places that this matches. A search for text that spans a cut needs to know them.
POSSIBLE_CUT = re.compile(r'(?<=")(?=,)|(?<=\\)(?=n)|(?<=\n)')


def split_pieces(text: bytes) -> list[bytes]:
    """Return pieces that join to the text. No piece ends within a character of UTF-8."""
    pieces, start = [], 0
    for cut in _cuts(text):
        if cut - start >= _LEAST_BYTES and cut < len(text):
            pieces.append(text[start:cut])
            start = cut
    return [*pieces, text[start:]]


def _cuts(text: bytes) -> Iterator[int]:
    """Yield places between JSON fields, each with a chance that grows with the length of the field before it."""
    end = -1
    for field in text.split(_FIELD_END):
        size = len(field)
        start, end = end, end + size + len(_FIELD_END)
        if size >= _USUAL_BYTES:  # such as an image, which gets a piece of its own
            yield start
            at = start
            while size > _LONGEST_FIELD_BYTES and (line := _LINE_END.search(text, at + 4 * _USUAL_BYTES, end)):
                yield (at := line.end())
            yield end
        elif crc32(field) % _USUAL_BYTES < size:
            yield end
