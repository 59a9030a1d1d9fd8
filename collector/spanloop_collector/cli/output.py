"""What the commands share: their common options, how they print, and how they end on an error."""

from __future__ import annotations

import json
import sys
from typing import Annotated, Any

import typer
from rich.console import Console

Endpoint = Annotated[str, typer.Option("--endpoint", envvar="SPANLOOP_ENDPOINT", help="The collector's base URL.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

# Markup is off because most of what is printed came from a trace.
console = Console(markup=False, highlight=False, emoji=False)


class CommandError(Exception):
    """Ends the command with its message on standard error, and exit code 2."""


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(json.dumps(value, ensure_ascii=False, indent=2).encode() + b"\n")
