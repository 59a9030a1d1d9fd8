"""The streams inside other libraries' objects: a web framework's streaming response, or a model client's stream.

Libraries are told by the name of their package, so that none has to be imported.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from functools import lru_cache
from types import GeneratorType
from typing import Any

from ._streams import Stream, is_unstarted_generator, wrap_generator

# The attribute in which each library keeps what it will read.
_BODIES = {
    "starlette": "body_iterator",
    "werkzeug": "response",  # Flask's
    "django": "streaming_content",
    **dict.fromkeys(("openai", "anthropic", "openinference"), "_iterator"),
}


def wrap_body(holder: Any, make_stream: Callable[[], Stream]) -> bool:
    """Make the stream that an object holds run in a stream's context, in place. Return whether it holds one."""
    for attribute in _body_attributes(type(holder)):  # type: ignore[arg-type]
        body = getattr(holder, attribute, None)
        if attribute == "response" and isinstance(body, Iterator) and not holder.direct_passthrough:
            holder.response = ClosingIterator(body, make_stream())
        elif is_unstarted_generator(body):
            setattr(holder, attribute, wrap_generator(body, make_stream()))
        elif attribute == "body_iterator" and isinstance(body, AsyncIterator):
            holder.body_iterator = wrap_generator(_each_async(body), make_stream())
        elif attribute == "streaming_content" and body is not None and not getattr(holder, "file_to_stream", None):
            holder.streaming_content = ClosingIterator(body, make_stream())
        else:
            continue
        return True
    return False


def body_of(holder: Any) -> Iterator[Any] | AsyncIterator[Any] | None:
    """Return the stream that an object holds, or None if it holds none."""
    bodies = (getattr(holder, attribute, None) for attribute in _body_attributes(type(holder)))  # type: ignore[arg-type]
    return next((body for body in bodies if isinstance(body, Iterator | AsyncIterator)), None)


def is_flask_stream(value: Any) -> bool:
    """Tell whether a value is from `stream_with_context`, which starts its generator before any item is asked for."""
    frame = value.gi_frame if type(value) is GeneratorType else None
    return frame is not None and frame.f_globals.get("__name__") == "flask.helpers"


class ClosingIterator:
    """A WSGI body that runs in a stream's context. Closing it closes the original, even before its first item."""

    def __init__(self, body: Iterator[Any], stream: Stream) -> None:
        self._body, self._stream = body, stream
        self._items = wrap_generator((item for item in body), stream)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._items)

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            self._items.close()
            self._stream.finish(GeneratorExit())


async def _each_async(items: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for item in items:
        yield item


@lru_cache(maxsize=256)
def _body_attributes(kind: type) -> tuple[str, ...]:
    found = {_BODIES.get(str(base.__module__).partition(".")[0]) for base in kind.__mro__}
    if not hasattr(kind, "is_streamed"):
        found.discard("response")  # Werkzeug's exceptions have an attribute of that name too
    return tuple(filter(None, found))
