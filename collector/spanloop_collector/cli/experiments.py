"""`spanloop run` and `spanloop compare`."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from spanloop_collector.cli.output import AsJson, CommandError
from spanloop_collector.cli.running import (
    Borrow,
    EvaluatorSpecs,
    LiveReads,
    MarkdownFile,
    Match,
    Models,
    NamedEndpoint,
    ReadOnly,
    RuleNames,
    RulesFile,
    Stub,
    Unguarded,
    Writes,
    column_fields,
    evaluators_of,
    exit_soon,
    file_cases,
    pairs,
    replay_of,
    show,
    store_run,
    trace_to,
    usage_errors,
    write_file,
)
from spanloop_evals._client import DEFAULT_ENDPOINT, Client, CollectorError

if TYPE_CHECKING:
    from spanloop_evals._experiments import Run

commands = typer.Typer()


def _option(panel: str, *names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel=panel, **settings)


@commands.command()
def run(
    dataset: Annotated[str, Argument(help="A file, or a collector's NAME or NAME@VERSION.")],
    task: Annotated[str, Option(help="The agent to run, as module:function in the working directory.")],
    evaluator: EvaluatorSpecs = None,
    rule: RuleNames = None,
    config: RulesFile = None,
    trials: Annotated[int, Option(help="How often each case runs.")] = 1,
    fixture: Annotated[str | None, Option(help="module:function that makes each trial's environment.")] = None,
    concurrency: Annotated[int, Option(help="Trials that run at once.")] = 8,
    timeout: Annotated[float, Option(help="Seconds for a trial's task, and for each evaluator.")] = 600,
    min_pass_rate: Annotated[float | None, Option(help="Pass at this rate, from 0 to 1. Default: no failure.")] = None,
    replay: Annotated[
        bool, _option("Replay", "--replay", help="Answer tools from the recording, and run no write.")
    ] = False,
    match: Match = None,
    stub: Stub = None,
    borrow: Borrow = False,
    live_reads: LiveReads = False,
    writes: Writes = "refuse",
    read_only: ReadOnly = None,
    unguarded: Unguarded = None,
    models: Models = "live",
    tag: Annotated[list[str] | None, _option("Cases", help="Only cases with this tag. Repeatable.")] = None,
    difficulty: Annotated[list[str] | None, _option("Cases", help="Only cases of this difficulty.")] = None,
    category: Annotated[list[str] | None, _option("Cases", help="Only cases of this category.")] = None,
    holdout: Annotated[bool | None, _option("Cases", help="Only the holdout, or only the rest.")] = None,
    per_issue: Annotated[int | None, _option("Cases", min=1, help="Only this many cases of each issue.")] = None,
    column: Annotated[
        list[str] | None, _option("Cases", help="Read a column as a field, as in query=input.question.")
    ] = None,
    encoding: Annotated[str | None, _option("Cases", help="The file's encoding. Default: UTF-8.")] = None,
    delimiter: Annotated[str | None, _option("Cases", help="A CSV file's separator. Default: its header's.")] = None,
    resume: Annotated[bool, _option("Faults", "--resume", help="Continue the run in the --out file.")] = False,
    infrastructure_error: Annotated[
        list[str] | None, _option("Faults", help="module:Exception that is not the agent's fault. Repeatable.")
    ] = None,
    max_reruns: Annotated[int, _option("Faults", help="Reruns of a trial after an infrastructure fault.")] = 0,
    out: Annotated[Path | None, Option(help="Write the run to this file, for `spanloop compare`.")] = None,
    name: Annotated[str | None, Option(help="A name for the run.")] = None,
    version: Annotated[list[str] | None, Option(help="KEY=VALUE to record, as in prompt=v7. Repeatable.")] = None,
    markdown: MarkdownFile = None,
    junit: Annotated[Path | None, Option(help="Also write the result to this file, as JUnit XML.")] = None,
    endpoint: NamedEndpoint = None,
    as_json: AsJson = False,
) -> None:
    """Run a task on a dataset and report. Exit 0 if the run passed, 1 if it failed."""
    from spanloop_evals._cases import dataset_version, few_of_each_issue, filter_cases, is_file
    from spanloop_evals._client import stored_cases
    from spanloop_evals._evaluation import load
    from spanloop_evals._experiments import Replay, lend_within, report_document, run_experiment, without_keys
    from spanloop_evals._experiments import junit as junit_xml
    from spanloop_evals._render import markdown as markdown_of

    # What the user's code prints must not get into the report.
    with usage_errors(), contextlib.redirect_stdout(sys.stderr):
        if is_file(dataset):
            cases = file_cases(dataset, column_fields(column), encoding, delimiter)
            _keep_from_overwriting(Path(dataset), out, markdown, junit)
        else:
            cases = stored_cases(dataset, endpoint := endpoint or DEFAULT_ENDPOINT)
        chosen = filter_cases(
            cases, tags=tag or (), difficulties=difficulty or (), categories=category or (), holdout=holdout
        )
        chosen = few_of_each_issue(chosen, per_issue) if per_issue else chosen
        whole = {"unfiltered_dataset": dataset_version(cases)} if len(chosen) < len(cases) else {}
        with without_keys(models):  # the task's module may make its client as it is imported
            function = load(task)
        options = replay_of(match, stub, borrow, live_reads, writes, read_only, unguarded, models)
        if borrow:
            lend_within(cases)
        # From every case, so that a filter cannot change what an evaluator judges.
        evaluators, file = evaluators_of(evaluator, rule, config, cases, endpoint)
        trace_to(endpoint)
        report = run_experiment(
            chosen,
            function,
            evaluators,
            config=file,
            trials=trials,
            # Any of its options switches replay on, so that a forgotten flag runs no write.
            replay=options if replay or options != Replay() else False,
            fixture=load(fixture) if fixture else None,
            concurrency=concurrency,
            timeout_seconds=timeout,
            min_pass_rate=min_pass_rate,
            infrastructure_errors=[load(spec) for spec in infrastructure_error or ()],
            max_reruns=max_reruns,
            out=out,
            resume=resume,
            name=name,
            dataset_name=dataset if is_file(dataset) else dataset.partition("@")[0],
            versions=whole | pairs("--version", version),
        )
    show(report, as_json)
    store_run(report.run, endpoint)
    write_file(markdown, markdown_of(report_document(report)))
    write_file(junit, junit_xml(report) if junit else "")
    code = 0 if report.passed else 1
    if any(trial.ending == "timed_out" for trial in report.run.trials):
        exit_soon(code)
    raise typer.Exit(code)


@commands.command()
def compare(
    base: Annotated[str, Argument(help="A run file, or the id of a run in the collector.")],
    new: Annotated[str, Argument(help="The run to judge, given in the same way.")],
    margin: Annotated[float, Option(help="The drop in pass rate to rule out; 0.05 is 5 points.")] = 0.05,
    require: Annotated[str, Option(help="improved: exit 0 only for a significant gain.")] = "no_regression",
    allow_inconclusive: Annotated[
        bool, Option("--allow-inconclusive", help="Exit 0, and not 3, if the verdict is inconclusive.")
    ] = False,
    markdown: MarkdownFile = None,
    endpoint: NamedEndpoint = None,
    as_json: AsJson = False,
) -> None:
    """Gate a release on two runs. Exit 0 improved or no_regression, 1 blocked or regressed, 3 inconclusive."""
    from spanloop_evals._experiments import compare, comparison_document
    from spanloop_evals._render import markdown as markdown_of

    if require not in ("improved", "no_regression"):
        raise CommandError(f"--require is improved or no_regression, not {require!r}")
    with usage_errors():
        comparison = compare(_run(base, endpoint), _run(new, endpoint), margin=margin)
    show(comparison, as_json)
    write_file(markdown, markdown_of(comparison_document(comparison)))
    raise typer.Exit(
        comparison.exit_code(require_improved=require == "improved", allow_inconclusive=allow_inconclusive)
    )


def _run(name: str, endpoint: str | None) -> Run:
    from spanloop_evals._cases import is_file
    from spanloop_evals._experiments import parse_run, read_run

    if is_file(name):
        return read_run(name)
    try:
        return parse_run(Client(endpoint or DEFAULT_ENDPOINT).get(f"/runs/{quote(name, safe='')}"))
    except CollectorError as error:
        raise CommandError(f"{name} is not a file, and {error}") from error


def _keep_from_overwriting(dataset: Path, *outputs: Path | None) -> None:
    if any(path and path.exists() and path.samefile(dataset) for path in outputs):
        raise CommandError(f"{dataset} is the dataset; write the results to another file")
