"""`spanloop rules`, `explain` and `backfill`."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any
from urllib.parse import quote

import typer
from rich.table import Table

from spanloop_collector.cli import process
from spanloop_collector.cli.filters import Since, Until, trace_filter
from spanloop_collector.cli.output import AsJson, CommandError, Endpoint, console, print_json
from spanloop_collector.cli.running import usage_errors
from spanloop_evals._client import DEFAULT_ENDPOINT, Client
from spanloop_evals._data import preview
from spanloop_evals._render import printable

commands = typer.Typer()
rules = typer.Typer()
commands.add_typer(rules, name="rules")


_FUNNEL = ("matched", "sampled", "waiting", "pass", "fail", "skipped", "error")

RuleName = Annotated[str, typer.Argument(metavar="RULE", help="The rule's name.")]


@rules.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    since: Since = None,
    until: Until = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Show each rule's funnel, pass rate, lag and last error, over the last day by default."""
    if context.invoked_subcommand:
        return
    found = Client(endpoint).get("/rules", **trace_filter(None, since, until))
    if found["config_error"]:
        print(f"The config's latest edit was refused: {printable(found['config_error'])}", file=sys.stderr)
    if as_json:
        print_json(found["items"])
    elif not found["items"]:
        console.print("No rule is in force. Add [[rules]] to spanloop.toml, and start the collector with it.")
    else:
        _print_rules(found["items"])


def _print_rules(items: list[dict[str, Any]]) -> None:
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column("rule", overflow="fold")
    for heading in ("rate", *_FUNNEL, "lag"):
        table.add_column(heading, justify="right", no_wrap=True)
    for rule in items:
        counts = (f"{rule['funnel'][key]:,}" for key in _FUNNEL)
        table.add_row(rule["name"], f"{rule['rate'] * 100:.3g}%", *counts, f"{rule['lag_seconds']:,.0f} s")
    console.print(table)
    for rule in items:
        console.print(printable(f"\n{rule['name']}: {rule['evaluator']} {rule['version']}, on each {rule['level']}"))
        for note in _notes(rule):
            console.print(f"  {_line(note, 500)}", soft_wrap=True)


def _notes(rule: dict[str, Any]) -> Iterator[str]:
    rate, corrected, budget = rule["pass_rate"], rule["corrected"], rule["budget"]
    if rule["state"] not in ("working", "blocked"):  # the last error tells why it is blocked
        yield f"{rule['state'].replace('_', ' ')}: {rule['state_reason']} {rule['next_step']}"
    if rate["value"] is None:
        yield "pass rate: this version has no verdict on sampled traffic yet"
    else:
        yield f"pass rate: {_interval(rate)}, {'weighted, from' if rule['weighted'] else 'of'} {rate['n']:,}"
        yield (
            f"corrected: {_interval(corrected)}"
            if corrected["value"] is not None
            else f"not corrected: {corrected['note']}"
        )
    if budget:
        used = (
            [f"{budget['evaluations']:,} of {budget['daily_budget']:,} evaluations"] if budget["daily_budget"] else []
        )
        used += [f"${budget['cost_usd']:.4g} of ${budget['daily_budget_usd']:g}"] if budget["daily_budget_usd"] else []
        lowered = f"; the rate is lowered from {rule['sample'] * 100:.3g}%" if rule["rate"] < rule["sample"] else ""
        yield f"budget today: {' and '.join(used)}{lowered}"
    if rule["last_error"]:
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(rule["last_error_ns"] / 1e9))
        yield f"{'BLOCKED' if rule['blocked'] else 'last error'} ({when}): {rule['last_error']}"


def _interval(rate: dict[str, float]) -> str:
    return f"{rate['value']:.1%} (95% interval {rate['low']:.1%} to {rate['high']:.1%})"


def _line(text: str | None, limit: int = 200) -> str:
    return printable(preview(text, limit) or "")


@rules.command("try")
def try_(
    name: RuleName,
    config: process.Config = None,
    limit: Annotated[
        int, typer.Option(min=1, max=1000, help="How many of the newest traces, spans or sessions to judge.")
    ] = 20,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Run a rule from a file, here, on recent traces. Nothing is saved, and the collector need not know the rule."""
    import asyncio

    from spanloop_evals._client import CollectorTraces
    from spanloop_evals._config import ConfigFile
    from spanloop_evals._experiments import recent_targets, try_rule

    with usage_errors():
        file = ConfigFile.open(config)
        rule, evaluator = file.rule(name), file.evaluator(name)
    targets = list(islice(recent_targets(CollectorTraces(Client(endpoint)), rule, evaluator.parameters), limit))
    results = [
        {"trace_id": target.trace.trace_id, "span_id": target.span and target.span.span_id, **asdict(result)}
        for target, result in zip(targets, asyncio.run(try_rule(rule, evaluator, targets)), strict=True)
    ]
    return print_json(results) if as_json else _print_trial(results, rule.level)


def _print_trial(results: list[dict[str, Any]], level: str) -> None:
    for each in results:
        target = " ".join(filter(None, (each["trace_id"], each["span_id"])))
        console.print(f"{target}  {each['outcome']:7}  {_line(each['reason'])}", soft_wrap=True)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(r["outcome"] for r in results).most_common())
    cost = sum(each["details"].get("cost_usd") or 0 for each in results)
    summary = f"{counts}{f', for ${cost:.4g}' if cost else ''}. Nothing was saved."
    console.print(summary if results else f"No recent {level} matches the rule.")


@commands.command()
def explain(
    trace_id: Annotated[str, typer.Argument(help="The trace's id.")],
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Say why each rule did or did not score a trace."""
    items = Client(endpoint).get(f"/traces/{quote(trace_id, safe='')}/explain")["items"]
    if as_json:
        return print_json(items)
    lines = [f"{each['rule']}: {each['state']}. {_line(each['why'], 1000)}" for each in items]
    return console.print("\n".join(lines) or "No rule is in force.", soft_wrap=True)


@commands.command()
def backfill(
    name: RuleName,
    since: Since = "1d",
    until: Until = None,
    sample: Annotated[float | None, typer.Option(help="The share to score; the rule's own unless given.")] = None,
    errors: Annotated[bool, typer.Option("--errors", help="Only retry the scores that ended in an error.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the count and the cost, and stop.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Score what was received in a past range, or retry its errors. It says first how many, and at what cost."""
    client, path = Client(endpoint), f"/rules/{quote(name, safe='')}/backfills"
    request = {**trace_filter(None, since, until), "sample": sample, "errors_only": errors}
    status = client.post(path, {**request, "dry_run": True})
    cost = "No score of this rule has a cost to estimate from."
    if status["cost_usd"] is not None:
        cost = f"They would cost about ${status['cost_usd']:,.4f}, by the mean of {status['cost_basis']} scores."
    typer.echo(f"Evaluations to make: {status['remaining']:,}. {cost if status['remaining'] else ''}", err=as_json)
    if status["remaining"] and not dry_run:
        if not yes and not sys.stdin.isatty():
            raise CommandError("nothing was scored; add --yes to go ahead")
        if yes or typer.confirm("A backfill is outside the daily budget. Go ahead?", abort=True, err=True):
            status = _follow(client, path, client.post(path, request))
            typer.echo(f"The backfill is {status['state']}.", err=as_json)
    if as_json:
        print_json(status)


def _follow(client: Client, path: str, status: dict[str, Any]) -> dict[str, Any]:
    own, shown = f"{path}/{status['backfill_id']}", None
    try:
        while status["state"] == "running":
            if status["remaining"] != shown:
                typer.echo(f"{(shown := status['remaining']):,} to go; Ctrl-C cancels", err=True)
            asked = time.monotonic()
            status = client.get(own)
            time.sleep(max(0.5, 3 * (time.monotonic() - asked)) * (status["state"] == "running"))
    except KeyboardInterrupt:
        status = client.request("DELETE", own)
    return status
