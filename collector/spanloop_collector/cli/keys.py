"""`spanloop keys`."""

from __future__ import annotations

import sys
from enum import Enum
from typing import Annotated, Any
from urllib.parse import quote

import typer
from rich.table import Table

from spanloop_collector.cli import process
from spanloop_collector.cli.output import AsJson, CommandError, Endpoint, console, print_json
from spanloop_collector.services.errors import Invalid
from spanloop_collector.settings import DEFAULT_DATA
from spanloop_evals._client import DEFAULT_ENDPOINT, Client
from spanloop_evals._render import printable

commands = typer.Typer()
keys = typer.Typer(no_args_is_help=True, help="Make, list and revoke API keys.")
commands.add_typer(keys, name="keys")


class KeyScope(str, Enum):
    ingest = "ingest"
    read = "read"
    write = "write"
    admin = "admin"


@keys.command()
def create(
    scope: Annotated[list[KeyScope], typer.Option(help="ingest, read, write or admin. Repeatable.")],
    project: Annotated[str | None, typer.Option(help="The one project that it reaches.")] = None,
    name: Annotated[str, typer.Option(help="Who or what holds it.")] = "",
    data: process.Data = None,
    clickhouse: process.Clickhouse = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Print a new key. With --data or --clickhouse it goes straight into the store, as the first key must."""
    scopes: list[Any] = [each.value for each in scope]
    if data or clickhouse:
        with process.needing_store(data, clickhouse):
            from spanloop_collector.services.keys import create_key
            from spanloop_collector.store.opening import open_store

            store = open_store(data or DEFAULT_DATA, clickhouse)
            try:
                _, secret = create_key(store, project or "default", name, scopes)
            except Invalid as error:
                raise CommandError(str(error)) from None
            finally:
                store.close()
    else:
        secret = Client(endpoint).post("/keys", {"scopes": scopes, "project": project, "name": name})["secret"]
    print("Keep this key now: only its hash is stored.", file=sys.stderr)
    print(secret)


@keys.command("list")
def list_keys(endpoint: Endpoint = DEFAULT_ENDPOINT, as_json: AsJson = False) -> None:
    """List the keys, without their secrets."""
    items = Client(endpoint).get("/keys")["items"]
    if as_json:
        return print_json(items)
    table = Table("id", "project", "name", "scopes", box=None)
    for key in items:
        scopes = "revoked" if key["revoked"] else ", ".join(key["scopes"])
        table.add_row(key["key_id"], key["project"], printable(key["name"]), scopes)
    return console.print(table if items else "There are no keys.")


@keys.command()
def revoke(
    key_id: Annotated[str, typer.Argument(help="As `spanloop keys list` shows it.")],
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Revoke a key by its id. Every collector refuses it within five seconds."""
    Client(endpoint).request("DELETE", f"/keys/{quote(key_id, safe='')}")
    console.print(f"Revoked {key_id}.")
