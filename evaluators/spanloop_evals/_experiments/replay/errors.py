"""Raising a recorded error again."""

from __future__ import annotations

import builtins
import contextlib
import re
import sys
from typing import Any


def recorded_error(message: str, type_name: str | None, namespace: dict[str, Any]) -> Exception:
    """Return the recorded error, of its own class where that is loaded, so that the agent's `except` sees it."""
    error = _exception(message, type_name, namespace)
    vars(error)["is_recorded"] = True
    return error


def _exception(message: str, type_name: str | None, namespace: dict[str, Any]) -> Exception:
    if type_name is None and (named := re.fullmatch(r"([\w.]+): (.*)", message, re.DOTALL)):
        type_name, message = (named[1], named[2]) if _loaded_class(named[1], namespace) else (None, message)
    kind = _loaded_class(type_name, namespace) if type_name else RuntimeError
    if kind is not None and kind.__module__ == "builtins":
        with contextlib.suppress(TypeError):
            if str(plain := kind(message)) == message:
                return plain
    # No constructor of the user's or a library's is run on recorded text.
    module, _, name = (type_name or "").rpartition(".")
    fields = {"__module__": kind.__module__ if kind else module or "builtins", "__str__": lambda self: message}
    bare = kind is not None and kind.__str__ is Exception.__str__
    made: Any = kind if bare else type(name, (kind or RuntimeError,), fields)
    try:
        error: Exception = made.__new__(made)
    except TypeError:
        return RuntimeError(f"{name}: {message}")
    error.args = (message,)
    return error


def _loaded_class(name: str, namespace: dict[str, Any]) -> type[Exception] | None:
    """Find an exception class that is already loaded. Nothing is imported, since the name comes from a trace."""
    parts = name.split(".")
    places = [(sys.modules.get(".".join(parts[:cut])), parts[cut:]) for cut in range(len(parts) - 1, 0, -1)]
    for found, path in [*places, (namespace.get(parts[-1]), []), (builtins, parts)]:
        for part in path:
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and issubclass(found, Exception):
            return found
    return None
