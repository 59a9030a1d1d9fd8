"""Switching on an OpenInference instrumentor, and giving way if the program switches it on too."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

from .._guard import handle_fault
from .._provider import listen_to
from .._tracer import LibraryTracer, LibraryTracerProvider
from .imports import on_import, warn_untraced


@functools.cache
def installed() -> dict[str, EntryPoint]:
    """Return the installed instrumentors by name, without importing any."""
    return {entry.name.replace("_", "-"): entry for entry in entry_points(group="openinference_instrumentor")}


@dataclass
class Instrumentor:
    """One instrumentor, which runs once whether spanloop or the program is first to switch it on.

    An instrumentor ignores a second `instrument()`. The program's call may bring its own provider or privacy
    settings, so it replaces ours.
    """

    name: str
    library: str  # the module whose import switches it on
    requirement: str  # what to install to get it
    options: dict[str, Any] = field(default_factory=dict)
    tracer_class: type[LibraryTracer] = LibraryTracer
    is_library: Callable[[ModuleType], bool] = lambda module: True
    prepare: Callable[[], None] = lambda: None  # patches that help, whoever switches the instrumentor on
    is_ours: bool = False
    _is_claimed: bool = False  # somebody has called `instrument`, though the call may not have returned

    def register(self) -> None:
        """Arrange for the instrumentor to be switched on, or for a warning if it is not installed."""
        if self.name in installed():
            on_import(installed()[self.name].module, self._instrumentor_imported)
        on_import(self.library, self._library_imported)

    def restart(self) -> None:
        """Switch the instrumentor off and on again, if it is ours."""
        if self.is_ours:
            self.is_ours = False
            instrumentor = installed()[self.name].load()()
            instrumentor.uninstrument()
            self._start(instrumentor)

    def _library_imported(self, library: ModuleType) -> None:
        if not self.is_library(library):
            return
        if self.name not in installed():
            warn_untraced(self.library, self.requirement)
            return
        self.prepare()
        self._start_if_unclaimed(importlib.import_module(installed()[self.name].module))

    def _instrumentor_imported(self, module: ModuleType) -> None:
        wrap_function_wrapper(module, f"{installed()[self.name].attr}.instrument", self._on_instrument)
        if (library := sys.modules.get(self.library)) is not None and self.is_library(library):
            self._start_if_unclaimed(module)

    def _start_if_unclaimed(self, module: ModuleType) -> None:
        # The class is missing while its own module is importing the library. That import then ends in the other hook.
        if not self._is_claimed and (kind := getattr(module, installed()[self.name].attr, None)) is not None:
            self._is_claimed = True
            if not kind().is_instrumented_by_opentelemetry:
                self._start(kind())

    def _start(self, instrumentor: Any) -> None:
        instrumentor.instrument(tracer_provider=LibraryTracerProvider(self.tracer_class), **self.options)
        self.is_ours = True

    def _on_instrument(self, instrument: Callable[..., Any], instrumentor: Any, args: Any, kwargs: Any) -> Any:
        self._is_claimed = True
        if not isinstance(provider := kwargs.get("tracer_provider"), LibraryTracerProvider):
            try:
                if self.is_ours:
                    self.is_ours = False
                    instrumentor.uninstrument()
                if provider is not None:
                    listen_to(provider)
            except Exception:
                handle_fault(f"giving way to the program's own instrumentation of {self.library}")
        return instrument(*args, **kwargs)
