"""Answering a trial's tool calls from its case's recording."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import json
import re
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spanloop._patterns import REDACTED
from spanloop._privacy import recorded
from spanloop._replay import RUN_LIVE, ReplayError, ToolCall
from spanloop_evals._cases import RecordedCall
from spanloop_evals._data import preview
from spanloop_evals._experiments.signatures import Signature

Matcher = Callable[[Any, Any], bool] | Collection[str]
_MOST_UNANSWERED = 100  # kept for one trial, whose agent may retry without end

_signature_of = functools.lru_cache(maxsize=1024)(Signature)


@dataclass(frozen=True, kw_only=True)
class Replay:
    """What answers a call that the recording does not hold exactly. They are tried in this order.

    Args:
        matchers: By tool, the names of the arguments that must agree (none: any recorded call will do), or a
            function of the recorded arguments and the new ones.
        stubs: By tool, a result, or a function that takes the tool's arguments.
        live_reads: True, or the names of tools, to let those marked `read_only=True` run.
    """

    matchers: Mapping[str, Matcher] = field(default_factory=dict)
    stubs: Mapping[str, Any] = field(default_factory=dict)
    live_reads: bool | Collection[str] = False


def runs_live(replay: Replay, call: ToolCall) -> bool:
    allowed = replay.live_reads if isinstance(replay.live_reads, bool) else call.name in _names(replay.live_reads)
    return allowed and call.read_only


class Recording:
    """One trial's place in the recorded calls."""

    def __init__(self, calls: Sequence[RecordedCall], replay: Replay) -> None:
        self._calls = calls
        self._unused = list(calls)
        self._lock = threading.Lock()
        self.replay = replay
        self.unanswered: list[dict[str, Any]] = []

    def answer(self, call: ToolCall) -> Any:
        signature = _signature(call)
        try:
            with self._lock:
                found = self._find(call, signature)
        except Exception as error:
            raise self._refusal(call, f"its matcher raised {type(error).__name__}: {error}") from None
        if found is not None and found.error is not None:
            raise _exception(found.error, found.error_type, signature.namespace)
        if found is not None:
            return self._restored(found.result, call, signature)
        if call.name in self.replay.stubs:
            stub = self.replay.stubs[call.name]
            first = next(iter(signature.parameters), None)
            args = call.args[1:] if first in ("self", "cls") and first not in call.arguments else call.args
            return self._restored(stub(*args, **call.kwargs) if callable(stub) else stub, call, signature)
        if runs_live(self.replay, call):
            return RUN_LIVE
        others = [
            preview(json.dumps(one.arguments, ensure_ascii=False)) for one in self._calls if one.name == call.name
        ]
        raise self._refusal(
            call, f"the recording has only {', '.join(others[:3])}" if others else "it was never recorded"
        )

    def _find(self, call: ToolCall, signature: Signature) -> RecordedCall | None:
        defaults = {name: part.default for name, part in signature.parameters.items() if part.default is not part.empty}
        defaults = recorded(defaults) if defaults else {}

        def whole(arguments: Any) -> Any:
            return defaults | arguments if isinstance(arguments, dict) else arguments

        asked = whole(call.arguments)
        tests: list[Callable[[Any, Any], bool]] = [lambda old, new: old == new and _agree(old, new), _agree]
        if (matcher := self.replay.matchers.get(call.name)) is not None:
            tests.append(matcher if callable(matcher) else functools.partial(_agree_on, _names(matcher)))
        for test in tests:
            for index, one in enumerate(self._unused):
                if one.name == call.name and test(whole(one.arguments), asked):
                    return self._unused.pop(index)
        # A matcher also answers more calls than were recorded, such as a retry, from the last one that fits.
        again = (
            one for one in reversed(self._calls) if one.name == call.name and tests[-1](whole(one.arguments), asked)
        )
        return None if matcher is None else next(again, None)

    def _restored(self, value: Any, call: ToolCall, signature: Signature) -> Any:
        if inspect.isawaitable(value):
            return self._awaited(value, call, signature)
        try:
            copy = json.loads(json.dumps(value))  # the agent may change what it is given
        except (TypeError, ValueError):
            return value  # a stub's own object
        try:
            return signature.result(copy) if copy == value else value
        except ValueError as error:
            raise self._refusal(call, f"its result does not fit the tool's return annotation: {error}") from None

    async def _awaited(self, pending: Any, call: ToolCall, signature: Signature) -> Any:
        return self._restored(await pending, call, signature)

    def _refusal(self, call: ToolCall, why: str) -> ReplayError:
        arguments = preview(json.dumps(call.arguments, ensure_ascii=False))
        reason = f"replay has no answer for {call.name}({arguments}): {why}"
        if len(self.unanswered) < _MOST_UNANSWERED:
            self.unanswered.append({"name": call.name, "arguments": call.arguments, "reason": reason})
        return ReplayError(reason)


def _signature(call: ToolCall) -> Signature:
    try:
        return _signature_of(call.function)
    except TypeError:  # a callable object that cannot be hashed
        return Signature(call.function)


def _names(names: Collection[str]) -> Collection[str]:
    return [names] if isinstance(names, str) else names


def _agree_on(names: Collection[str], old: Any, new: Any) -> bool:
    # Indexing, so that a misspelt name is reported and does not match everything.
    return all(_agree(old.get(name), new[name]) for name in names)


def _agree(old: Any, new: Any) -> bool:
    """Tell whether two values are equal as JSON, where whatever was redacted on either side stands for anything."""
    if REDACTED in (old, new):
        return True
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_agree(part, new[key]) for key, part in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_agree, old, new))
    if isinstance(old, str) and isinstance(new, str):
        return old == new or _fills_gaps(old, new) or _fills_gaps(new, old)
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def _fills_gaps(redacted: str, text: str) -> bool:
    first, *rest = redacted.split(REDACTED)
    if not rest or not text.startswith(first):
        return False
    at = len(first)
    for part in rest[:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text[at:].endswith(rest[-1])


def _exception(message: str, type_name: str | None, namespace: dict[str, Any]) -> Exception:
    """Return the recorded error, of its own class where that is loaded, so that the agent's `except` sees it."""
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
