"""Evaluators, judges, cases, experiments and statistics for agents traced with spanloop.

Names load on first use, so that pytest can import the plugin where only the SDK is installed.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanloop_evals import checks, judges, stats
    from spanloop_evals._cases import Case
    from spanloop_evals._client import Client
    from spanloop_evals._evaluation import Evaluator, Score, evaluator
    from spanloop_evals._experiments import (
        Replay,
        Report,
        check,
        check_async,
        compare,
        run_experiment,
        run_experiment_async,
    )
    from spanloop_evals._judge import judge
    from spanloop_evals._traces import Session, Span, Trace

_HOMES = {
    "Case": "_cases",
    "Client": "_client",
    "Evaluator": "_evaluation",
    "Replay": "_experiments",
    "Report": "_experiments",
    "Score": "_evaluation",
    "Session": "_traces",
    "Span": "_traces",
    "Trace": "_traces",
    "check": "_experiments",
    "check_async": "_experiments",
    "checks": "checks",
    "compare": "_experiments",
    "evaluator": "_evaluation",
    "judge": "_judge",
    "judges": "judges",
    "run_experiment": "_experiments",
    "run_experiment_async": "_experiments",
    "stats": "stats",
}

__all__ = [
    "Case",
    "Client",
    "Evaluator",
    "Replay",
    "Report",
    "Score",
    "Session",
    "Span",
    "Trace",
    "check",
    "check_async",
    "checks",
    "compare",
    "evaluator",
    "judge",
    "judges",
    "run_experiment",
    "run_experiment_async",
    "stats",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f"{__name__}.{_HOMES[name]}")
    except ModuleNotFoundError as error:
        hint = f"{__name__}.{name} needs {error.name}: install spanloop with its [evals] extra"
        raise ModuleNotFoundError(hint, name=error.name) from None
    return module if _HOMES[name] == name else getattr(module, name)
