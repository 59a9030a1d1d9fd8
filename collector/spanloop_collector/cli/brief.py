"""`spanloop brief`, for coding agents."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from spanloop_collector.briefing import BRIEF_CHARS
from spanloop_collector.cli.running import NamedEndpoint, usage_errors

commands = typer.Typer()

Config = Annotated[Path | None, Option(help="The rules that failed the cases. spanloop.toml by default.")]


@commands.command()
def brief(
    dataset: Annotated[str, Argument(help="A file, or a collector's NAME or NAME@VERSION.")],
    task: Annotated[str | None, Option(help="The agent, as module:function. Default: found from the traces.")] = None,
    evaluator: Annotated[
        list[str] | None, Option(help="module:name. Repeatable. Default: those that failed the cases.")
    ] = None,
    config: Config = None,
    max_chars: Annotated[int, Option(min=1, help="The most characters that the brief may have.")] = BRIEF_CHARS,
    endpoint: NamedEndpoint = None,
) -> None:
    """Write a dataset's failures to standard output, as a task in Markdown for a coding agent."""
    from spanloop_collector.briefing.writing import Request, write_brief

    with usage_errors():
        text, gaps = write_brief(Request(dataset, endpoint, task, evaluator or (), config), max_chars)
    sys.stdout.buffer.write(text.encode())
    if gaps:
        advice = "run this in the agent's repository, or give --task and --evaluator"
        print(f"spanloop: the brief's verifying command is incomplete; {advice}", file=sys.stderr)
