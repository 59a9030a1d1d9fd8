"""`spanloop ab` and `spanloop shadow`."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from spanloop_collector.cli.filters import Since, Until, Where, trace_filter
from spanloop_collector.cli.output import AsJson, CommandError, Endpoint, print_json
from spanloop_collector.cli.running import (
    EvaluatorSpecs,
    MarkdownFile,
    RuleNames,
    RulesFile,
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

if TYPE_CHECKING:
    from spanloop_evals._experiments import Comparison
    from spanloop_evals._traces import Trace

commands = typer.Typer()

_MOST_EARLIER_TURNS = 199  # as in a rule's cases

# The filters that say whose traffic it is. The others say when it came, or how production did.
_WHOSE = {"service", "version", "name", "session_id", "user_id", "tag"}
_RESULTS = {"status", "outcome", "feedback", "q", "min_duration_ms", "max_duration_ms", "min_cost_usd", "max_cost_usd"}
_FAILURES = {("outcome", "fail"), ("status", "error"), ("status", "recovered"), ("feedback", "down")}


@commands.command()
def ab(
    test: Annotated[
        str | None, Argument(help="The name given to spanloop.variant. Without it, list the tests.")
    ] = None,
    control: Annotated[str | None, Option(help="Default: the arm called control or baseline, else the first.")] = None,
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
    config: RulesFile = Path("spanloop.toml"),
    where: Where = None,
    since: Since = None,
    until: Until = None,
    sample: Annotated[float, Option(min=0, max=1, help="The share of the allowed traces to take.")] = 0.05,
    limit: Annotated[int, Option(min=1, max=10_000, help="At most this many, the newest.")] = 200,
    match: Annotated[list[str] | None, Option(help="TOOL, TOOL=ARG,ARG or TOOL=module:function.")] = None,
    stub: Annotated[list[str] | None, Option(help="TOOL=module:name of a function or a result.")] = None,
    live_reads: Annotated[bool, Option("--live-reads", help="Let unanswered read-only tools run.")] = False,
    concurrency: Annotated[int, Option(help="Trials that run at once.")] = 8,
    timeout: Annotated[float, Option(help="Seconds for a trial's task, and for each evaluator.")] = 600,
    margin: Annotated[float, Option(min=1e-6, max=0.999, help="The drop in pass rate to rule out.")] = 0.05,
    allow_inconclusive: Annotated[bool, Option("--allow-inconclusive", help="Exit 0 where it cannot tell.")] = False,
    markdown: MarkdownFile = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Replay a candidate on live inputs that --where allows, and compare it with production. Exits as compare does."""
    from spanloop_evals._evaluation import load
    from spanloop_evals._experiments import Replay, comparison_document, run_shadow
    from spanloop_evals._render import markdown as markdown_of

    query = trace_filter(where, since, until)
    if not any(query.get(key) for key in _WHOSE):
        keys = ", ".join(sorted(_WHOSE))
        raise CommandError(f"say whose inputs the candidate may see, as in --where service=support; by {keys}")
    if query.setdefault("origin", "production") != "production":
        raise CommandError("a shadow run compares with production traces only")
    # What the user's code prints must not get into the report.
    with usage_errors(), contextlib.redirect_stdout(sys.stderr):
        function = load(task)
        evaluators, scopes = evaluators_of(evaluator or [], rule or [], config)
        replay = replay_of(True, match, stub, live_reads)
        conversations, notes = _sampled(Client(endpoint), query, sample, limit)
        trace_to(endpoint)
        result = run_shadow(
            conversations,
            function,
            evaluators,
            scopes=scopes,
            replay=replay if isinstance(replay, Replay) else None,
            margin=margin,
            concurrency=concurrency,
            timeout_seconds=timeout,
        )
    comparison = result.comparison
    comparison.notes += notes
    _allow_for_selection(comparison, query)
    show(comparison, as_json)
    for run in (result.production, result.candidate):
        store_run(run, endpoint)
    write_file(markdown, markdown_of(comparison_document(comparison)))
    code = comparison.exit_code(allow_inconclusive=allow_inconclusive)
    if any(trial.ending == "timed_out" for trial in result.candidate.trials):
        exit_soon(code)
    raise typer.Exit(code)


def _sampled(client: Client, query: dict[str, Any], rate: float, limit: int) -> tuple[list[list[Trace]], list[str]]:
    """The newest sampled traces, each after its earlier turns; and notes on what was left out."""
    from pydantic import TypeAdapter

    from spanloop_evals._render import counted
    from spanloop_evals._traces import Trace, in_sample

    reader = TypeAdapter(Trace)
    chosen: list[list[Trace]] = []
    allowed, sessions, left_out = 0, set(), Counter[str]()
    for item in client.items("/traces", **query):
        allowed += 1
        if not in_sample(item["trace_id"], rate):
            continue
        if item["session_id"] in sessions:
            # Its turns are not independent, and two trials of one session would share the agent's memory of it.
            left_out["a later turn of the same session was taken"] += 1
        elif (ids := _turns(client, item, query)) is None:
            left_out["the filter does not allow all its earlier turns"] += 1
        else:
            chosen.append([reader.validate_python(client.get(f"/traces/{id}")) for id in ids])
            sessions |= {item["session_id"]} - {None}
        if len(chosen) == limit:
            break
    notes = [f"Took {len(chosen):,} of the newest {counted(allowed, 'allowed trace')}, at a sample of {rate:g}."]
    notes += [f"Left out {counted(count, 'trace')}: {why}." for why, count in left_out.items()]
    if not chosen:
        advice = "Raise --sample or widen the filter."
        raise CommandError(" ".join([*notes, advice]) if allowed else "no production trace matches the filter")
    return chosen, notes


def _turns(client: Client, item: dict[str, Any], query: dict[str, Any]) -> list[str] | None:
    """The ids of a trace's conversation up to itself; None if the candidate may not see them all."""

    def earlier(**whose: Any) -> list[str]:
        turns = client.items("/traces", **{**whose, "session_id": item["session_id"], "origin": "production"})
        return [turn["trace_id"] for turn in turns if turn["start_ns"] < item["start_ns"]][::-1]

    ids = earlier()[-_MOST_EARLIER_TURNS:] if item["session_id"] else []
    if ids and not set(ids) <= set(earlier(**{key: query[key] for key in _WHOSE & query.keys()})):
        return None
    return [*ids, item["trace_id"]]


def _allow_for_selection(comparison: Comparison, query: dict[str, str]) -> None:
    if keys := sorted(_RESULTS & query.keys()):
        comparison.notes.append(
            f"The filter on {', '.join(keys)} chose traces by how production did, which skews the comparison."
        )
    if comparison.verdict in ("improved", "no_regression") and _FAILURES & query.items():
        comparison.verdict = "inconclusive"
        comparison.reason = (
            "These traces were chosen for failing, and some would pass by chance if production ran again. "
            "Add them to a dataset, run both agents on it, and compare the runs."
        )
