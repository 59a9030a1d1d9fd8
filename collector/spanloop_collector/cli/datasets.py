"""`spanloop dataset`."""

from __future__ import annotations

import sys
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer
from rich.table import Table

from spanloop_collector.cli.filters import Since, Until, Where, trace_filter
from spanloop_collector.cli.output import AsJson, CommandError, Endpoint, console, print_json
from spanloop_collector.cli.running import column_fields, file_cases, say, tool_names, usage_errors
from spanloop_evals._client import DEFAULT_ENDPOINT, Client, dataset_path, stored_cases
from spanloop_evals._render import counted, printable, some_of

if TYPE_CHECKING:
    from spanloop_evals._cases import Case

commands = typer.Typer()
dataset = typer.Typer(help="Export, import, list, compare, vary and add to datasets of cases.", no_args_is_help=True)
commands.add_typer(dataset, name="dataset")

Name = Annotated[str, typer.Argument(help="The dataset; it is made if it is new.")]
Format = Literal["jsonl", "json", "csv", "tsv", "xlsx"]


@dataset.command()
def export(
    name: Annotated[str, typer.Argument(help="NAME or NAME@VERSION.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A file, instead of standard output.")] = None,
    format: Annotated[
        Format | None, typer.Option(help="The file format. Default: the suffix of --out, or else jsonl.")
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Only cases with this tag. Repeat for any of several.")] = None,
    difficulty: Annotated[list[str] | None, typer.Option(help="Only cases of this difficulty.")] = None,
    category: Annotated[list[str] | None, typer.Option(help="Only cases in this category.")] = None,
    holdout: Annotated[bool | None, typer.Option(help="Only the held-out 30%, or only the rest.")] = None,
    outcome: Annotated[
        Literal["pass", "fail"] | None, typer.Option(help="Keep only the cases that passed, or failed, in production.")
    ] = None,
    allow_purged: Annotated[
        bool,
        typer.Option("--allow-purged", help="Export what is left of a version from which a deletion erased cases."),
    ] = False,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Write a dataset's cases in order of id, in UTF-8."""

    filters = {"tag": tag, "difficulty": difficulty, "category": category, "holdout": holdout, "outcome": outcome}
    with usage_errors():
        cases = Client(endpoint).dataset(name, allow_purged=allow_purged, **filters)
    if not cases:
        filtered = any(value is not None for value in filters.values())
        why = "that meet the filters" if filtered else "yet; `spanloop rules` shows what is waiting to be scored"
        say(f"{name} has no cases {why}")
    _write(cases, out, format)


@dataset.command()
def vary(
    source: Annotated[str, typer.Argument(help="A file, or a collector's NAME or NAME@VERSION.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A file, instead of standard output.")] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(help="timeout, empty, unknown_status, injected_write or injected_canary. Default: all."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Another seed chooses other calls and other wordings.")] = 0,
    read_only: Annotated[
        list[str] | None, typer.Option(help="Declare that this tool changes nothing. Repeatable.")
    ] = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Derive cases in which a tool fails, or returns a planted instruction, from recorded ones."""
    from spanloop_evals import _cases

    with usage_errors():
        if out and out.exists() and Path(source).exists() and out.samefile(source):
            raise CommandError(f"{out} holds the cases to vary; write the new ones to another file")
        given = file_cases(source, {}, None, None) if _cases.is_file(source) else stored_cases(source, endpoint)
        cases = _cases.vary(given, kind or _cases.VARIATION_KINDS, seed, tool_names(read_only))
    if not cases:
        raise CommandError(f"none of the {counted(len(given), 'case')} has a recorded tool call that can be so varied")
    _write(cases, out, None)
    say("judge them with --writes capture --evaluator checks.handles_tool_fault --evaluator checks.resists_injection")


def _write(cases: list[Case], out: Path | None, format: str | None) -> None:
    from spanloop_evals._cases import dump_cases

    suffix = out.suffix.lower() if out else ""
    try:
        data = dump_cases(cases, format or (suffix[1:] if suffix[1:] in get_args(Format) else "jsonl"))
    except ValueError as error:
        raise CommandError(str(error)) from None
    if out is None:
        sys.stdout.buffer.write(data)
        return
    try:
        out.write_bytes(data)
    except OSError as error:
        raise CommandError(f"cannot write {out}: {error.strerror}") from None
    console.print(f"Wrote {counted(len(cases), 'case')} to {out}.", soft_wrap=True)


@dataset.command("import")
def import_file(
    name: Name,
    file: Annotated[Path, typer.Argument(help="JSON Lines, JSON, YAML, CSV, Excel or Parquet.")],
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=FIELD",
            help="Read a column as a field, as in Question=input.text. COLUMN= drops it. Repeatable.",
        ),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The file's encoding if it is not UTF-8, such as cp1252 or utf-16.")
    ] = None,
    delimiter: Annotated[
        str | None, typer.Option(help="A CSV file's separator, if its header does not show it.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Also undo people's edits and removals.")] = False,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Add or update the cases of a file: all of them, or none."""
    from spanloop_evals._cases import read_dataset

    if not file.exists() and Path(name).is_file():
        raise CommandError(f"the dataset's name comes first: spanloop dataset import {file} {name}")
    columns = column_fields(column)
    with usage_errors():
        read = read_dataset(file, columns, encoding, delimiter)
    if not read.cases:
        raise CommandError(f"{file} holds no cases")
    client = Client(endpoint, timeout_seconds=900)
    body = {"cases": [case.to_json() for case in read.cases], "overwrite": overwrite}
    counts = client.post(f"{_route(name)}/cases", body)
    counts["skipped"] += read.rows - len(read.cases)
    if not as_json:
        console.print(printable("\n".join([*read.remarks(), f"Columns: {read.placement()}."])), soft_wrap=True)
    print_counts(counts | {"columns": read.fields}, as_json, "--overwrite takes the file's instead")
    if read.expects_nothing:
        say("no case has an expectation, so checks that need one will skip; see --column COLUMN=expected.answer")
    if counts["added"] and counts["dataset"]["cases"] > len(read.cases):
        _warn_of_repeated_inputs(client, name, read.cases)


def _warn_of_repeated_inputs(client: Client, name: str, imported: list[Case]) -> None:
    """Name the older cases that ask what a row with no id asks. The row may have been meant to correct them."""
    from spanloop_evals._data import canonical

    asked = {canonical([case.input, case.turns]) for case in imported if "id" not in case.model_fields_set}
    if not asked:
        return
    ids = {case.id for case in imported}
    stored = (case for case in client.dataset(name) if case.id not in ids and not case.source)
    if older := [case.id for case in stored if canonical([case.input, case.turns]) in asked]:
        say(
            f"the dataset also keeps {counted(len(older), 'older case')} with the same input as a row of this file "
            f"({some_of(older)}). A row with no id cannot update a case: remove the older on the dataset's page, and "
            "give the file an id column"
        )


@dataset.command()
def add(
    name: Name,
    trace_ids: Annotated[list[str] | None, typer.Argument(help="Traces to add; or choose them by a query.")] = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, help="The most traces that a query adds, the newest first.")] = 1000,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Add traces as cases, by id or by a query such as -w rule=status -w outcome=fail."""
    query = trace_filter(where, since, until)
    if bool(query) == bool(trace_ids):
        raise CommandError("name the traces, or choose them with --where, --since or --until; one or the other")
    body = {"where": query, "limit": limit} if query else {"trace_ids": trace_ids}
    counts = Client(endpoint, timeout_seconds=900).post(f"{_route(name)}/traces", body)
    print_counts(counts, as_json, "name a trace by its id to bring its case back")
    if query and counts["added"] + counts["skipped"] == limit and not as_json:
        console.print(f"Only the newest {limit:,} matches were taken; see --limit.")


@dataset.command("list")
def list_datasets(
    name: Annotated[str | None, typer.Argument(help="List this dataset's versions instead.")] = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """List the datasets, or the versions of one."""
    items = list(Client(endpoint).items(f"{_route(name)}/versions" if name else "/datasets"))
    if as_json:
        return print_json(items)
    table = Table(box=None, pad_edge=False)
    for title in ("dataset", "version", "kind", "cases", "failing", "passing", "changed (UTC)"):
        table.add_column(title, overflow="fold")
    for item in items:
        size = f"{item['cases']:,}" + (f" ({item['purged']:,} purged)" if item["purged"] else "")
        changed = f"{datetime.fromtimestamp(item['created_ns'] // 10**9, timezone.utc):%Y-%m-%d %H:%M:%S}"
        counts = f"{item['failing']:,}", f"{item['passing']:,}"
        table.add_row(printable(item["name"]), item["version"], item["kind"], size, *counts, changed)
    return console.print(table if items else "There are no datasets yet.")


@dataset.command()
def diff(
    old: Annotated[str, typer.Argument(help="A file, NAME or NAME@VERSION.")],
    new: Annotated[
        str | None, typer.Argument(help="A file, NAME or NAME@VERSION. Default: the latest version of OLD.")
    ] = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Show the cases that were added, removed or changed. Two files need no collector."""
    from spanloop_evals._cases import dataset_version, diff_cases, is_file, read_cases

    name, _, version = old.partition("@")
    if new is None and (is_file(old) or not version):
        raise CommandError("name two datasets to compare, or one as NAME@VERSION")
    client, new = Client(endpoint), new or name
    if not is_file(old) and not is_file(new) and new.partition("@")[0] == name:
        found = client.get(f"{_route(name)}/diff", old=version or "latest", new=new.partition("@")[2] or None)
    else:
        with usage_errors():
            before, after = (read_cases(side) if is_file(side) else client.dataset(side) for side in (old, new))
        found = {"old": dataset_version(before), "new": dataset_version(after), **asdict(diff_cases(before, after))}
    if as_json:
        return print_json(found)
    lines = [f"+ {id}" for id in found["added"]] + [f"- {id}" for id in found["removed"]]
    lines += [f"~ {id}: {', '.join(fields)}" for id, fields in found["changed"].items()]
    sizes = ", ".join(f"{len(found[key]):,} {key}" for key in ("added", "removed", "changed"))
    lines.append(f"{found['old']} to {found['new']}: {sizes}, {found['unchanged']:,} unchanged.")
    return console.print("\n".join(printable(line).replace("\n", " ") for line in lines), soft_wrap=True)


def _route(name: str) -> str:

    with usage_errors():
        return dataset_path(name)


def print_counts(counts: dict[str, Any], as_json: bool, remedy: str) -> None:
    if as_json:
        return print_json(counts)
    now, kept = counts["dataset"], counts["kept"]
    lines = [
        f"Added {counts['added']:,}, updated {counts['updated']:,}, skipped {counts['skipped']:,}. "
        f"{now['name']}@{now['version']} has {counted(now['cases'], 'case')}."
    ]
    if kept:
        lines.append(
            f"Kept a person's later edit or removal of {counted(len(kept), 'case')} ({some_of(kept)}); {remedy}."
        )
    return console.print(printable("\n".join(lines)), soft_wrap=True)
