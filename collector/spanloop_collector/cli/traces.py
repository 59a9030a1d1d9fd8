"""`spanloop traces` and `spanloop stats`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import islice
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer
from rich.table import Table

from spanloop_collector.cli.filters import Since, Until, Where, trace_filter
from spanloop_collector.cli.output import AsJson, CommandError, Endpoint, console, print_json
from spanloop_collector.cli.running import usage_errors
from spanloop_evals._client import DEFAULT_ENDPOINT, Client, period_seconds
from spanloop_evals._data import preview
from spanloop_evals._render import printable

commands = typer.Typer()

MAX_INDENT = 20


@commands.command()
def traces(
    trace_id: Annotated[str | None, typer.Argument(help="Print this trace as a tree.")] = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    search: Annotated[
        str | None, typer.Option("--search", "-q", help="Keep only the traces that have this text in some span.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most rows to list.")] = 20,
    sort: Annotated[
        Literal["newest", "duration", "cost", "tokens"],
        typer.Option(help="What to list first: the newest, or the largest."),
    ] = "newest",
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """List and search traces, or print one as a tree."""
    client = Client(endpoint)
    if trace_id:
        trace = client.get(f"/traces/{quote(trace_id, safe='')}")
        return print_json(trace) if as_json else _print_trace(trace)
    query = trace_filter(where, since, until) | ({"q": search} if search else {}) | {"sort": sort}
    items = list(islice(client.items("/traces", limit=min(limit, 1000), **query), limit))
    return print_json(items) if as_json else _print_list(items)


@commands.command()
def stats(
    where: Where = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        str | None,
        typer.Option(
            help="Group by service, version, environment, name, status, session_id, user_id, tag, model, tool or "
            "metadata.KEY. With --spans, also by step, agent or kind."
        ),
    ] = None,
    spans: Annotated[bool, typer.Option("--spans", help="Count single calls, not whole traces.")] = False,
    every: Annotated[str | None, typer.Option(help="A row for each period, such as 5m, 1h or 1d.")] = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Show production's latency, tokens, cost and error rate, over time and by group.

    Experiments and judges are left out. For those, add -w origin=experiment, -w origin=judge or -w origin=all.
    """
    query = {"origin": "production", **trace_filter(where, since, until)}
    if query["origin"] == "all":
        del query["origin"]
    if spans:
        if every:
            raise CommandError("--every gives figures of traces, and cannot be used with --spans")
        groups = Client(endpoint).get("/stats/spans", group_by=by, **query)["items"]
        return print_json(groups) if as_json else _print_figures(groups, "spans", by, by_time=False)
    with usage_errors():
        bucket_seconds = period_seconds(every) if every else None
    rows = Client(endpoint).get("/stats/series", group_by=by, bucket_seconds=bucket_seconds, **query)["items"]
    return print_json(rows) if as_json else _print_figures(rows, "traces", by, by_time=bool(every))


def _print_figures(rows: list[dict[str, Any]], unit: str, by: str | None, by_time: bool) -> None:
    leading = [*(["from (UTC)"] if by_time else []), *([_line(by)] if by else [])]
    table = Table(*leading, unit, "errors (95% interval)", "p50", "p95", "p99", "tokens in/out", "cost", box=None)
    for row in (row for row in rows if row[unit]):
        (low, high), unpriced = row["error_rate_interval"], row[f"unpriced_{unit}"]
        table.add_row(
            *([_time(row["start_ns"])] if by_time else []),
            *([_line(row["group"] or "-")] if by else []),
            f"{row[unit]:,}",
            f"{row['errors']:,} = {row['error_rate']:.1%} ({low:.1%} to {high:.1%})",
            *(_duration(row[key]) for key in ("p50_ms", "p95_ms", "p99_ms")),
            _tokens(row),
            _cost(row) + (f" ({unpriced:,} unpriced)" if unpriced else ""),
        )
    console.print(table if table.rows else f"No {unit} match.")


def _print_list(items: list[dict[str, Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("trace", min_width=32)
    for title in ("started (UTC)", "name", "status", "took", "cost", "input"):
        table.add_column(title, overflow="ellipsis", no_wrap=title != "input")
    for item in items:
        failed = sorted({score["rule"] for score in item["scores"] if score["outcome"] == "fail"})
        status = f"failed {', '.join(failed)}" if failed else "error" if item["error"] else "ok"
        cells = _line(item["name"], 30), _line(status, 30), _duration(item["duration_ms"]), _cost(item)
        table.add_row(item["trace_id"], _time(item["start_ns"]), *cells, _line(item["question"], 60))
    console.print(table if items else "No traces match.")


def _print_trace(trace: dict[str, Any]) -> None:
    lines = [f"{trace['trace_id']}  {_time(trace['start_ns'])} UTC  tokens {_tokens(trace)}  cost {_cost(trace)}"]
    keys = ("service", "session_id", "user_id", "input", "output")
    lines += [f"{key}: {_line(trace[key], 300)}" for key in keys if trace[key] is not None]
    lines += ["", *_tree(trace["spans"])]
    lines += [
        f"{s['outcome'] or _line(s['value'])}: {_line(s['rule'])}  {_line(s['reason'], 300)}" for s in trace["scores"]
    ]
    console.print("\n".join(lines), soft_wrap=True)


def _tree(spans: list[dict[str, Any]]) -> Iterator[str]:
    children = defaultdict(list)
    for span in spans:
        children[span["parent_id"]].append(span)
    unseen = {span["span_id"] for span in spans}
    # Spans with no parent here go first; any left after them hang in a loop of parents.
    for top in [span for span in spans if span["parent_id"] not in unseen] + spans:
        stack = [(top, "", "")]
        while stack:
            span, branch, indent = stack.pop()
            if span["span_id"] not in unseen:
                continue
            unseen.remove(span["span_id"])
            yield branch + _describe(span)
            indent = indent[-3 * MAX_INDENT :]
            for place, child in enumerate(reversed(children[span["span_id"]])):
                stack.append((child, indent + ("├─ " if place else "└─ "), indent + ("│  " if place else "   ")))


def _describe(span: dict[str, Any]) -> str:
    parts = [f"{_line(span['name'])} [{span['kind']}]", _duration(span["duration_ms"])]
    if span["input_tokens"] is not None:
        parts.append(f"{_tokens(span)} tokens")
    if span["kind"] == "tool":
        parts.append(_line(span["input"], 60))
    if span["error"]:
        parts.append(f"ERROR {_line(span['error'])}")
    return "  ".join(parts)


def _line(value: Any, limit: int = 80) -> str:
    return "" if value is None else printable(preview(value, limit))


def _time(ns: int) -> str:
    return f"{datetime.fromtimestamp(ns // 10**9, timezone.utc):%Y-%m-%d %H:%M:%S}"


def _duration(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{ms / 1000:.2f} s"


def _tokens(usage: dict[str, Any]) -> str:
    return "/".join("?" if usage[key] is None else f"{usage[key]:,}" for key in ("input_tokens", "output_tokens"))


def _cost(usage: dict[str, Any]) -> str:
    return "?" if usage["cost_usd"] is None else f"${usage['cost_usd']:,.4f}"
