"""One case as an assertion."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spanloop_evals._cases import Case
from spanloop_evals._data import preview
from spanloop_evals._experiments.experiment import run_experiment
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
    """Have `check` judge each of these cases as a run of them all would."""
    if shown := scopes_of_failures(cases):
        _of_datasets.update({id(case): (case, shown) for case in cases})


def check(
    case: Case | Mapping[str, Any], task: Callable[..., Any], evaluators: Evaluators = (), **options: Any
) -> Report:
    """Run one case, and raise AssertionError unless it passes. The options are those of `run_experiment`."""
    __tracebackhide__ = True
    given = listed(evaluators)
    options = {"progress": False, **options, "config": config_for(options.get("config"), given)}
    if id(case) in _of_datasets:
        given = [*scoped_evaluators(given, options["config"], None, _of_datasets[id(case)][1])]
    report = run_experiment([case], task, given, **options)
    if report.passed:
        return report
    (only,) = report.run.cases
    lines = [f"case {only.id}: {'; '.join(report.problems)}", f"  input: {preview(only.input, 500)}"]
    not_passed = [trial for trial in report.run.by_case()[only.id] if trial and trial.outcome != "pass"]
    for trial in not_passed[:5]:
        lines.append(f"  trial {trial.index + 1}: {trial.outcome}: {preview(trial.reason, 2000)}")
        shown = {"output": preview(trial.output, 500), "tools": ", ".join(trial.tools[:20])}
        lines += [f"    {name}: {text}" for name, text in shown.items() if text]
    raise AssertionError("\n".join("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines))
