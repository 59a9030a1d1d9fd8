"""`spanloop calibrate` and `spanloop labels`."""

from __future__ import annotations

import asyncio
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from spanloop_collector.cli.output import AsJson, CommandError, Endpoint, console, print_json
from spanloop_collector.cli.running import column_fields, usage_errors
from spanloop_evals._client import DEFAULT_ENDPOINT, Client

if TYPE_CHECKING:
    from spanloop_evals._calibration import Calibration, LabelFile, Labelled
    from spanloop_evals._config import Rule
    from spanloop_evals._evaluation import Evaluator

commands = typer.Typer()
labels = typer.Typer(help="People's verdicts on traces, to calibrate judges against.", no_args_is_help=True)
commands.add_typer(labels, name="labels")

Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="COLUMN=FIELD", help="Read a column as a field, as in faithful=passed. Repeatable."
    ),
]
SelectedBy = Annotated[
    Literal["random", "failures", "passes", "filter", "manual"] | None,
    typer.Option(help="How the file's rows were chosen, where they do not say. Manual by default."),
]
Encoding = Annotated[str | None, typer.Option(help="The file's encoding if it is not UTF-8, such as cp1252 or utf-16.")]
Delimiter = Annotated[str | None, typer.Option(help="A CSV file's separator, if its header does not show it.")]


@commands.command()
def calibrate(
    judge: Annotated[str, typer.Argument(help="A rule or judge in the config, module:attribute, or judges.NAME.")],
    file: Annotated[
        Path | None, typer.Argument(help="A file of labelled answers. Without it, the collector's labels are used.")
    ] = None,
    rule: Annotated[str | None, typer.Option(help="Use the stored labels of this rule or criterion.")] = None,
    config: Annotated[Path | None, typer.Option(help="spanloop.toml by default, if there is one.")] = None,
    model: Annotated[str | None, typer.Option(help="The model of a built-in judge.")] = None,
    base_url: Annotated[str | None, typer.Option(help="The endpoint of a built-in judge.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="How many verdicts to ask for at a time.")] = 4,
    save: Annotated[
        bool | None, typer.Option(help="Store the result in the collector. This is the default when no FILE is given.")
    ] = None,
    column: Columns = None,
    selected_by: SelectedBy = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Run a judge against people's labels, and report how far they agree. Exit 1 if it gives no verdict at all."""
    from spanloop_evals._calibration import calibration_document, consensus, stored_labels
    from spanloop_evals._render import plain_text

    if file is None and (column or selected_by or encoding or delimiter):
        raise CommandError("--column, --selected-by, --encoding and --delimiter describe a FILE, and none is given")
    client, save = Client(endpoint), file is None if save is None else save
    with usage_errors():
        evaluator, scope = _find(judge, rule, config, {"model": model, "base_url": base_url})
        if file is None:
            rule = rule or (scope.name if scope else evaluator.name)
            votes, left_out = stored_labels(client, rule, scope.level if scope else None, evaluator.parameters)
        else:
            votes, unlabelled = _label_file(file, column, encoding, delimiter, selected_by=selected_by).texts()
            left_out = Counter({"a row without a label": unlabelled})
            if save:
                client.get("/calibrations", limit=1)  # find that there is no collector before paying for verdicts
    items, left_out["a tie between labellers"] = consensus(votes)
    notes = [f"Left out: {count} ({reason})." for reason, count in (+left_out).items()]
    if not items:
        source = f"in {file}" if file else f"for {rule!r}; add some with `spanloop labels import`, or give --rule"
        raise CommandError(" ".join([f"there are no usable labels {source}.", *notes]))

    calibration, calibration_id = _run(evaluator, items, concurrency), None
    body = calibration.model_dump(mode="json")
    try:
        if save and calibration.overall.n:
            calibration_id = client.post("/calibrations", body, rule=scope.name if scope else None)["calibration_id"]
            notes.append(f"Stored in the collector as {calibration_id}.")
    finally:  # the verdicts were paid for, whatever the collector says
        if as_json:
            print_json({**body, "left_out": +left_out, "calibration_id": calibration_id})
        else:
            console.print(plain_text(calibration_document(calibration, notes)), soft_wrap=True)
    if not calibration.overall.n:
        raise typer.Exit(1)


@labels.command("import")
def import_labels(
    file: Annotated[Path, typer.Argument(help="CSV, JSON or JSON Lines, with trace_id and passed.")],
    rule: Annotated[
        str | None, typer.Option(help="The rule that the labels are about, for rows that name none.")
    ] = None,
    author: Annotated[str | None, typer.Option(help="Who gave the labels, for rows that name nobody.")] = None,
    column: Columns = None,
    selected_by: SelectedBy = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    endpoint: Endpoint = DEFAULT_ENDPOINT,
    as_json: AsJson = False,
) -> None:
    """Store labels of traces. A bad row stores nothing, and importing again replaces instead of repeating."""
    from spanloop_evals._calibration import MAX_LABELS_A_REQUEST
    from spanloop_evals._render import some_of

    with usage_errors():
        source = _label_file(file, column, encoding, delimiter, rule=rule, author=author, selected_by=selected_by)
        found, unlabelled = source.labels()
    client, unknown = Client(endpoint), set()
    for first in range(0, len(found), MAX_LABELS_A_REQUEST):
        batch = [label.model_dump() for label in found[first : first + MAX_LABELS_A_REQUEST]]
        unknown.update(client.post("/labels", {"labels": batch})["unknown_traces"])
    if as_json:
        print_json({"stored": len(found), "unlabelled": unlabelled, "unknown_traces": sorted(unknown)})
        return
    console.print(f"Labels stored: {len(found)}. Rows without a label: {unlabelled}.")
    # A rule's name is matched exactly, so a mistyped one would otherwise go unseen.
    if rules := Counter(label.rule for label in found):
        counts = [f"{name!r} ({count})" for name, count in rules.most_common()]
        console.print(f"By rule: {some_of(counts, 20)}.", soft_wrap=True)
    if unknown:
        console.print(f"Labelled traces that the collector does not have: {len(unknown)}, such as {min(unknown)}.")


def _label_file(
    file: Path, pairs: list[str] | None, encoding: str | None, delimiter: str | None, **defaults: str | None
) -> LabelFile:
    from spanloop_evals._calibration import LabelFile

    return LabelFile(file, column_fields(pairs), defaults, encoding, delimiter)


def _find(name: str, rule: str | None, path: Path | None, flags: dict[str, Any]) -> tuple[Evaluator, Rule | None]:
    """Return the evaluator that a name stands for, and the configured rule that its calibration will serve."""
    from spanloop_evals._config import ConfigFile
    from spanloop_evals._evaluation import load_evaluator
    from spanloop_evals._judge import with_prices

    file = ConfigFile.open(path)
    options = {key: value for key, value in flags.items() if value is not None}
    configured = name in file.rules or file.has_judge(name)
    built_in = name.startswith("judges.") and not configured
    if options and not built_in:
        raise CommandError(f"--model and --base-url are for a built-in judge, and {name} has its own")
    if built_in and "model" not in options:
        raise CommandError(f"{name} needs --model")
    served = file.rules.get(name) or file.rules.get(rule or "")
    if configured:
        return file.evaluator(name), served
    if not set(name) & {":", "."}:
        known = ", ".join({**file.rules, **file.config.judges}) or "none"
        raise CommandError(f"{name!r} is not module:attribute, judges.NAME, or a rule or judge in the config ({known})")
    return with_prices(load_evaluator(name, file.directory, **options), file.prices), served


def _run(evaluator: Evaluator, items: list[Labelled], concurrency: int) -> Calibration:
    from rich.console import Console
    from rich.progress import Progress

    from spanloop_evals._calibration import calibrate, judge_all
    from spanloop_evals._evaluation import EvaluatorError

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        bar = progress.add_task("Judging", total=len(items))
        try:
            results = asyncio.run(judge_all(evaluator, items, concurrency, lambda: progress.advance(bar)))
        except EvaluatorError as error:
            raise CommandError(str(error)) from None
    return calibrate(evaluator.name, evaluator.version, results)
