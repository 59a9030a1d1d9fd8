"""Converting any Python value to JSON, within budgets of depth, nodes and bytes, and without side effects.

Only data is read: containers, and the declared fields of records. No iterator is advanced, and no `repr`, property
or serializer of the user's is run. Everything else becomes a placeholder that names its type.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import math
import re
from collections import UserDict, UserList, deque
from collections.abc import Iterable, Sized
from itertools import chain, islice, takewhile
from pathlib import PurePath
from types import MappingProxyType, SimpleNamespace
from typing import Any

import orjson

from . import _state
from ._attachments import is_attachment, left_out
from ._patterns import REDACTED

MAX_DEPTH = 32
CUT = "[CUT]"
_NODE_BYTES = 8  # the least that a node is charged, so the byte budget bounds the time too
_USER, _SYSTEM = ("user", "human"), ("system", "developer")
_ROLES = {
    *_USER,
    *_SYSTEM,
    *("assistant", "ai", "AIMessageChunk", "model", "tool", "function"),
    *("function_call", "function_call_output", "request", "response"),  # OpenAI's Responses, and Pydantic AI
}
_MAX_TURN_MESSAGES, _MAX_SYSTEM_MESSAGES = 2000, 8
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_LAST_WORD = re.compile(r"[\w@.+/=-]{1,64}\Z", re.ASCII)
_SEQUENCES: tuple[Any, ...] = (list, tuple, deque, range, type({}.keys()), type({}.values()), type({}.items()))
# Modules whose values str() shows in full. Named, so that none has to be imported.
_TEXTUAL = frozenset({"decimal", "fractions", "uuid", "ipaddress", "pydantic.networks", "zoneinfo"})


def snapshot(value: Any, max_bytes: int) -> tuple[str, bool]:
    """Return the value as JSON text, and whether anything was left out."""
    if _is_small_and_plain(value, max_bytes):
        try:
            encoded = orjson.dumps(value)
            if len(encoded) <= max_bytes:
                return encoded.decode(), False
        except TypeError:  # a key that is not text, a huge integer, or half a surrogate pair
            pass
    copier = JsonCopier(max_bytes)
    return orjson.dumps(copier.visit(value)).decode(), copier.cut


def to_json_value(value: Any) -> Any:
    """Return the JSON value that capture takes from this one, before redaction."""
    return orjson.loads(snapshot(value, _state.max_value_bytes)[0])


def clean_text(text: str) -> str:
    """Replace the code points that UTF-8 cannot hold."""
    if not text.isascii():
        try:
            text.encode()  # far quicker than the search
        except UnicodeEncodeError:
            return _SURROGATE.sub("\ufffd", text)
    return text


def cut_text(text: str, max_bytes: int) -> str:
    """Shorten text to a number of UTF-8 bytes, between characters, and mark it."""
    kept = clean_text(text[: max(max_bytes, 0)]).encode()[: max(max_bytes - len(CUT), 0)].decode(errors="ignore")
    # Half of a key or an address would no longer match its pattern, so the last word goes too.
    return kept[:-64] + _LAST_WORD.sub("", kept[-64:]) + CUT


def is_plain(value: Any) -> bool:
    """Tell whether a value is made of JSON's own types alone, within the budget."""
    return _is_small_and_plain(value, _state.max_value_bytes)


def _is_small_and_plain(value: Any, bytes_left: int) -> bool:
    """Tell whether orjson can take the value as it is. Most can, and this is several times cheaper than copying."""
    level = [value]
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for node in level:
            kind = type(node)
            if kind is str:
                bytes_left -= len(node)
            elif kind is dict or kind is list or kind is tuple:
                bytes_left -= len(node) * _NODE_BYTES
                if bytes_left < 0:
                    return False
                below += node.values() if kind is dict else node
            elif not (node is None or kind is int or kind is bool or (kind is float and math.isfinite(node))):
                return False
        if not below:
            return bytes_left >= 0
        level = below
    return False


class JsonCopier:
    """Copies values into JSON values until its budget is spent."""

    def __init__(self, max_bytes: int) -> None:
        self.bytes_left = max_bytes
        self.cut = False
        self._path: set[int] = set()
        self._kept_for_text = max_bytes // 16  # an image must leave room for the question after it
        self._overflows = 0  # how often the budget ran out
        self._in_history = False

    def visit(self, value: Any) -> Any:
        kind = type(value)  # never isinstance: a lazy proxy answers it by loading its target
        if kind is str:
            return self._text(value)
        self.bytes_left -= _NODE_BYTES
        if value is None or kind is bool:
            return value
        if kind is int or kind is float:
            return self._number(value)
        if id(value) in self._path:
            return self._left_out("<cycle>")
        if len(self._path) >= MAX_DEPTH:
            return self._left_out(CUT)
        self._path.add(id(value))
        try:
            return self._compound(value, kind)
        except Exception:  # changed by another thread as we read it, or not what its type promised
            return self._placeholder(kind)
        finally:
            self._path.discard(id(value))

    def _compound(self, value: Any, kind: type[Any]) -> Any:
        if issubclass(kind, enum.Enum):
            return self.visit(value._value_)
        if issubclass(kind, dict):
            return self._object(dict.items(value))
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return self._object(list(zip(value._fields, value, strict=True)))
        if (kind is list or kind is tuple) and len(value) > 1 and not self._in_history and _role(value[-1]):
            return self._history(list(value))
        for base in _SEQUENCES:
            if issubclass(kind, base):
                return self._array(base.__iter__(value))
        if issubclass(kind, (set, frozenset)):
            return sorted(self._array(value), key=orjson.dumps)  # a set's own order differs between processes
        if issubclass(kind, (UserDict, UserList)):
            return self.visit(value.data)
        if getattr(kind, "__pydantic_root_model__", False):
            return self.visit(value.root)
        if (fields := _fields(value, kind)) is not None:
            return self._object(fields)
        return self._scalar(value, kind)

    def _scalar(self, value: Any, kind: type[Any]) -> Any:
        if issubclass(kind, str):
            return self._text(str.__str__(value))
        if issubclass(kind, int):
            return self._number(int.__int__(value))
        if issubclass(kind, float):
            return self._number(float.__float__(value))
        if issubclass(kind, (datetime.date, datetime.time)):
            return self._text(value.isoformat())
        if issubclass(kind, datetime.timedelta):
            return self._number(value.total_seconds())
        if issubclass(kind, (bytes, bytearray)) and len(value) <= self.bytes_left:
            return self._text(value.decode())
        if hasattr(kind, "get_secret_value"):
            return self._text(REDACTED)
        if issubclass(kind, (PurePath, complex)) or kind.__module__ in _TEXTUAL:
            return self._text(str(value))
        if issubclass(kind, BaseException):
            return self._object([("type", kind.__name__), ("args", value.args)])
        if kind.__module__ == "numpy" and value.size * _NODE_BYTES <= self.bytes_left:
            return self.visit(value.tolist())
        return self._placeholder(kind)

    def _number(self, number: float) -> float | str:
        if type(number) is float:
            if not math.isfinite(number):
                return self._text(_NOT_FINITE[str(number)])
        elif not -(2**63) <= number < 2**64:
            return self._text(str(number)) if abs(number) < 10**300 else self._placeholder(int)
        self.bytes_left -= max(len(repr(number)) + 1 - _NODE_BYTES, 0)
        return number

    def _text(self, text: str) -> str:
        bytes_left = max(self.bytes_left, 0)
        if len(text) > bytes_left - self._kept_for_text and is_attachment(text):
            return self._left_out(left_out(text))
        kept = clean_text(text[: bytes_left + 1])
        size = len(orjson.dumps(kept))
        if size > bytes_left:
            self.cut = True
            self._overflows += 1
            allowed = bytes_left * 7 // 8  # the rest is for what follows
            while (size := len(orjson.dumps(kept := cut_text(kept, allowed)))) > bytes_left and kept != CUT:
                allowed //= 2  # escapes made it longer
        self.bytes_left -= max(size + 1, _NODE_BYTES)
        return kept

    def _array(self, items: Iterable[Any]) -> list[Any]:
        array = []
        for item in items:
            if self.bytes_left <= 0:
                array.append(self._left_out(CUT))
                break
            array.append(self.visit(item))
        return array

    def _history(self, messages: list[Any]) -> list[Any]:
        """Copy a conversation. If it is too long, keep the question, the system prompt and the newest messages."""
        last = len(messages) - 1
        asked = (at for at in range(last, max(last - _MAX_TURN_MESSAGES, -1), -1) if _role(messages[at]) in _USER)
        system = takewhile(lambda at: _role(messages[at]) in _SYSTEM, range(min(last, _MAX_SYSTEM_MESSAGES)))
        needed = dict.fromkeys([*islice(asked, 1), *system, last])
        kept: dict[int, Any] = {}
        self._in_history = True
        try:
            for at in chain(needed, (at for at in range(last, -1, -1) if at not in needed)):
                bytes_left, overflows = self.bytes_left, self._overflows
                if bytes_left <= 0 and at not in needed:
                    break
                copy = self.visit(messages[at])
                if self._overflows > overflows:
                    if at not in needed:
                        self.bytes_left = bytes_left
                        break
                    self.bytes_left = bytes_left // 2  # the other half is for the messages that come next
                    copy = self.visit(messages[at])
                    self.bytes_left += bytes_left - bytes_left // 2
                kept[at] = copy
        finally:
            self._in_history = False
        history: list[Any] = []
        for at in sorted(kept):
            history += [self._left_out(CUT), kept[at]] if at and at - 1 not in kept else [kept[at]]
        return history

    def _object(self, pairs: Any) -> dict[str, Any]:
        result = {}
        outermost = len(self._path) == 1 and isinstance(pairs, Sized)
        for index, (key, item) in enumerate(list(islice(pairs, max(self.bytes_left, 0) // _NODE_BYTES + 1))):
            if self.bytes_left <= 0:
                result[CUT] = self._left_out(CUT)
                break
            name = self.visit(key)
            # One huge argument must not crowd out those after it.
            held_back = min(self.bytes_left // 8, 1024 * (len(pairs) - index - 1)) if outermost else 0
            self.bytes_left -= held_back
            result[name if type(name) is str else orjson.dumps(name).decode()] = self.visit(item)
            self.bytes_left += held_back
        return result

    def _placeholder(self, kind: type) -> str:
        return self._left_out(f"<{clean_text(type_name(kind))}>")

    def _left_out(self, marker: str) -> str:
        self.cut = True
        self._overflows += marker == CUT and self.bytes_left <= 0
        self.bytes_left -= len(marker) + 3
        return marker


def type_name(kind: type) -> str:
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def _role(message: Any) -> str | None:
    """Return the role of a chat message, in any library's shape. Return None for any other value."""
    kind = type(message)
    if kind is tuple:  # LangChain's ("user", "Hello")
        is_pair = len(message) == 2 and type(message[0]) is str
        return message[0] if is_pair and message[0] in _ROLES else None
    if kind is not dict:
        if not hasattr(kind, "__pydantic_fields__") and not dataclasses.is_dataclass(kind):
            return None
        message = getattr(message, "__dict__", {})
    for fields in (message, message.get("data"), message.get("kwargs")):  # LangChain's serialised forms
        if type(fields) is dict and not fields.keys().isdisjoint(("content", "parts", "call_id", "tool_calls")):
            role = fields.get("role") or fields.get("type") or fields.get("kind")
            return str.__str__(role) if issubclass(type(role), str) and role in _ROLES else None
    return None


def _fields(value: Any, kind: type[Any]) -> Any:
    """Return the declared fields of a record as pairs, or None if the value is not one.

    A field that its class hides from `repr` is left out, since that is how libraries mark keys and internal state.
    """
    if (declared := getattr(kind, "__pydantic_fields__", None)) is not None and hasattr(kind, "model_dump"):
        # model_dump would drain a field that holds an iterator.
        stored = vars(value)
        shown = (name for name, field in declared.items() if field.repr and not field.exclude)
        pairs = [(name, stored[name]) for name in shown if name in stored]
        return pairs + list((value.__pydantic_extra__ or {}).items())
    if dataclasses.is_dataclass(kind):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(kind) if field.repr]
    if hasattr(kind, "__attrs_attrs__"):
        return [(field.name, getattr(value, field.name, None)) for field in kind.__attrs_attrs__ if field.repr]
    if kind is SimpleNamespace or hasattr(kind, "__fields_set__"):  # the second is pydantic before 2.10
        return vars(value).items()
    if kind is MappingProxyType:
        return value.items()
    if (kind.__module__, kind.__name__) == ("sqlite3", "Row"):
        return list(zip(value.keys(), value, strict=True))
    return None
