"""Running code when the program imports a library, and telling the user about a library that is not traced."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from opentelemetry.context import get_current
from wrapt import register_post_import_hook, wrap_function_wrapper

from .. import _names
from .._guard import handle_fault, logger
from .._scope import inherited_in


def on_import(module: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` once the module has been imported, or now if it already is. A fault never fails the import."""

    def guarded(imported: ModuleType) -> None:
        try:
            action(imported)
        except Exception:
            handle_fault(f"instrumenting {module}")

    register_post_import_hook(guarded, module)


def wrap_on_import(module: str, path: str, wrapper: Callable[..., Any]) -> None:
    """Wrap a function once its module is imported, if this release of the library has it."""

    def wrap(imported: ModuleType) -> None:
        owner, _, name = path.rpartition(".")
        if hasattr(getattr(imported, owner, None) if owner else imported, name):
            wrap_function_wrapper(imported, path, wrapper)

    on_import(module, wrap)


def warn_untraced(library: str, requirement: str) -> None:
    """Say what to install to trace a library that has just been imported, unless it was a judge that imported it."""
    if inherited_in(get_current()).attributes.get(_names.ORIGIN) != "judge":
        logger.warning("spanloop does not trace %s. To trace it, run: pip install '%s'", library, requirement)
