"""What the commands that read cases or run an agent share: from their options to the library, and back."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import quote

from typer import Option

from spanloop_collector.cli.output import CommandError, print_json
from spanloop_evals._client import Client, CollectorError
from spanloop_evals._render import printable

if TYPE_CHECKING:
    from spanloop_evals._cases import Case
    from spanloop_evals._config import ConfigFile
    from spanloop_evals._experiments import Replay, Run, ScopedEvaluator

_EXIT_SECONDS = 3

NamedEndpoint = Annotated[
    str | None, Option("--endpoint", envvar="SPANLOOP_ENDPOINT", help="The collector's base URL.")
]
MarkdownFile = Annotated[Path | None, Option("--markdown", help="Also write the result to this file, in Markdown.")]
EvaluatorSpecs = Annotated[
    list[str] | None, Option("--evaluator", help="module:name, a judge in the config, or checks.NAME. Repeatable.")
]
RuleNames = Annotated[
    list[str] | None, Option("--rule", help="Judge as this rule of the config, or of the pages, does. Repeatable.")
]
RulesFile = Annotated[
    Path | None, Option("--config", help="The file of rules, judges and prices; spanloop.toml if it exists.")
]


def _replay_option(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Replay")


Match = Annotated[
    list[str] | None, _replay_option(help="Match a tool's calls loosely: TOOL, TOOL=ARG,ARG or TOOL=module:function.")
]
Stub = Annotated[
    list[str] | None, _replay_option(help="Answer a tool with your own function or value: TOOL=module:name.")
]
Borrow = Annotated[bool, _replay_option("--borrow", help="Answer a read with the same call in another case.")]
LiveReads = Annotated[bool, _replay_option("--live-reads", help="Let unanswered read-only tools run.")]
Writes = Annotated[
    Literal["refuse", "capture"],
    _replay_option(
        help="What a write gets if the recording lacks it: refuse stops the trial, capture gives a stand-in result."
    ),
]
ReadOnly = Annotated[list[str] | None, _replay_option(help="Declare that this tool changes nothing. Repeatable.")]
Unguarded = Annotated[
    list[str] | None, _replay_option(help="A tool that runs for real, even if it writes. Repeatable.")
]
Models = Annotated[
    Literal["live", "earlier-turns", "recorded"], _replay_option(help="Which model calls get their recorded reply.")
]


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise CommandError(str(error)) from error


def file_cases(path: str, columns: dict[str, str], encoding: str | None, delimiter: str | None) -> list[Case]:
    """Read the cases of a file, and say how where its columns are not simply a case's fields."""
    from spanloop_evals._cases import read_dataset

    read = read_dataset(path, columns, encoding, delimiter)
    for remark in read.remarks():
        say(f"{path}: {remark}")
    if any(len(fields) > 1 for fields in read.fields.values()):
        say(f"reading the columns of {path} as {read.placement()}")
    return read.cases


def column_fields(given: list[str] | None) -> dict[str, str]:
    """Parse the --column options. A title may hold an equals sign, and a field cannot."""
    if unsplit := [pair for pair in given or () if "=" not in pair]:
        raise CommandError(f"--column takes COLUMN=FIELD, and got {unsplit[0]!r}")
    return {title: field.strip() for title, _, field in (pair.rpartition("=") for pair in given or ())}


def evaluators_of(
    specs: list[str] | None, rules: list[str] | None, path: Path | None, cases: list[Case], endpoint: str | None
) -> tuple[list[ScopedEvaluator], ConfigFile]:
    """Load the evaluators of --evaluator and --rule, and the config that they were looked up in.

    With neither, cases that were made from an issue get what found it.
    """
    from spanloop_evals._cases import evaluators_of_issues
    from spanloop_evals._evaluation import load_evaluator
    from spanloop_evals._experiments import config_for, scoped_evaluators, scopes_of_failures

    file = config_for(path, rules or [])
    if not specs and not rules:
        sources = (case.source for case in cases if case.source and case.source.issues)
        file = with_page_rules(
            file, {each.rule for source in sources for each in source.failures if each.rule}, endpoint
        )
        specs, rules = evaluators_of_issues(cases, file.rules)
    file = with_page_rules(file, rules or (), endpoint)
    given = [spec if file.has_judge(spec) else load_evaluator(spec) for spec in specs or ()]
    return scoped_evaluators([*given, *(rules or ())], file, None, scopes_of_failures(cases)), file


def with_page_rules(file: ConfigFile, names: Iterable[str], endpoint: str | None) -> ConfigFile:
    """Add those of the named rules that the file lacks and the collector's pages have. Models come from the file."""
    from spanloop_evals._config import PageRule

    borrowed = dict(file.borrowed)
    for name in set(names) - file.rules.keys() if endpoint else ():
        try:
            found = Client(endpoint).get(f"/rules/{quote(name, safe='')}/definition")
        except CollectorError as error:
            if error.status != 404:
                raise
        else:
            borrowed[name] = PageRule.model_validate(found).source(file.config)
    return replace(file, borrowed=borrowed)


def replay_of(
    match: list[str] | None,
    stub: list[str] | None,
    borrow: bool,
    live_reads: bool,
    writes: Literal["refuse", "capture"],
    read_only: list[str] | None,
    unguarded: list[str] | None,
    models: Literal["live", "earlier-turns", "recorded"],
) -> Replay:
    from spanloop_evals._evaluation import load
    from spanloop_evals._experiments import Replay

    matchers = {
        tool: load(how) if ":" in how else how.replace(",", " ").split()
        for tool, _, how in (text.partition("=") for text in match or ())
    }
    return Replay(
        matchers=matchers,
        stubs={tool: load(spec) for tool, spec in pairs("--stub", stub).items()},
        borrow=borrow,
        live_reads=live_reads,
        writes=writes,
        read_only=tool_names(read_only),
        unguarded=tool_names(unguarded),
        models=models,
    )


def tool_names(given: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for text in given or () for name in text.split(",") if name.strip())


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    if bad := [text for text in given or () if "=" not in text]:
        raise CommandError(f"{flag} takes NAME=VALUE, not {bad[0]!r}")
    return dict(text.split("=", 1) for text in given or ())


def trace_to(endpoint: str | None) -> None:
    import spanloop
    from spanloop import _state

    if endpoint and _state.delivery is None:  # the task's own `init` stands, with its privacy settings
        spanloop.init("experiments", endpoint=endpoint)


def store_run(run: Run, endpoint: str | None) -> None:
    """Send the run to the collector, if there is one. One that is down costs the stored copy, and not the verdict."""
    if endpoint:
        try:
            Client(endpoint).post("/runs", run.to_json())
        except CollectorError as error:
            say(f"the run was not stored: {error}")
        else:
            say(f"stored run {run.run_id} at {endpoint}")


def exit_soon(code: int) -> None:
    """End the process in a few seconds, whatever still runs.

    Python waits for a thread pool's jobs at exit, and a timed-out trial may have left one that never ends.
    """
    import spanloop

    spanloop.flush()
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [code])
    timer.daemon = True
    timer.start()


def show(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result.to_json())
    else:
        sys.stdout.buffer.write(f"{result}\n".encode(sys.stdout.encoding or "utf-8", "replace"))
    sys.stdout.flush()


def write_file(path: Path | None, text: str) -> None:
    if path:
        with usage_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


def say(message: str) -> None:
    print(f"spanloop: {printable(message)}", file=sys.stderr)
