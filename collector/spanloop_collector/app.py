"""The `spanloop` command, put together from the commands of cli/ and mcp/."""

from __future__ import annotations

import io
import sys

import typer

from spanloop_collector.cli import (
    brief,
    calibrate,
    datasets,
    delete,
    demo,
    experiments,
    issues,
    keys,
    live,
    rules,
    scale,
    serve,
    traces,
    transfer,
)
from spanloop_collector.cli.output import CommandError
from spanloop_collector.mcp import command
from spanloop_evals._client import CollectorError
from spanloop_evals._render import printable

app = typer.Typer(
    help="Trace AI agents, evaluate live traffic, and turn the failures into regression tests.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (
    demo,
    serve,
    issues,
    traces,
    transfer,
    rules,
    calibrate,
    datasets,
    experiments,
    live,
    brief,
    command,
    keys,
    delete,
    scale,
):
    app.add_typer(module.commands)


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # traces hold any script, and a pipe on Windows does not
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="spanloop")
    except (CommandError, CollectorError) as error:
        print(f"spanloop: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
