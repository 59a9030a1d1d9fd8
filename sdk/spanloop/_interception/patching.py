"""Patching a library for replay. Unlike a patch for tracing, one that fails must not go unnoticed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper

from .. import _state
from .._replay import trial_memory

failures: list[str] = []  # the patches that this release of a library did not take; no trial may then run


def patch(module: str, change: Callable[[Any], object]) -> None:
    def guarded(imported: ModuleType) -> None:
        try:
            change(imported)
        except Exception as error:
            failures.append(f"{module} ({type(error).__name__}: {error})")

    register_post_import_hook(guarded, module)


def wrap(module: str, path: str, wrapper: Callable[..., Any]) -> None:
    patch(module, lambda imported: wrap_function_wrapper(imported, path, wrapper))


def redirect(base: type, names: Collection[str], own_for: Callable[[Any, dict[Any, Any]], Any]) -> None:
    """During a trial, take these attributes of every object of a class from a stand-in that belongs to the trial.

    `own_for` gets the object and the trial's memory. This reaches subclasses too, whatever methods they override.
    """
    inherited: Any = base.__getattribute__

    def get(self: Any, name: str) -> Any:
        if _state.replaying and name in names and (memory := trial_memory()) is not None:
            is_own = any(self is each for each in list(memory.values()))
            if not is_own and (own := own_for(self, memory)) is not None:
                return getattr(own, name)
        return inherited(self, name)

    base.__getattribute__ = get  # type: ignore[method-assign,assignment]


def public_methods(kind: type) -> set[str]:
    return {name for name in dir(kind) if not name.startswith("_") and callable(getattr(kind, name, None))}
