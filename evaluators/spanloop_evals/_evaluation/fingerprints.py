"""A short version for code and settings that ignores formatting, comments and the Python release.

Data, functions, classes and callable objects count by value. Any other object, such as a client or a lock, counts by
its type alone, because its state differs between processes and the version must not.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import hashlib
import inspect
import json
import numbers
import pathlib
import re
import sys
import types
import uuid
from collections.abc import Mapping, Set
from typing import Any

from spanloop_evals._evaluation.source_shape import definition_shape, function_shape

_BY_TEXT = (numbers.Number, bytes, range, datetime.date, datetime.time, datetime.timedelta, pathlib.PurePath, uuid.UUID)


def fingerprint(*parts: Any) -> str:
    """Return a version of twelve hex digits.

    A class can say what counts of its objects in a `_fingerprint_parts` method.
    """
    return _Digests().of(parts)[:12]


class _Digests:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}  # holds each value, so that its id is not reused

    def of(self, value: Any) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = value, "cycle"
            text = json.dumps(self._describe(value))
            self._known[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
        return self._known[id(value)][1]

    def _describe(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return ["enum", value.name, self.of(value.value)]
        if value is None or isinstance(value, (str, int, float)):
            return value
        if isinstance(value, _BY_TEXT):
            return ["text", str(value)]
        if isinstance(value, re.Pattern):
            return ["pattern", self.of(value.pattern), value.flags]
        if isinstance(value, (list, tuple)):
            return ["list", *map(self.of, value)]
        if isinstance(value, Set):
            return ["set", *sorted(map(self.of, value))]
        if isinstance(value, Mapping):
            return ["map", *sorted((self.of(key), self.of(item)) for key, item in value.items())]
        return ["object", self.of(_parts(value))]


def _parts(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "_fingerprint_parts"):
        return value._fingerprint_parts()
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__, _attributes(value.__self__)
    if isinstance(value, types.BuiltinFunctionType):  # bound to a module, or to a value such as a pattern
        return value.__name__, None if inspect.ismodule(value.__self__) else value.__self__
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.ModuleType):
        return value.__name__ if _is_platform(value.__name__) else definition_shape(value)
    if isinstance(value, type):
        return _class_parts(value)
    if callable(value):
        return _callable_parts(value)
    if dataclasses.is_dataclass(value):
        return kind, {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, types.SimpleNamespace) or hasattr(kind, "__pydantic_fields__"):
        return kind, vars(value)
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    return kind.__name__


def _function_parts(function: types.FunctionType) -> Any:
    if _is_platform(function.__globals__.get("__name__")):
        return getattr(function, "__wrapped__", function.__qualname__)
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            closure[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return function_shape(function), function.__defaults__, function.__kwdefaults__, closure


def _class_parts(kind: type) -> Any:
    if _is_platform(kind.__module__):
        return kind.__name__
    # Bases from other packages are left out, so that upgrading pydantic does not make a new version.
    own = [base for base in kind.__mro__ if _package(base.__module__) == _package(kind.__module__)]
    return [definition_shape(base) for base in own]


def _callable_parts(value: Any) -> Any:
    if _is_platform(type(value).__module__):  # such as lru_cache's wrapper, or list[int]
        return getattr(value, "__wrapped__", None) or re.sub(r" at 0x\w+", "", repr(value))
    return type(value), type(value).__call__, _attributes(value)


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, type) or _is_platform(type(value).__module__):
        return {}
    slots = inspect.getmembers(type(value), inspect.ismemberdescriptor)
    found = {name: getattr(value, name, None) for name, _ in slots} | getattr(value, "__dict__", {})
    return {name: part for name, part in found.items() if not name.startswith("__")}


def _is_platform(module: str | None) -> bool:
    """Tell whether a module is Python's own or the SDK's. Those change with an upgrade, and the evaluator does not."""
    return _package(module) in sys.stdlib_module_names or _package(module) == "spanloop"


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]
