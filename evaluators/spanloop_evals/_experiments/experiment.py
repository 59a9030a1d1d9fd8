"""An experiment: every case, some number of times, recorded as it goes."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import multiprocessing
import os
import secrets
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from spanloop._privacy import recorded
from spanloop_evals._cases import Case, CaseIssue, dataset_version, distinct_cases, issues_of, parse_case, read_cases
from spanloop_evals._experiments.blocking import blocking
from spanloop_evals._experiments.figures import build_report
from spanloop_evals._experiments.replay.matching import Lenders
from spanloop_evals._experiments.replay.models import without_keys
from spanloop_evals._experiments.replay.options import Replay
from spanloop_evals._experiments.replay.preflight import require_interceptable, require_working_patches
from spanloop_evals._experiments.reports import Report
from spanloop_evals._experiments.runs import (
    Run,
    RunCase,
    RunEvaluator,
    Trial,
    check_size,
    file_line,
    read_run,
    write_run,
)
from spanloop_evals._experiments.scopes import (
    ConfigPath,
    Evaluators,
    ScopedEvaluator,
    Scopes,
    config_for,
    listed,
    scoped_evaluators,
    scopes_of_failures,
)
from spanloop_evals._experiments.signatures import Signature
from spanloop_evals._experiments.task import Task
from spanloop_evals._experiments.trial_context import routing_to_trials
from spanloop_evals._experiments.trials import TrialRunner
from spanloop_evals._experiments.versions import code_name, code_version, git_commit

Dataset = str | os.PathLike[str] | Iterable[Case | Mapping[str, Any]]
_Job = tuple[Case, int, int]  # with the trial's index, and which rerun it is
# By the identity of a case, which is held here so that no other object gets its id.
_lenders_of: dict[int, tuple[Case, Lenders]] = {}
_FIRST_PAUSE_SECONDS = 0.25  # before a rerun; it doubles each time


async def run_experiment_async(
    dataset: Dataset,
    task: Callable[..., Any],
    evaluators: Evaluators = (),
    *,
    scopes: Scopes | None = None,
    config: ConfigPath = None,
    trials: int = 1,
    replay: bool | Replay = False,
    fixture: Callable[..., Any] | None = None,
    concurrency: int = 8,
    timeout_seconds: float | None = 600,
    min_pass_rate: float | None = None,
    infrastructure_errors: Sequence[type[BaseException]] = (),
    max_reruns: int = 0,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    name: str | None = None,
    dataset_name: str | None = None,
    versions: Mapping[str, str] | None = None,
    progress: bool = True,
) -> Report:
    """Run the task on each case, evaluate every trial, and report.

    Args:
        dataset: A file, or cases.
        task: A function, sync or async. It takes a case's input, and the fixture if it has a parameter `fixture`.
        evaluators: Functions and evaluators, and the names of rules and judges in the config.
        scopes: What an evaluator judges, by its name, as in `{"capped": {"level": "span", "name": "refund"}}`. By
            default it is what the config's rules have it judge, else what it failed in production, else the trace.
        config: The spanloop.toml whose rules, judges and prices are used. By default, the working directory's.
        trials: How often each case runs.
        replay: Answer tools from each case's recording, so that none that writes runs. A `Replay` says more.
        fixture: Makes a trial's environment: it returns or yields it, or is a context manager. It may take `case`.
        timeout_seconds: For a trial's task, and for each evaluator and each step of the fixture.
        min_pass_rate: Pass the run at this rate, from 0 to 1. By default no trial may fail.
        infrastructure_errors: Exceptions of the task that are not the agent's fault.
        max_reruns: How often to rerun a trial that met one of those, or whose fixture failed.
        out: The run file, to which each trial is added as it ends.
        resume: Continue the run in `out`: run the trials that it lacks, and rerun those that ended in an error.
        versions: What to record beside the versions that are found, such as `model`, `prompt` and `fixture`.
        progress: Show a bar, if standard error is a terminal.
    """
    _check_options(task, trials, concurrency, timeout_seconds, min_pass_rate, max_reruns)
    cases, given, declared = _cases(dataset), listed(evaluators), dict(versions or {})
    check_size(len(cases), trials)
    file = config_for(config, given)
    scoped = scoped_evaluators(given, file, scopes, scopes_of_failures(cases))
    options = Replay() if replay is True else replay or None
    if options:
        require_interceptable(cases, options)
    run = Run(
        run_id=secrets.token_hex(8),
        name=name,
        started_at=datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        dataset=dataset_name or (os.fspath(dataset) if isinstance(dataset, str | os.PathLike) else None),
        task=code_name(task),
        replay=bool(replay),
        earlier_processes=len(multiprocessing.active_children()) if replay else 0,
        trials_per_case=trials,
        min_pass_rate=min_pass_rate,
        versions=_found_versions(cases, task, fixture) | declared,
        evaluators=[_run_evaluator(one) for one in scoped],
        cases=_run_cases(cases),
    )
    if resume:
        run = _resumed(run, out)
    runner = TrialRunner(
        run_id=run.run_id,
        task=Task(task, Signature(task)),
        evaluators=scoped,
        prices=file.prices,
        replay=options,
        lenders=_lenders(cases),
        fixture=fixture,
        fixture_version=declared.get("fixture"),
        timeout_seconds=timeout_seconds,
        infrastructure_errors=_exception_classes(infrastructure_errors),
    )
    jobs = _jobs(run, cases)
    with _recorder(run, out) as record, _progress_bar(len(jobs), progress) as advance, routing_to_trials(options):
        if options:
            require_working_patches()
        with without_keys(options.models if options else "live"):
            await _run_jobs(jobs, runner, concurrency, max_reruns, record, advance)
    return build_report(run)


def lend_within(cases: Sequence[Case]) -> None:
    """Let a run of any of these cases borrow from all of them, as a run of the whole dataset would."""
    lenders = Lenders(cases)
    _lenders_of.update({id(case): (case, lenders) for case in cases})


def _lenders(cases: Sequence[Case]) -> Lenders:
    known = {_lenders_of.get(id(case), (None, None))[1] for case in cases}
    return (known.pop() if len(known) == 1 else None) or Lenders(cases)


async def _run_jobs(
    jobs: deque[_Job],
    runner: TrialRunner,
    concurrency: int,
    max_reruns: int,
    record: Callable[[Trial], None],
    advance: Callable[[], None],
) -> None:
    to_run_alone: list[_Job] = []

    async def work() -> None:
        while jobs and not to_run_alone:
            case, index, first = jobs.popleft()
            for rerun in range(first, first + max_reruns + 1):
                if rerun > first:
                    await asyncio.sleep(_FIRST_PAUSE_SECONDS * 2 ** min(rerun - first - 1, 7))
                # A task of its own, so that the context variables of one trial never reach the next.
                record(trial := await asyncio.ensure_future(runner.run(case, index, rerun)))
                if trial.ending != "infrastructure" or trial.has_unattributed_call:
                    break
            if trial.has_unattributed_call and concurrency > 1:
                to_run_alone.append((case, index, rerun + 1))
            else:
                advance()

    workers = [asyncio.ensure_future(work()) for _ in range(min(concurrency, len(jobs)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    if to_run_alone:  # one at a time, every call has an owner
        await _run_jobs(deque([*to_run_alone, *jobs]), runner, 1, max_reruns, record, advance)


def _check_options(
    task: Any, trials: int, concurrency: int, timeout_seconds: float | None, least: float | None, max_reruns: int
) -> None:
    if not callable(task):
        raise ValueError(f"the task must be a function, not {task!r:.80}")
    if trials < 1:
        raise ValueError(f"trials must be at least 1, not {trials}")
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}")
    if timeout_seconds is not None and not timeout_seconds > 0:
        raise ValueError(f"the timeout must be above 0, not {timeout_seconds}")
    if least is not None and not 0 <= least <= 1:
        raise ValueError(f"the least pass rate is a share from 0 to 1, not {least}")
    if max_reruns < 0:
        raise ValueError(f"reruns cannot be {max_reruns}")


def _exception_classes(given: Any) -> tuple[type[BaseException], ...]:
    classes = (given,) if callable(given) else tuple(given)
    if bad := [kind for kind in classes if not (isinstance(kind, type) and issubclass(kind, BaseException))]:
        raise ValueError(f"an infrastructure error is an exception class, not {bad[0]!r:.80}")
    return classes


def _cases(dataset: Dataset) -> list[Case]:
    if isinstance(dataset, str | os.PathLike):
        return read_cases(dataset)
    placed = []
    for number, given in enumerate(dataset, 1):
        try:
            placed.append((f"case {number}", given if isinstance(given, Case) else parse_case(given)))
        except ValueError as error:
            raise ValueError(f"case {number}: {error}") from None
    return list(distinct_cases(placed))


def _run_evaluator(scoped: ScopedEvaluator) -> RunEvaluator:
    one, scope = scoped.evaluator, None if scoped.judges_whole_trace else scoped.description
    return RunEvaluator(name=one.name, version=one.version, guardrail=one.guardrail, scope=scope)


def _run_cases(cases: list[Case]) -> list[RunCase]:
    issues = issues_of(cases)
    return [_run_case(case, issues.get(case.id, [])) for case in cases]


def _run_case(case: Case, issues: list[CaseIssue]) -> RunCase:
    labels = {name: getattr(case, name) for name in ("id", "content_hash", "tags", "difficulty", "replayable")}
    source = case.source.trace_id if case.source else None
    labels |= {"last_turn": recorded(case.turns[-1]) if case.turns else None, "expected": recorded(case.expected)}
    return RunCase(
        input=recorded(case.input), user_id=case.context.user_id, source_trace_id=source, issues=issues, **labels
    )


def _found_versions(cases: list[Case], task: Callable[..., Any], fixture: Callable[..., Any] | None) -> dict[str, str]:
    named = sorted({case.fixture_version for case in cases if case.fixture_version})
    found = {
        "dataset": dataset_version(cases),
        "task": code_version(task),
        "fixture": ", ".join([*named, *([code_version(fixture)] if fixture else [])]),
        "git_commit": git_commit(task),
    }
    return {name: version for name, version in found.items() if version}


def _resumed(planned: Run, path: str | os.PathLike[str] | None) -> Run:
    if path is None:
        raise ValueError("to resume, name the run file")
    if not Path(path).exists():
        return planned
    earlier = read_run(path)
    settings = ("task", "replay", "trials_per_case", "evaluators")
    changed = [name for name in settings if getattr(earlier, name) != getattr(planned, name)]
    versions = earlier.versions | planned.versions
    changed += [f"{name} version" for name in versions if earlier.versions.get(name) != planned.versions.get(name)]
    if changed:
        raise ValueError(f"{path} cannot be resumed, since these have changed: {', '.join(changed)}; start a new run")
    return earlier.model_copy(update={"min_pass_rate": planned.min_pass_rate})


def _jobs(run: Run, cases: list[Case]) -> deque[_Job]:
    """Return the trials still to run, each case's first before any second.

    The agent's own passes and failures are never run again.
    """
    done = run.by_case()
    return deque(
        (case, index, trial.rerun + 1 if trial else 0)
        for index in range(run.trials_per_case)
        for case in cases
        if (trial := done[case.id][index]) is None or trial.outcome in ("error", "unreplayable")
    )


@contextlib.contextmanager
def _recorder(run: Run, path: str | os.PathLike[str] | None) -> Iterator[Callable[[Trial], None]]:
    if path is None:
        yield run.trials.append
        return
    write_run(run, path)
    with Path(path).open("ab") as file:

        def record(trial: Trial) -> None:
            run.trials.append(trial)
            file.write(file_line(trial))
            file.flush()

        yield record


@contextlib.contextmanager
def _progress_bar(total: int, wanted: bool) -> Iterator[Callable[[], None]]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("Trials", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield functools.partial(bar.advance, bar.add_task("", total=total))


run_experiment = blocking(run_experiment_async)
