"""`spanloop import` and `spanloop export`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer
from rich.console import Console
from rich.progress import Progress

from spanloop_collector.cli.filters import Since, Until, Where, trace_filter
from spanloop_collector.cli.output import AsJson, CommandError, Endpoint, console, print_json
from spanloop_collector.cli.running import say, usage_errors
from spanloop_evals._client import DEFAULT_ENDPOINT, Client
from spanloop_evals._data import write_rows
from spanloop_evals._render import counted, printable

if TYPE_CHECKING:
    from spanloop_collector.importing.reading import Reader
    from spanloop_collector.importing.sending import Counts, Sender

commands = typer.Typer()

T = TypeVar("T")
Format = Literal["jsonl", "csv", "parquet", "otlp"]

_NOUNS = {"spans": "span", "scores": "score", "feedback": "vote", "labels": "label"}
_REPORT_SECONDS = 10


@commands.command("import")
def import_files(
    files: Annotated[
        list[Path], typer.Argument(help="Files, or folders of them. Give traces and their scores together.")
    ],
    service: Annotated[str | None, typer.Option(help="The service of spans that name none.")] = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Store past traces from OTLP, Tempo, Jaeger, Langfuse, LangSmith or Phoenix files, with their scores.

    They keep their dates. No rule scores them and no alert counts them, until you ask for a backfill. Importing a file
    again changes nothing.
    """
    from spanloop_collector.importing.reading import Reader
    from spanloop_collector.importing.sending import Sender

    paths = _paths(files)
    with closing(Reader()) as reader, closing(Sender(Client(endpoint, timeout_seconds=600), service)) as sender:
        try:
            _read_all(paths, reader, sender)
        except ValueError as error:
            stored = sender.counts.stored["spans"]
            kept = f". {counted(stored, 'span')} were stored before it; importing again skips them" if stored else ""
            raise CommandError(f"{error}{kept}") from None
    counts = sender.counts
    if not (counts.stored + counts.known + counts.left_out):
        raise CommandError(f"there is no span and no score in {', '.join(map(str, files))}")
    if as_json:
        print_json({"read_as": list(reader.tools), **{key: dict(getattr(counts, key)) for key in counts.__slots__}})
    else:
        console.print(printable(_summary(counts, list(reader.tools))), soft_wrap=True)


def _paths(given: list[Path]) -> list[Path]:
    if missing := [path for path in given if not path.exists()]:
        raise CommandError(f"there is no file {missing[0]}")
    found = (sorted(path.rglob("[!._]*")) if path.is_dir() else [path] for path in given)
    return [path for paths in found for path in paths if not path.is_dir()]


def _read_all(paths: list[Path], reader: Reader, sender: Sender) -> None:
    from spanloop_collector.importing.files import BadFile, records

    done, total = 0, sum(path.stat().st_size for path in paths)
    with _progress("Importing", total) as show:
        for path in paths:
            with _opened(path) as file:
                for record in records(path, file):
                    try:
                        for item in reader.read(record):
                            sender.add(item)
                    except BadFile:
                        raise
                    except ValueError as error:
                        raise BadFile(f"{record.place}: {error}") from None
                    show(done + file.tell())
            done += path.stat().st_size
        for item in reader.finish():
            sender.add(item)
        sender.finish()


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    with file:
        if not file.seekable():
            raise CommandError(f"{path} is a pipe; save it to a file first")
        yield file


def _summary(counts: Counts, tools: list[str]) -> str:
    def listed(of: dict[str, int]) -> str:
        return ", ".join(counted(of[kind], noun) for kind, noun in _NOUNS.items() if of[kind])

    lines = [f"Read as {' and '.join(tools)}. Imported {listed(counts.stored) or 'nothing new'}."]
    if listed(counts.known):
        lines.append(f"Already there: {listed(counts.known)}.")
    lines += [f"Left out {count:,} {what}." for what, count in counts.left_out.items()]
    if counts.stored["spans"]:
        lines.append("To score them, run `spanloop backfill RULE --since 30d`, with a period that holds them.")
    return "\n".join(lines)


@commands.command()
def export(
    what: Annotated[Literal["traces", "spans", "scores"], typer.Argument(help="What each row is.")] = "traces",
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A file, instead of standard output.")] = None,
    format: Annotated[
        Format | None, typer.Option(help="By default that of --out, else jsonl. otlp is what `import` reads back.")
    ] = None,
    where: Where = None,
    since: Since = None,
    until: Until = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
) -> None:
    """Write traces, spans or scores as JSON Lines, CSV or Parquet, or whole traces as OTLP."""
    client, query = Client(endpoint, timeout_seconds=600), trace_filter(where, since, until)
    format = format or _format_of(out)
    if format == "otlp" and what == "scores":
        raise CommandError("OTLP holds whole traces with their scores: export traces")
    if format == "parquet" and out is None and sys.stdout.isatty():
        raise CommandError("Parquet is not text: name a file with --out")
    count = 0
    with usage_errors(), _written(out) as file, _progress("Exporting", None) as show:

        def counting(items: Iterable[T], size: Callable[[T], int] = lambda _: 1) -> Iterator[T]:
            nonlocal count
            for item in items:
                show(count := count + size(item))
                yield item

        if format == "otlp":
            file.writelines(
                counting(client.lines("/export/otlp", **query), lambda line: line.count(b'"startTimeUnixNano":'))
            )
        else:
            rows = _whole_traces(client, query) if what == "traces" else getattr(client, what)(**query)
            write_rows(counting(rows), file, format)
    written = counted(count, "span" if format == "otlp" else what.removesuffix("s"))
    if out:
        console.print(f"Wrote {written} to {out}.", soft_wrap=True)
    elif not count:
        say(f"no {what} match")


def _format_of(out: Path | None) -> Format:
    suffixes = [suffix.lower() for suffix in out.suffixes] if out else []
    named: tuple[Format, ...] = ("otlp", "csv", "parquet")
    return next((name for name in named if f".{name}" in suffixes), "jsonl")


def _whole_traces(client: Client, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the rows of traces. The few whose long values a list cuts short are fetched again."""
    for row in client.traces(**query):
        if row["cut"]:
            whole = client.trace(row["trace_id"])
            row |= {key: whole[key] for key in ("input", "output", "question", "answer", "error")} | {"cut": False}
        yield row


@contextmanager
def _written(out: Path | None) -> Iterator[IO[bytes]]:
    """Yield the file to write. It gets its name only once it is whole, so a failure leaves no short export."""
    if out is None:
        yield sys.stdout.buffer
        return
    partial = out if out.exists() and not out.is_file() else out.with_name(f".{out.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(out)
    except OSError as error:
        raise CommandError(f"cannot write {out}: {error.strerror}") from None
    finally:
        if partial != out:
            partial.unlink(missing_ok=True)


@contextmanager
def _progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that shows how far the work is: as a bar on a terminal, and else as a line now and then."""
    errors, shown_at = Console(stderr=True), time.monotonic()
    pause = 0.1 if errors.is_terminal else _REPORT_SECONDS
    with Progress(console=errors, transient=True, disable=not errors.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)

        def show(done: int) -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at >= pause:
                shown_at, words = time.monotonic(), f"{done / total:.0%}" if total else f"{done:,}"
                bar.update(task, completed=done, description=title if total else f"{title}: {words}")
                if not errors.is_terminal:
                    say(f"{title.lower()}: {words}")

        yield show
