"""`spanloop demo`."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Annotated

import typer

from spanloop_collector import demo as example
from spanloop_collector.cli import process
from spanloop_collector.cli.output import CommandError, console
from spanloop_collector.settings import DEFAULT_PORT, Settings
from spanloop_evals._client import Client

commands = typer.Typer()

SOURCE = Path(example.__file__).parent


@commands.command()
def demo(
    exit_after: Annotated[bool, typer.Option("--exit", help="Stop after the loop, without serving the pages.")] = False,
    requests: Annotated[
        int | None, typer.Option(min=1, help="How many questions the agent gets. Default: 1,000, or 200 with --model.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A real model for the agent. Its key is OPENAI_API_KEY.")] = None,
    base_url: Annotated[str | None, typer.Option(help="That model's OpenAI-compatible endpoint.")] = None,
    config: Annotated[Path | None, typer.Option(help="Your copy of the demo's spanloop.toml.")] = None,
    data: Annotated[Path | None, typer.Option(help="Keep the store here. By default it is removed at the end.")] = None,
    clickhouse: Annotated[str | None, typer.Option(help="A ClickHouse server's URL, in place of --data.")] = None,
    host: process.Host = "127.0.0.1",
    port: process.Port = DEFAULT_PORT,
    grpc_port: process.GrpcPort = None,
    public_url: process.PublicUrl = None,
    require_keys: process.RequireKeys = False,
    retention_days: process.RetentionDays = None,
) -> None:
    """Run the whole loop on a sample agent, then serve the pages. Needs no key and no network."""
    _choose_model(model, base_url)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        settings = Settings(
            config=config or SOURCE / "spanloop.toml",
            data=data or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spanloop-demo-"))),
            clickhouse=clickhouse,
            host=host,
            port=port,
            grpc_port=grpc_port,
            public_url=public_url,
            require_keys=require_keys,
            retention_days=retention_days,
        )
        with process.needing_store(data, clickhouse), console.status("Starting the collector"):
            import spanloop
            from spanloop_collector.demo import loop
            from spanloop_collector.server import Collector

            url = stack.enter_context(Collector(settings, evaluate=True).in_background()).url
        logging.getLogger("spanloop_collector.online.alerts").setLevel(logging.ERROR)  # the pages show them
        try:
            loop.show(Client(url), console, requests or (200 if model else 1000))
        except example.DemoError as error:
            raise CommandError(str(error)) from None
        finally:
            spanloop.shutdown()  # while the collector can still take the last spans
        console.print(f"\nThe agent, its evaluators and its rules are in {SOURCE}", soft_wrap=True)
        if not exit_after:
            command = "spanloop" if shutil.which("spanloop") else sys.argv[0]  # `make demo` activates no environment
            export = f"{command} dataset export {loop.FAILURES} --endpoint {url}"
            console.print(
                f"Export the failures with: {export}\nThe pages are at {url}/?period=7d until Ctrl-C.", soft_wrap=True
            )
            threading.Event().wait()


def _choose_model(model: str | None, base_url: str | None) -> None:
    if base_url and not model:
        raise CommandError("--base-url needs --model")
    os.environ["SPANLOOP_DEMO_MODEL"] = model or ""
    if base_url:
        os.environ["OPENAI_BASE_URL"] = base_url
    console.print(
        f"spanloop demo: an order-support agent. Its model is {model or 'a scripted stand-in, not a real one'}."
    )
