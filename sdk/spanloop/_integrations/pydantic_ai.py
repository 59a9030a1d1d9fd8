"""Pydantic AI, through its own switch."""

from __future__ import annotations

from typing import Any

from opentelemetry.metrics import NoOpMeterProvider

from .._tracer import LibraryTracerProvider
from .imports import on_import


def trace_pydantic_ai() -> None:
    on_import("pydantic_ai", _instrument_all)


def _instrument_all(pydantic_ai: Any) -> None:
    # A program that has set the default keeps it, and its spans reach us through the global provider.
    if not getattr(pydantic_ai.Agent, "_instrument_default", False):
        providers = {"tracer_provider": LibraryTracerProvider(), "meter_provider": NoOpMeterProvider()}
        pydantic_ai.Agent.instrument_all(pydantic_ai.InstrumentationSettings(**providers))
