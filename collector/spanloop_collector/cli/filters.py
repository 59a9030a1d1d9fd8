"""The options with which a command chooses traces."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from spanloop_collector.cli.output import CommandError
from spanloop_evals._client import moment

Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        "-w",
        metavar="KEY=VALUE",
        help="A filter, such as service=support, tool=refund or metadata.tenant=acme. Repeatable.",
    ),
]
Since = Annotated[
    str | None,
    typer.Option("--since", help="The start of the period: an ISO time, or how long ago, as in 30m, 12h or 7d."),
]
Until = Annotated[str | None, typer.Option("--until", help="The end of the period, written as --since is.")]


def trace_filter(where: list[str] | None, since: str | None = None, until: str | None = None) -> dict[str, Any]:
    """Return the query of /traces. The collector checks the keys and values."""
    query: dict[str, Any] = {}
    for condition in where or []:
        key, equals, value = condition.partition("=")
        if not equals or (key in query and key != "tag"):
            raise CommandError(f"--where takes KEY=VALUE, each key but tag once, and got {condition!r}")
        query[key] = [*query.get(key, []), value] if key == "tag" else value
    if taken := query.keys() & {"limit", "cursor", "body", "group_by", "bucket_seconds", "sort"}:
        raise CommandError(f"--where has no key {taken.pop()!r}")
    return query | {key: moment(text) for key, text in (("since", since), ("until", until)) if text}
