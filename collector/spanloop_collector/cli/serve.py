"""`spanloop serve`."""

from __future__ import annotations

import typer

from spanloop_collector.allocator import free_large_values_at_once
from spanloop_collector.cli import process
from spanloop_collector.settings import DEFAULT_DATA, DEFAULT_PORT, Settings

commands = typer.Typer()


@commands.command()
def serve(
    config: process.Config = None,
    data: process.Data = None,
    clickhouse: process.Clickhouse = None,
    host: process.Host = "127.0.0.1",
    port: process.Port = DEFAULT_PORT,
    grpc_port: process.GrpcPort = None,
    public_url: process.PublicUrl = None,
    require_keys: process.RequireKeys = False,
    retention_days: process.RetentionDays = None,
) -> None:
    """Run the collector: store traces, find issues, run the rules, and serve the API and the pages."""
    settings = Settings(
        config=process.config_file(config),
        data=data or DEFAULT_DATA,
        clickhouse=clickhouse,
        host=host,
        port=port,
        grpc_port=grpc_port,
        public_url=public_url,
        require_keys=require_keys,
        retention_days=retention_days,
    )
    process.start_logging()
    free_large_values_at_once()
    with process.needing_store(data, clickhouse):
        from spanloop_collector.server import Collector

        collector = Collector(settings)
    collector.run()
