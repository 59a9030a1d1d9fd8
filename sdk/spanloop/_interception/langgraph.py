"""LangGraph's checkpointers and stores. Its tools are LangChain's."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable
from typing import Any

from .patching import patch, public_methods, redirect

_NOT_STORAGE = {"with_allowlist"}  # it returns a copy of the saver, which is redirected in its turn


def intercept() -> None:
    patch("langgraph.checkpoint.base", _separate_checkpoints)
    patch("langgraph.store.base", _separate_stores)


def _separate_checkpoints(module: Any) -> None:
    def own_for(saver: Any, memory: dict[Any, Any]) -> Any:
        if "checkpoints" not in memory:
            in_memory = importlib.import_module("langgraph.checkpoint.memory").InMemorySaver
            memory.setdefault("checkpoints", in_memory(serde=saver.serde))
        return memory["checkpoints"]

    redirect(module.BaseCheckpointSaver, public_methods(module.BaseCheckpointSaver) - _NOT_STORAGE, own_for)


def _separate_stores(module: Any) -> None:
    def own_for(store: Any, memory: dict[Any, Any]) -> Any:
        if (key := ("store", id(store))) not in memory:
            written = importlib.import_module("langgraph.store.memory").InMemoryStore()
            memory.setdefault((*key, "written"), written)
            memory.setdefault(key, _overlay_class(module)(store, memory[(*key, "written")]))
        return memory[key]

    redirect(module.BaseStore, public_methods(module.BaseStore), own_for)


@functools.cache
def _overlay_class(module: Any) -> Any:
    class Overlay(module.BaseStore):  # type: ignore[misc]
        """A trial's view of a store of long-term memory. It reads the real one, and keeps its writes to itself."""

        def __init__(self, real: Any, written: Any) -> None:
            self._real, self._written = real, written
            self._changed: set[tuple[Any, str]] = set()
            self.supports_ttl = real.supports_ttl

        def batch(self, ops: Iterable[Any]) -> list[Any]:
            read = functools.partial(type(self._real).batch, self._real)
            return [self._own(op) if self._is_own(op) else self._merged(op, read([op])[0]) for op in ops]

        async def abatch(self, ops: Iterable[Any]) -> list[Any]:
            read = functools.partial(type(self._real).abatch, self._real)
            return [self._own(op) if self._is_own(op) else self._merged(op, (await read([op]))[0]) for op in ops]

        def _is_own(self, op: Any) -> bool:
            if isinstance(op, module.PutOp):
                self._changed.add((op.namespace, op.key))
            return isinstance(op, module.PutOp | module.GetOp) and (op.namespace, op.key) in self._changed

        def _own(self, op: Any) -> Any:
            return self._written.batch([op])[0]

        def _merged(self, op: Any, found: Any) -> Any:
            if not isinstance(op, module.SearchOp):
                return found
            unchanged = [item for item in found if (item.namespace, item.key) not in self._changed]
            return [*self._own(op), *unchanged][: op.limit]

    return Overlay
