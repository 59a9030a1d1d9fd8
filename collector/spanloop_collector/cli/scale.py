"""`spanloop worker`, `migrate`, `move`, `backup` and `restore`."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from spanloop_collector.allocator import free_large_values_at_once
from spanloop_collector.cli import process
from spanloop_collector.cli.output import AsJson, CommandError, console, print_json
from spanloop_collector.settings import DEFAULT_DATA, Settings

FIRST_WORKER_PORT = 4319
MAX_SHARDS = 1000

commands = typer.Typer()

ServerUrl = Annotated[
    str, typer.Option("--clickhouse", envvar="SPANLOOP_CLICKHOUSE", metavar="URL", help="The ClickHouse server.")
]


@commands.command()
def worker(
    clickhouse: ServerUrl,
    shard: Annotated[
        str, typer.Option(envvar="SPANLOOP_SHARD", metavar="I/N", help="This worker's share: 0/2 and 1/2 make a whole.")
    ] = "0/1",
    config: process.Config = None,
    host: process.Host = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"For /healthz, /readyz and /metrics; {FIRST_WORKER_PORT} + I if unset."),
    ] = None,
    public_url: process.PublicUrl = None,
) -> None:
    """Evaluate a share of the live traffic that collectors store on a ClickHouse server."""
    index, shards = _shard(shard)
    if (rules := process.config_file(config)) is None:
        raise CommandError("a worker needs rules: name the file with --config, or put spanloop.toml here")
    port = FIRST_WORKER_PORT + index if port is None else port
    settings = Settings(config=rules, clickhouse=clickhouse, host=host, port=port, public_url=public_url)
    process.start_logging()
    free_large_values_at_once()
    with process.needing_store():
        from spanloop_collector.worker import Worker

        running = Worker(settings, index, shards)
    running.run()


def _shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text.strip())
    if not parts or not int(parts[1]) < int(parts[2]) <= MAX_SHARDS:
        raise CommandError(f"--shard takes I/N, with I from 0 to N-1 and N up to {MAX_SHARDS}, such as 0/2; not {text}")
    return int(parts[1]), int(parts[2])


@commands.command()
def migrate(clickhouse: ServerUrl) -> None:
    """Create or update the tables on a ClickHouse server. Safe to run again, and from several places at once."""
    with process.needing_store():
        from spanloop_collector.store.engine.address import parse_address
        from spanloop_collector.store.engine.schema.formats import FORMAT
        from spanloop_collector.store.opening import open_server

        open_server(clickhouse, migrating=True).close()
        console.print(f"ClickHouse at {parse_address(clickhouse)} has format {FORMAT}.", soft_wrap=True)


@commands.command()
def move(clickhouse: ServerUrl, data: process.Data = None, as_json: AsJson = False) -> None:
    """Copy a stopped embedded store to a ClickHouse server, whole. Safe to run again."""
    data = data or DEFAULT_DATA
    tables = []
    with process.needing_store():
        from spanloop_collector.store.admin import moving
        from spanloop_collector.store.opening import open_server, open_store, require_store

        require_store(data)
        with closing(open_store(data)) as source, closing(open_server(clickhouse, migrating=True)) as target:
            if not as_json:
                console.print(f"{'table':<24}{'rows':>14}{'copied':>14}{'on the server':>16}")
            for moved in moving.move(source, target):
                tables.append(asdict(moved))
                if not as_json:
                    console.print(f"{moved.table:<24}{moved.rows:>14,}{moved.copied:>14,}{moved.on_server:>16,}")
    if as_json:
        return print_json({"tables": tables})
    return console.print(f"The server has every row. {data} is as it was; delete it when you no longer want it.")


@commands.command()
def backup(file: Annotated[Path, typer.Argument(help="The zip file to write.")], data: process.Data = None) -> None:
    """Save an embedded store, with every project, to one file. The collector may keep running."""
    data = data or DEFAULT_DATA
    with process.needing_store():
        from spanloop_collector.store.admin.backups import back_up

        back_up(data, file)
    console.print(f"Saved {data} to {file} ({file.stat().st_size / 1e6:,.1f} MB).", soft_wrap=True)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `spanloop backup`.")],
    data: process.Data = None,
    as_json: AsJson = False,
) -> None:
    """Fill a new or empty data directory from a backup."""
    data = data or DEFAULT_DATA
    with process.needing_store():
        from spanloop_collector.store.admin import backups

        rows = backups.restore(file, data)
    if as_json:
        return print_json({"tables": [{"table": table, "rows": count} for table, count in rows.items()]})
    return console.print(f"Restored {file} to {data}: {sum(rows.values()):,} rows in all.", soft_wrap=True)
