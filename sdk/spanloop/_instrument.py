"""Switching on the instrumentors of model clients."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Collection

from ._carry import instrument_thread_pools
from ._guard import handle_fault, warn_once
from ._provider import own_provider

_INSTRUMENTORS = {"openai": "OpenAIInstrumentor", "anthropic": "AnthropicInstrumentor"}
TARGETS = (*_INSTRUMENTORS, "threads")


def instrument(targets: Collection[str]) -> None:
    for target in targets:
        try:
            if target == "threads":
                instrument_thread_pools()
            else:
                _instrument_on_import(target)
        except Exception:
            handle_fault(f"instrumenting {target}")


@functools.cache
def _instrument_on_import(client: str) -> None:
    """Instrument a client once the program imports it. Importing one that it never uses would cost it a second."""
    module = f"openinference.instrumentation.{client}"
    if not _is_installed(module):
        if client in sys.modules:
            warn_once(f"spanloop does not trace {client} calls: install the extra, 'spanloop[{client}]'")
        return

    def switch_on(_: object) -> None:
        try:
            instrumentor = getattr(importlib.import_module(module), _INSTRUMENTORS[client])()
            if not instrumentor.is_instrumented_by_opentelemetry:
                instrumentor.instrument(tracer_provider=own_provider())
        except Exception:
            handle_fault(f"instrumenting {client}")

    importlib.import_module("wrapt").register_post_import_hook(switch_on, client)


def _is_installed(module: str) -> bool:
    """Tell whether an instrumentor is installed, without importing `openinference.instrumentation`, which is slow."""
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        distribution(module.replace(".", "-"))
    except PackageNotFoundError:
        return False
    return True
