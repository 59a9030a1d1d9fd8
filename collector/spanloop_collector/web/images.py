"""The pictures that a span holds. Each dialect wraps their Base64 in its own way, but it always begins alike."""

from __future__ import annotations

import re
from itertools import islice

from spanloop_evals._data import text_of
from spanloop_evals._traces import Message, Span, Trace, entry_span, turn_of, whole_span

MOST_IMAGES = 50

_TYPES = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}  # never SVG
_IMAGE = re.compile(rf"(?<![A-Za-z0-9+/])(?:{'|'.join(_TYPES)})[A-Za-z0-9+/]{{40,}}={{0,2}}")


def images_in(span: Span) -> list[tuple[str, str]]:
    """Return the media type and the Base64 of each distinct picture, in order."""
    found = (match[0] for value in span.attributes.values() for match in _IMAGE.finditer(text_of(value)))
    distinct = list(dict.fromkeys(islice(found, 10 * MOST_IMAGES)))[:MOST_IMAGES]
    return [(next(kind for start, kind in _TYPES.items() if data.startswith(start)), data) for data in distinct]


def urls(of: Trace | Span) -> list[str]:
    """Return the addresses of a span's pictures, or of those that came with a trace's own question."""
    if isinstance(of, Span):
        return _urls(of, range(len(images_in(of))))
    calls = [span for span in of.spans if span.kind == "llm"][:1]
    for span in map(whole_span, filter(None, [entry_span(of), *calls])):
        # A history repeats the pictures of earlier turns, and they come first.
        earlier = sum(each.kind == "image" for message in _earlier_messages(span) for each in message.attachments)
        if own := range(earlier, len(images_in(span))):
            return _urls(span, own)
    return []


def _earlier_messages(span: Span) -> list[Message]:
    if asked := [at for at, message in enumerate(span.input_messages) if message.role == "user"]:
        return span.input_messages[: asked[-1]]
    return turn.earlier if (turn := turn_of(span.input)) else []


def _urls(span: Span, numbers: range) -> list[str]:
    return [f"/traces/{span.trace_id}/spans/{span.span_id}/images/{number}" for number in numbers]
