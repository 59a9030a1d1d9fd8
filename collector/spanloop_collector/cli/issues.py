"""`spanloop issues`."""

from __future__ import annotations

from datetime import datetime, timezone
from itertools import islice
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer
from rich.table import Table

from spanloop_collector.cli.datasets import print_counts
from spanloop_collector.cli.filters import Since, Until, Where, trace_filter
from spanloop_collector.cli.output import AsJson, Endpoint, console, print_json
from spanloop_evals._client import DEFAULT_ENDPOINT, Client, issue_lines, issue_share, issue_state
from spanloop_evals._render import printable

commands = typer.Typer()
issues = typer.Typer()
commands.add_typer(issues, name="issues")

Id = Annotated[str, typer.Argument(help="The issue's id.")]

_WIDE_COLUMNS = 110  # a narrower terminal would break words to fit every column


@issues.callback(invoke_without_command=True)
def list_issues(
    context: typer.Context,
    status: Annotated[
        Literal["open", "resolved", "ignored"] | None, typer.Option(help="Only issues in this state.")
    ] = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, help="The most rows to list.")] = 30,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """List what is broken in the agent, the most pressing first."""
    if context.invoked_subcommand:
        return None
    query = trace_filter(where, since, until) | {"status": status}
    items = list(islice(Client(endpoint).items("/issues", min(limit, 1000), **query), limit))
    if as_json:
        return print_json(items)
    table = Table(box=None, pad_edge=False)
    table.add_column("id", no_wrap=True)
    titles = ["issue", "severity", "traces", "share (95%)", "users", "last seen (UTC)", "status"]
    if console.width < _WIDE_COLUMNS:
        titles = ["issue", "traces", "share (95%)", "status"]
    for title in titles:
        table.add_column(title, overflow="fold")
    for item in items:
        cells = {
            "issue": printable(item["title"]),
            "severity": str(item["severity"]),
            "traces": f"{item['traces']:,}",
            "share (95%)": issue_share(item),
            "users": f"{item['users']:,}",
            "last seen (UTC)": f"{datetime.fromtimestamp(item['last_seen_ns'] // 10**9, timezone.utc):%m-%d %H:%M}",
            "status": issue_state(item),
        }
        table.add_row(item["id"], *(cells[title] for title in titles))
    return console.print(table if items else "No issue has been found. A trace is examined some seconds after it ends.")


@issues.command()
def show(id: Id, since: Since = None, endpoint: Endpoint = DEFAULT_ENDPOINT, as_json: AsJson = False) -> None:
    """Show an issue's figures, where it concentrates, and examples."""
    issue = Client(endpoint).get(_path(id), **trace_filter(None, since))
    if as_json:
        return print_json(issue)
    lines = [*issue_lines(issue), ""]
    for each in issue["examples"]:
        span = f"?span={each['span_id']}" if each["span_id"] else ""
        lines.append(f"{endpoint.rstrip('/')}/traces/{each['trace_id']}{span}  {each['message']}")
    return console.print(printable("\n".join(lines)), soft_wrap=True)


@issues.command()
def cases(
    id: Id,
    dataset: Annotated[str | None, typer.Option(help="The dataset to add them to. By default issue-ID.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=300, help="The most cases to make.")] = 10,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Make a few varied cases of an issue, which `spanloop run` judges with what found it."""
    name = dataset or f"issue-{id}"
    print_counts(
        Client(endpoint).post(f"{_path(id)}/dataset", {"dataset": name, "cases": limit}),
        as_json,
        "see the dataset's page",
    )
    if not as_json:
        console.print(f"Run them with: spanloop run {name} --task MODULE:FUNCTION --replay", soft_wrap=True)


@issues.command()
def edit(
    id: Id,
    status: Annotated[
        Literal["open", "resolved", "ignored"] | None,
        typer.Option(help="The new status. Resolve an issue once its fix is in production."),
    ] = None,
    title: Annotated[str | None, typer.Option(help="A new title.")] = None,
    severity: Annotated[int | None, typer.Option(min=1, max=4, help="From 1, minor, to 4, critical.")] = None,
    merge_into: Annotated[str | None, typer.Option(help="Make it part of the issue with this id.")] = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Resolve, ignore, reopen, rename or merge an issue."""
    client = Client(endpoint)
    issue: Any = client.request("PATCH", _path(id), body={"status": status, "title": title, "severity": severity})
    if merge_into:
        issue = client.post(f"{_path(id)}/merge", {"into": merge_into})
    return print_json(issue) if as_json else console.print(printable("\n".join(issue_lines(issue))), soft_wrap=True)


def _path(id: str) -> str:
    return f"/issues/{quote(id.strip('.') or '-', safe='')}"
