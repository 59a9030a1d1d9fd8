"""`spanloop mcp`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def mcp(
    config: Annotated[
        Path | None, typer.Option(help="The rules that failed the cases. spanloop.toml by default.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(envvar="SPANLOOP_ENDPOINT", help="The collector's base URL.")] = None,
) -> None:
    """Serve briefs, traces, root causes and experiment results to a coding agent, over standard input and output."""
    from spanloop_collector.mcp.server import build_server

    build_server(endpoint, config).run()
