"""One case as an assertion."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spanloop_evals._cases import Case
from spanloop_evals._data import preview
from spanloop_evals._experiments.experiment import lend_within, run_experiment, run_experiment_async
from spanloop_evals._experiments.reports import Report
from spanloop_evals._experiments.scopes import (
    Evaluators,
    Scope,
    config_for,
    listed,
    scoped_evaluators,
    scopes_of_failures,
)

# By the identity of a case, which is held here so that no other object gets its id.
_of_datasets: dict[int, tuple[Case, dict[str, set[Scope]]]] = {}


def remember_dataset(cases: Sequence[Case]) -> None:
    """Have `check` judge and replay each of these cases as a run of them all would."""
    lend_within(cases)
    if shown := scopes_of_failures(cases):
        _of_datasets.update({id(case): (case, shown) for case in cases})


def check(
    case: Case | Mapping[str, Any], task: Callable[..., Any], evaluators: Evaluators = (), **options: Any
) -> Report:
    """Run one case, and raise AssertionError unless it passes. The options are those of `run_experiment`."""
    __tracebackhide__ = True
    given, options = _settings(case, evaluators, options)
    return _asserted(run_experiment([case], task, given, **options))


async def check_async(
    case: Case | Mapping[str, Any], task: Callable[..., Any], evaluators: Evaluators = (), **options: Any
) -> Report:
    """Do what `check` does, on the caller's event loop, to which an async test's clients and fixtures belong."""
    __tracebackhide__ = True
    given, options = _settings(case, evaluators, options)
    return _asserted(await run_experiment_async([case], task, given, **options))


def _settings(case: object, evaluators: Evaluators, options: dict[str, Any]) -> tuple[Evaluators, dict[str, Any]]:
    given = listed(evaluators)
    options = {"progress": False, **options, "config": config_for(options.get("config"), given)}
    if id(case) in _of_datasets:
        given = [*scoped_evaluators(given, options["config"], None, _of_datasets[id(case)][1])]
    return given, options


def _asserted(report: Report) -> Report:
    __tracebackhide__ = True
    if report.passed:
        return report
    (only,) = report.run.cases
    lines = [f"case {only.id}: {'; '.join(report.problems)}", f"  input: {preview(only.input, 500)}"]
    not_passed = [trial for trial in report.run.by_case()[only.id] if trial and trial.outcome != "pass"]
    for trial in not_passed[:5]:
        lines.append(f"  trial {trial.index + 1}: {trial.outcome}: {preview(trial.reason, 2000)}")
        shown = {"output": preview(trial.output, 500), "tools": ", ".join(trial.tools[:20])}
        lines += [f"    {name}: {text}" for name, text in shown.items() if text]
    lines += [f"  {flag} would have answered it" for flag in report.remedies]
    raise AssertionError("\n".join("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines))
