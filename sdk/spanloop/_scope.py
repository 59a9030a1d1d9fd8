"""The context that spans inherit (the current span, session, user and tags), and its propagation to other hosts.

All of it is kept in OpenTelemetry's context, so any library that propagates that context propagates this too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson
from opentelemetry import baggage, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context, attach, create_key, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from . import _names, _state
from ._completion import note_handover
from ._guard import handle_fault
from ._span import size_of
from ._values import clean_text, snapshot, to_json_value

# OpenTelemetry's key for the current span has no public name, but it is the only key of this context.
(OTEL_SPAN,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())
OWN_SPAN = create_key("spanloop-span")
INHERITED = create_key("spanloop-scope")

_MAX_LABEL_CHARS = 512
_BAGGAGE_KEYS = {_names.SESSION_ID: "spanloop.session_id", _names.USER_ID: "spanloop.user_id"}


@dataclass(frozen=True)
class Inherited:
    """The attributes that every span started in a block gets."""

    attributes: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    size: int = 0
    block: object = None  # identifies the `with` statement that will undo it


def inherited_in(current: Context) -> Inherited:
    inherited = current.get(INHERITED)
    return inherited if isinstance(inherited, Inherited) else Inherited()


def is_in_block(current: Context) -> bool:
    """Tell whether this is within one of our spans or `context` blocks."""
    return OWN_SPAN in current or INHERITED in current


def restore(token: Token[Context]) -> bool:
    """Undo an `attach`. Return False if it was made in another task or thread, where `detach` would log an error."""
    try:
        token.var.reset(token)
    except ValueError:
        return False
    return True


class AttachedContext:
    """Makes a context current for a `with` block, which may lie in a generator and so be left from anywhere.

    Not made with contextlib, which assigns to a passing exception (a frozen one refuses), and which would let the
    block be used as a decorator that does nothing for async functions.
    """

    def __init__(self, make: Callable[[Context], Context], key: str) -> None:
        self.make, self._key = make, key
        self.is_open = False

    def __enter__(self) -> None:
        self._outer = get_current()
        self._inner = self.make(self._outer)
        self._token = attach(self._inner)
        self.is_open = True
        if self._key is INHERITED and (noted := _noted_blocks.get()) is not None:
            noted.append(self)

    def __exit__(self, kind: object, exception: BaseException | None, stack: object) -> None:
        self.is_open = False
        if isinstance(exception, GeneratorExit) and not self._is_current():
            return  # closed in the midst of unrelated work, perhaps by the garbage collector
        if not restore(self._token) and self._is_current():
            attach(self._outer)

    def _is_current(self) -> bool:
        now, then = get_current().get(self._key), self._inner[self._key]
        return now is then or (isinstance(now, Inherited) and isinstance(then, Inherited) and now.block is then.block)


_noted_blocks: ContextVar[list[AttachedContext] | None] = ContextVar("spanloop-noted-blocks", default=None)


@contextmanager
def noting_blocks() -> Iterator[list[AttachedContext]]:
    """Yield a list that receives each `context` block that is entered meanwhile, also in a copy of this context."""
    noted: list[AttachedContext] = []
    token = _noted_blocks.set(noted)
    try:
        yield noted
    finally:
        _noted_blocks.reset(token)


def context(
    *,
    session_id: object = None,
    user_id: object = None,
    tags: Iterable[str] = (),
    metadata: Mapping[str, Any] | None = None,
    capture: bool = True,
    headers: Mapping[str, str] | None = None,
) -> AbstractContextManager[None, None]:
    """Give a session, user, tags and metadata to every span that starts in the block, other libraries' too.

    Blocks nest: tags add up, metadata merges, and the inner session or user wins. `capture=False` leaves out
    content within the block. `headers` are those of an incoming request, whose trace the block then continues.
    """

    def make(current: Context) -> Context:
        privacy = {_names.CAPTURE: None if capture else False}
        try:
            if headers is not None:
                current = _with_remote_parent(current, headers)
            attributes = {_names.SESSION_ID: _label(session_id), _names.USER_ID: _label(user_id), **privacy}
            return with_attributes(current, attributes, tags, metadata)
        except Exception:
            handle_fault("entering a context")
            return with_attributes(current, privacy)

    return AttachedContext(make, INHERITED)


def origin(name: Literal["judge", "experiment"]) -> AbstractContextManager[None, None]:
    """Mark every span that starts in the block as not being production traffic."""
    return AttachedContext(lambda current: with_attributes(current, {_names.ORIGIN: name}), INHERITED)


def headers() -> dict[str, str]:
    """Return the W3C headers that let another service continue this trace, with its session, user and tags."""
    current = get_current()
    note_handover(trace.get_current_span(current).get_span_context().trace_id)
    attributes = inherited_in(current).attributes
    for attribute, entry in _BAGGAGE_KEYS.items():
        if attribute in attributes:
            current = baggage.set_baggage(entry, attributes[attribute], current)
    if _names.TAGS in attributes:
        current = baggage.set_baggage(_names.TAGS, orjson.dumps(attributes[_names.TAGS]).decode(), current)
    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, current)
    W3CBaggagePropagator().inject(carrier, current)
    return carrier


def with_attributes(
    current: Context,
    attributes: Mapping[str, Any],
    tags: Iterable[str] = (),
    metadata: Mapping[str, Any] | None = None,
    block: object = None,
) -> Context:
    """Return the context with these attributes, tags and metadata added to what its spans inherit."""
    outer = inherited_in(current)
    merged = outer.attributes | {key: value for key, value in attributes.items() if value is not None}
    if labels := [label for tag in ([tags] if isinstance(tags, str) else tags or ()) if (label := _label(tag))]:
        merged[_names.TAGS] = tuple(dict.fromkeys([*merged.get(_names.TAGS, ()), *labels]))
    all_metadata = outer.metadata
    if metadata:
        all_metadata = all_metadata | to_json_value(dict(metadata))
        merged[_names.METADATA] = snapshot(all_metadata, _state.max_value_bytes)[0]
    return Context({**current, INHERITED: Inherited(merged, all_metadata, size_of(merged), block or object())})


def _with_remote_parent(current: Context, incoming: Mapping[str, str]) -> Context:
    carrier = {name.lower(): value for name, value in incoming.items()}
    remote = TraceContextTextMapPropagator().extract(carrier, current)
    # A server's own instrumentation may have continued the trace already, and its span is the nearer parent.
    if _trace_id(remote) != _trace_id(current):
        current = remote
    current = W3CBaggagePropagator().extract(carrier, current)
    entries = baggage.get_all(current)
    for entry in (*_BAGGAGE_KEYS.values(), _names.TAGS):  # or instrumented clients would pass them on to third parties
        current = baggage.remove_baggage(entry, current)
    try:
        tags = orjson.loads(str(entries.get(_names.TAGS, "[]")))
    except ValueError:
        tags = None
    attributes = {attribute: _label(entries.get(entry)) for attribute, entry in _BAGGAGE_KEYS.items()}
    return with_attributes(current, attributes, tags if isinstance(tags, list) else ())


def _trace_id(current: Context) -> int:
    return trace.get_current_span(current).get_span_context().trace_id


def _label(value: object) -> str | None:
    return None if value is None else clean_text(str(value)[:_MAX_LABEL_CHARS]) or None
