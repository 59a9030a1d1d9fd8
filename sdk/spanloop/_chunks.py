"""Joining a streamed answer: text, bytes, server-sent events, and the chunks of model clients and frameworks.

A check or a judge needs the whole text, since a word can be split between two chunks. The pieces are joined as they
come, because a chunk is some fifty times the size of its text and would use up the budget of a long answer.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from typing import Any

import orjson

from ._values import CUT, JsonCopier

_FRAME_END = re.compile(r"\r\n\r\n|\n\n")
_FIELDS = ("data:", "event:", "id:", "retry:", ":")
_EVENT_KEYS = {"data", "event", "id", "retry", "comment"}
_TEXT_KEYS = ("delta", "textDelta", "token", "text", "content", "chunk", "data")
_DELTA_TYPES = {
    *("token", "delta", "chunk", "text_delta", "text-delta", "text_chunk"),
    *("response.output_text.delta", "response.refusal.delta", "text_message_content", "text_message_chunk"),
}
_TEXT_EVENTS = {*_DELTA_TYPES, "", "message", "messages", "text", "content", "answer", "data"}
_MAX_FRAME_CHARS = 1024 * 1024

# Where each kind of chunk has its text.
_PATHS: tuple[tuple[str | int, ...], ...] = (
    ("choices", 0, "delta", "content"),  # OpenAI's chat
    ("choices", 0, "delta", "refusal"),
    ("choices", 0, "text"),
    ("chunk", "choices", 0, "delta", "content"),  # its `stream` helper
    ("delta", "text"),  # Anthropic
    ("contentBlockDelta", "delta", "text"),  # Bedrock
    ("candidates", 0, "content", "parts"),  # Gemini
)


class StreamedAnswer:
    """Collects the items of one stream, within a budget of bytes."""

    def __init__(self, max_bytes: int, joins: bool = True) -> None:
        self._joins = joins
        self._max_bytes = self._bytes_left = max_bytes
        self._texts: list[str] = []
        self._text_is_cut = False
        self._items: list[Any] = []  # everything, in case the stream proves to hold no answer
        self._copier = JsonCopier(max_bytes)
        self._has_chunks = self._has_other_items = False
        self.other_events: list[Any] = []  # what came beside the text, such as tool calls and sources
        self._other_bytes_left = max_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._pending: str | None = ""  # an unfinished event; None once the stream is known not to be SSE
        self._has_frames = False

    def add(self, item: Any) -> None:
        if self._copier.bytes_left > 0:
            self._items.append(self._copier.visit(item))
        elif self._items[-1:] != [CUT]:
            self._items.append(CUT)
            self._copier.cut = True
        if not self._joins:
            return
        if issubclass(kind := type(item), str):
            self._add_raw(str.__str__(item))
        elif kind in (bytes, bytearray):
            self._add_bytes(item)
        elif kind.__name__ == "ServerSentEvent":
            fields = JsonCopier(self._max_bytes).visit(vars(item))
            if (data := fields.get("raw_data") or fields.get("data")) is not None:
                self._add_event(fields.get("event"), data)
        else:
            self._add_value(self._items[-1] if self._copier.bytes_left > 0 else JsonCopier(self._max_bytes).visit(item))

    def result(self) -> tuple[Any, bool]:
        """Return the joined text, or else the list of items, and whether part of it was left out."""
        if pending := self._pending:
            self._pending = None
            if self._has_frames and _is_frame(pending):
                self._add_frame(pending)
            else:
                self._add_text(pending)
        # Plain strings among other values are not known to be pieces of one text.
        if not self._texts or (self._has_other_items and not self._has_chunks):
            self.other_events = []
            return self._items, self._copier.cut
        return _joined_lines("".join(self._texts)) + (CUT if self._text_is_cut else ""), self._text_is_cut

    def _add_bytes(self, data: bytes) -> None:
        try:
            self._add_raw(self._decoder.decode(data))
        except UnicodeDecodeError:  # audio or a file
            self._has_other_items = True

    def _add_raw(self, text: str) -> None:
        if self._pending is None:
            self._add_text(text)
            return
        whole = self._pending + text
        *frames, rest = _FRAME_END.split(whole) if "\n" in text else [whole]
        if not self._has_frames and not (all(map(_is_frame, frames)) and _may_start_frame(rest)):
            self._pending = None
            self._add_text(whole)
            return
        self._pending = rest[:_MAX_FRAME_CHARS]
        for frame in frames:
            self._has_frames = True
            self._add_frame(frame)

    def _add_frame(self, frame: str) -> None:
        fields = [line.partition(":")[::2] for line in re.split(r"\r\n|\n|\r", frame)]
        if data := [value.removeprefix(" ") for name, value in fields if name == "data"]:
            self._add_event(next((value.strip() for name, value in fields if name == "event"), ""), "\n".join(data))

    def _add_event(self, name: Any, data: Any) -> None:
        self._has_chunks = True
        if data == "[DONE]":
            return
        value = _parsed(data)
        text = chunk_text(value)
        if text is None and str(name or "").lower() in _TEXT_EVENTS:
            text = value if isinstance(value, str) else _text_of_own_shape(value)
        if text is None:
            self._add_other({"event": name, "data": value} if name else value)
        else:
            self._add_text(text)

    def _add_value(self, value: Any) -> None:
        if (text := chunk_text(value)) is not None:
            self._has_chunks = True
            self._add_text(text)
        elif _is_event(value):
            self._add_event(value.get("event"), value["data"])
        else:
            self._has_other_items = True
            self._add_other(value)

    def _add_text(self, text: str) -> None:
        if self._bytes_left < 0:
            self._text_is_cut |= bool(text)
        elif text or not self._texts:
            self._texts.append(text)
            self._bytes_left -= len(text)

    def _add_other(self, value: Any) -> None:
        if self._other_bytes_left > 0:
            self.other_events.append(value)
            self._other_bytes_left -= len(orjson.dumps(value))


def joined(items: Iterable[Any], max_bytes: int) -> Any:
    """Return the joined text of a stream of these items, or else the items."""
    answer = StreamedAnswer(max_bytes)
    for item in items:
        answer.add(item)
    return answer.result()[0]


def chunk_text(chunk: Any) -> str | None:
    """Return the piece of the answer that a JSON value holds, or None if it is not a known kind of chunk with text."""
    if isinstance(chunk, list):  # LangGraph gives a message with its metadata, after the name of the mode
        pair = chunk[1] if len(chunk) == 2 and chunk[0] == "messages" else chunk
        is_pair = isinstance(pair, list) and len(pair) == 2 and _at(pair, 1, "langgraph_node")
        return _text_of_parts(pair[0].get("content")) if is_pair and _is_model_message(pair[0]) else None
    if not isinstance(chunk, dict):
        return None
    for path in _PATHS:
        if path[0] in chunk and (text := _text_of_parts(_at(chunk, *path))):
            return text
    kind = str(chunk.get("type") or chunk.get("event_kind") or chunk.get("event") or "").lower()
    if kind in _DELTA_TYPES or (not kind and chunk.keys() in ({"delta"}, {"token"})):
        return next((chunk[key] for key in _TEXT_KEYS if isinstance(chunk.get(key), str)), None)
    if kind == "aimessagechunk":
        return _text_of_parts(chunk.get("content")) or None
    if kind in ("raw_response_event", "messages"):  # the OpenAI Agents SDK, and LangGraph's typed parts
        return chunk_text(chunk.get("data"))
    if kind == "on_chat_model_stream":
        return chunk_text(_at(chunk, "data", "chunk"))
    if kind == "part_start" and _at(chunk, "part", "part_kind") == "text":  # Pydantic AI
        return _text_of_parts(chunk["part"].get("content"))
    if kind == "part_delta" and _at(chunk, "delta", "part_delta_kind") == "text":
        return _text_of_parts(chunk["delta"].get("content_delta"))
    if "done" in chunk and "model" in chunk:  # Ollama
        return _text_of_parts(chunk.get("response") or _at(chunk, "message", "content"))
    return None


def _is_model_message(message: Any) -> bool:
    return _at(message, "type") in ("ai", "AIMessageChunk")


def _text_of_own_shape(value: Any) -> str | None:
    """Return the text of an event whose shape the program made up, such as `{"content": "Hel"}`."""
    if not isinstance(value, dict) or str(value.get("type", "")).lower() not in _TEXT_EVENTS:
        return None
    return next((value[key] for key in (*_TEXT_KEYS, "answer", "message") if isinstance(value.get(key), str)), None)


def _text_of_parts(parts: Any) -> str | None:
    if not isinstance(parts, list):
        return parts if isinstance(parts, str) else None
    texts = (part if isinstance(part, str) else _at(part, "text") for part in parts if not _at(part, "thought"))
    return "".join(text for text in texts if isinstance(text, str))


def _joined_lines(text: str) -> str:
    """Return the text of a stream that has one JSON chunk on each line. Any other text is returned as it is."""
    if not text.startswith("{") or not text.endswith("}\n"):
        return text
    chunks = [_parsed(line) for line in text.split("\n") if line]
    pieces = [piece for chunk in chunks if (piece := chunk_text(chunk))]
    return "".join(pieces) if pieces and all(isinstance(chunk, dict) for chunk in chunks) else text


def _is_event(value: Any) -> bool:
    """Tell whether a value is a server-sent event that the web framework has yet to encode."""
    if not isinstance(value, dict) or "data" not in value or not value.keys() <= _EVENT_KEYS:
        return False
    return "event" in value or (len(value) == 1 and isinstance(value["data"], str))


def _is_frame(text: str) -> bool:
    return all(line.startswith(_FIELDS) for line in re.split(r"\r\n|\n|\r", text.strip("\r\n")))


def _may_start_frame(text: str) -> bool:
    return len(text) < _MAX_FRAME_CHARS and any(text.startswith(field) or field.startswith(text) for field in _FIELDS)


def _parsed(data: Any) -> Any:
    """Parse an event's data if it is a JSON object, array or string, so that the token `42` stays text."""
    try:
        return orjson.loads(data) if isinstance(data, str) and data[:1] in ("{", "[", '"') else data
    except ValueError:
        return data


def _at(value: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value
