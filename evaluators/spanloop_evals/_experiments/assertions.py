"""One case as an assertion."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spanloop_evals._cases import Case
from spanloop_evals._data import preview
from spanloop_evals._experiments.experiment import Evaluators, as_evaluators, run_experiment
from spanloop_evals._experiments.reports import Report
from spanloop_evals._experiments.scopes import Scope, scopes_shown_by

# By the identity of a case, which is held here so that no other object gets its id.
_of_datasets: dict[int, tuple[Case, dict[str, list[Scope]]]] = {}


def keep_together(cases: Sequence[Case]) -> None:
    """Have `check` judge each of these cases as a run of them all would."""
    if shown := scopes_shown_by(cases):
        _of_datasets.update({id(case): (case, shown) for case in cases})


def check(
    case: Case | Mapping[str, Any], task: Callable[..., Any], evaluators: Evaluators = (), **options: Any
) -> Report:
    """Run one case, and raise AssertionError unless it passes. The options are those of `run_experiment`."""
    __tracebackhide__ = True
    judges, (_, known) = as_evaluators(evaluators), _of_datasets.get(id(case), (case, {}))
    scopes = {one.name: known[one.name] for one in judges if one.name in known}
    scopes.update(options.get("scopes") or {})
    report = run_experiment([case], task, judges, **{"progress": False, **options, "scopes": scopes})
    if report.passed:
        return report
    (only,) = report.run.cases
    lines = [f"case {only.id}: {'; '.join(report.problems)}", f"  input: {preview(only.input, 500)}"]
    lapses = [trial for trial in report.run.by_case()[only.id] if trial and trial.outcome != "pass"]
    for trial in lapses[:5]:
        lines.append(f"  trial {trial.index + 1}: {trial.outcome}: {preview(trial.reason, 2000)}")
        shown = {"output": preview(trial.output, 500), "tools": ", ".join(trial.tools[:20])}
        lines += [f"    {name}: {text}" for name, text in shown.items() if text]
    raise AssertionError("\n".join("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines))
