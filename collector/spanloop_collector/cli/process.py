"""What the commands that open the store share: their flags, their logging and their start-up errors."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from spanloop_collector.cli.output import CommandError
from spanloop_collector.extras import install_hint
from spanloop_collector.settings import StartupError
from spanloop_collector.store import StoreError

Config = Annotated[
    Path | None,
    typer.Option(
        "--config", envvar="SPANLOOP_CONFIG", help="The file of rules, judges and prices; spanloop.toml if it exists."
    ),
]
Data = Annotated[
    Path | None,
    typer.Option("--data", envvar="SPANLOOP_DATA", help="The embedded store's directory; .spanloop if unset."),
]
Clickhouse = Annotated[
    str | None,
    typer.Option("--clickhouse", envvar="SPANLOOP_CLICKHOUSE", help="A ClickHouse server's URL, in place of --data."),
]
Host = Annotated[
    str,
    typer.Option("--host", envvar="SPANLOOP_HOST", help="The address to listen on. Any but loopback needs API keys."),
]
Port = Annotated[
    int, typer.Option("--port", min=0, max=65535, help="The port for OTLP over HTTP, the API and the pages.")
]
GrpcPort = Annotated[
    int | None,
    typer.Option(
        "--grpc-port", min=0, max=65535, help="The port for OTLP over gRPC: 4317 if it is free. 0 turns gRPC off."
    ),
]
PublicUrl = Annotated[
    str | None,
    typer.Option("--public-url", envvar="SPANLOOP_PUBLIC_URL", help="The base of links in cases and alerts."),
]
RequireKeys = Annotated[
    bool, typer.Option("--require-keys", help="Ask for API keys on loopback too, as behind a proxy.")
]
RetentionDays = Annotated[
    float | None,
    typer.Option("--retention-days", envvar="SPANLOOP_RETENTION_DAYS", min=0.01, help="Delete traces older than this."),
]


def config_file(given: Path | None) -> Path | None:
    from spanloop_evals._config import DEFAULT_CONFIG

    return given or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


def start_logging(name: str = "spanloop_collector") -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger(name).setLevel(logging.INFO)


@contextmanager
def needing_store(data: Path | None = None, clickhouse: str | None = None) -> Iterator[None]:
    """Import and open the store inside this: a missing extra or a start-up error ends the command in one line."""
    if data and clickhouse:
        raise CommandError("give --data or --clickhouse, not both")
    start_logging("spanloop_collector.store")  # a migration shows its progress
    try:
        yield
    except ModuleNotFoundError as error:
        raise CommandError(install_hint("collector", error)) from None
    except (StartupError, StoreError) as error:
        raise CommandError(str(error)) from None
