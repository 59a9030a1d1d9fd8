"""`spanloop ab` and `spanloop shadow`."""

from __future__ import annotations

import contextlib
import sys
from typing import Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from spanloop_collector.cli.filters import Since, Until, Where, trace_filter
from spanloop_collector.cli.output import AsJson, Endpoint, print_json
from spanloop_collector.cli.running import (
    Borrow,
    EvaluatorSpecs,
    LiveReads,
    MarkdownFile,
    Match,
    Models,
    ReadOnly,
    RuleNames,
    RulesFile,
    Stub,
    Unguarded,
    Writes,
    evaluators_of,
    exit_soon,
    replay_of,
    show,
    store_run,
    trace_to,
    usage_errors,
    write_file,
)
from spanloop_evals._client import DEFAULT_ENDPOINT, Client

commands = typer.Typer()


@commands.command()
def ab(
    test: Annotated[
        str | None, Argument(help="The name given to spanloop.variant. Without it, list the tests.")
    ] = None,
    control: Annotated[
        str | None, Option(help="The arm to compare with. Default: one named control, baseline or the like.")
    ] = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Compare the arms of an A/B test on scores, feedback, errors, latency and cost."""
    from spanloop_evals._ab import AbResult, ab_document, tests_document
    from spanloop_evals._render import plain_text

    client, query = Client(endpoint), trace_filter(where, since, until)
    found: Any
    if test is None:
        found = list(client.items("/ab", limit=1000, **query))
    else:
        found = client.get(f"/ab/{quote(test, safe='', errors='replace')}", **{"control": control, **query})
    if as_json:
        return print_json(found)
    document = tests_document(found) if test is None else ab_document(AbResult.model_validate(found))
    return show(plain_text(document), as_json=False)


@commands.command()
def shadow(
    task: Annotated[str, Option(help="The candidate: module:function, found in the working directory.")],
    evaluator: EvaluatorSpecs = None,
    rule: RuleNames = None,
    config: RulesFile = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    sample: Annotated[float, Option(min=0, max=1, help="The share of the allowed traces to take.")] = 0.05,
    limit: Annotated[int, Option(min=1, max=10_000, help="At most this many, the newest.")] = 200,
    match: Match = None,
    stub: Stub = None,
    borrow: Borrow = False,
    live_reads: LiveReads = False,
    writes: Writes = "refuse",
    read_only: ReadOnly = None,
    unguarded: Unguarded = None,
    models: Models = "live",
    concurrency: Annotated[int, Option(help="Trials that run at once.")] = 8,
    timeout: Annotated[float, Option(help="Seconds for a trial's task, and for each evaluator.")] = 600,
    margin: Annotated[float, Option(min=1e-6, max=0.999, help="The drop in pass rate to rule out.")] = 0.05,
    allow_inconclusive: Annotated[
        bool, Option("--allow-inconclusive", help="Exit 0, and not 3, if the verdict is inconclusive.")
    ] = False,
    markdown: MarkdownFile = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Replay a candidate on live inputs that --where allows, and compare it with production. Exits as compare does."""
    from spanloop_evals._evaluation import load
    from spanloop_evals._experiments import comparison_document, run_shadow, sample_traces, shadow_filter, without_keys
    from spanloop_evals._render import markdown as markdown_of

    # What the user's code prints must not get into the report.
    with usage_errors(), contextlib.redirect_stdout(sys.stderr):
        query = shadow_filter(trace_filter(where, since, until))
        with without_keys(models):
            function = load(task)
        replay = replay_of(match, stub, borrow, live_reads, writes, read_only, unguarded, models)
        evaluators, file = evaluators_of(evaluator, rule, config, [], endpoint)
        traces = sample_traces(Client(endpoint), query, sample, limit)
        trace_to(endpoint)
        result = run_shadow(
            traces,
            function,
            evaluators,
            config=file,
            replay=replay,
            margin=margin,
            concurrency=concurrency,
            timeout_seconds=timeout,
        )
    comparison = result.comparison
    show(comparison, as_json)
    for run in (result.production, result.candidate):
        store_run(run, endpoint)
    write_file(markdown, markdown_of(comparison_document(comparison)))
    code = comparison.exit_code(allow_inconclusive=allow_inconclusive)
    if any(trial.ending == "timed_out" for trial in result.candidate.trials):
        exit_soon(code)
    raise typer.Exit(code)
