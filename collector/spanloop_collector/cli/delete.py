"""`spanloop delete`."""

from __future__ import annotations

from typing import Annotated

import typer

from spanloop_collector.cli.output import AsJson, Endpoint, console, print_json
from spanloop_evals._client import DEFAULT_ENDPOINT, Client
from spanloop_evals._render import counted, printable

commands = typer.Typer()

WAIT_SECONDS = 3600  # the engine rewrites every part that holds one of the traces


@commands.command()
def delete(
    trace_ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TRACE_ID]...", help="The traces to delete; or give --user.", show_default=False),
    ] = None,
    user: Annotated[str | None, typer.Option(help="Delete every trace that names this user.")] = None,
    purge_cases: Annotated[
        bool, typer.Option("--purge-cases", help="Also erase the cases that hold the data, and their trials' traces.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be deleted, and delete nothing.")] = False,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Delete traces from the disk, on record, and say which cases still hold their data."""
    asked = {"trace_ids": trace_ids or [], "user_id": user, "purge_cases": purge_cases, "dry_run": dry_run}
    client = Client(endpoint, timeout_seconds=WAIT_SECONDS)
    record = client.post("/deletions", asked)
    if as_json:
        return print_json(record)
    lines = [f"{'Would delete' if dry_run else 'Deleted'} {record['traces']:,} traces, {record['spans']:,} spans."]
    held = [
        f"  {place[:-1]} {name}: {', '.join(cases)}"
        for place, holders in record["cases"].items()
        for name, cases in holders.items()
    ]
    if held and purge_cases:
        lines += ["Would purge these cases:" if dry_run else "Purged these cases:", *held]
    elif held:
        lines += ["These cases still hold the data; --purge-cases erases them:", *held]
        with_trials = client.post("/deletions", asked | {"purge_cases": True, "dry_run": True})["traces"]
        if trials := with_trials - (record["traces"] if dry_run else 0):
            lines.append(f"It also deletes the {counted(trials, 'trace')} that experiments made from them.")
    if client.get("/traces", origin="judge", limit=1)["items"]:
        lines.append(
            "Judges' traces do not say what they judged, so any that quote this data are left. "
            "Find them with: spanloop traces --where origin=judge --search TEXT"
        )
    return console.print(printable("\n".join(lines)), soft_wrap=True)
