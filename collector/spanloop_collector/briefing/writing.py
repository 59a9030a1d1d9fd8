"""From a dataset's name to its brief: the cases, the code that they involve, and the command that runs them.

A trace or a case can say anything, so none of their text enters the command. They only choose among the rules of the
config and the decorated functions of the working directory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import quote

from spanloop_collector.briefing.definitions import Definition, find_definitions
from spanloop_collector.briefing.markdown import MOST_PATTERNS, Brief, markdown
from spanloop_collector.briefing.patterns import Pattern, failures_of, find_patterns
from spanloop_evals._cases import Case, evaluators_of_issues, filter_cases, is_file, issues_of, read_cases
from spanloop_evals._client import DEFAULT_ENDPOINT, Client, CollectorError, stored_cases
from spanloop_evals._config import ConfigFile
from spanloop_evals._render import counted

_NO_TASK = "The agent's function was not found under the working directory: put its name in place of MODULE:FUNCTION."


@dataclass(frozen=True, slots=True)
class Request:
    dataset: str
    endpoint: str | None = None  # without one, a file needs no collector
    task: str | None = None
    evaluators: Sequence[str] = ()
    config: Path | None = None


class _Place(NamedTuple):
    """A function, as a span's `code.*` attributes give it."""

    kind: str
    function: str
    file: str
    line: object


def write_brief(request: Request, max_chars: int) -> tuple[str, list[str]]:
    """Return the Markdown, and what its command lacks. Raises ValueError or CollectorError."""
    dataset, endpoint, everything = _read(request)
    cases = filter_cases(everything, holdout=False)
    if not cases:
        held = f" outside its holdout of {len(everything)}" if everything else ""
        raise ValueError(f"{request.dataset} has no cases{held}")
    patterns, definitions = find_patterns(cases), find_definitions()
    client, entries = Client(endpoint) if endpoint else None, set()
    places = {}
    for case in (case for pattern in patterns[:MOST_PATTERNS] for case in pattern.examples):
        if client and case.id not in places:
            places[case.id] = list(_places(client, case))
            entries.update(_entry(places[case.id]))
    agent = _agent(entries, cases[0], definitions, request.task)
    for pattern in patterns[:MOST_PATTERNS]:
        traced = [place for case in pattern.examples for place in places.get(case.id, [])]
        pattern.code = _code(pattern, traced, agent, definitions)

    task = request.task or (agent.spec if agent else None)
    judging, gaps = _evaluator_flags(request, cases, definitions)
    command = ["spanloop", "run", dataset, "--task", task or "MODULE:FUNCTION", *judging, "--replay", "--no-holdout"]
    brief = Brief(
        dataset=dataset,
        cases=len(cases),
        failing=sum(bool(failures_of(case)) for case in cases),
        held_out=len(everything) - len(cases),
        unreplayable=sum(not case.replayable for case in cases),
        issues=sorted(
            {each.id: each for found in issues_of(cases).values() for each in found if each.share}.values(),
            key=lambda each: -(each.share or 0),
        ),
        patterns=patterns,
        command=command + (["--endpoint", endpoint] if endpoint else []),
        gaps=gaps if task else [_NO_TASK, *gaps],
    )
    return markdown(brief, max_chars), brief.gaps


def _read(request: Request) -> tuple[str, str | None, list[Case]]:
    """Return the dataset's name, its endpoint and its cases.

    A stored dataset is pinned to its version, since rules go on adding to it.
    """
    if is_file(request.dataset):
        return request.dataset, request.endpoint, read_cases(request.dataset)
    endpoint, (name, _, version) = request.endpoint or DEFAULT_ENDPOINT, request.dataset.partition("@")
    try:
        found = Client(endpoint).get(f"/datasets/{quote(name, safe='')}", version=version or None)
    except CollectorError as error:
        raise ValueError(f"{request.dataset} is not a file, and {error}") from None
    pinned = f"{found['name']}@{found['version']}"
    return pinned, endpoint, stored_cases(pinned, endpoint)


def _places(client: Client, case: Case) -> Iterator[_Place]:
    """Yield the functions of a case's trace, in order of start. A trace that has expired has none."""
    if not (case.source and case.source.trace_id and case.source.trace_id.isalnum()):
        return
    try:
        spans: list[dict[str, Any]] = client.get(f"/traces/{case.source.trace_id}")["spans"]
    except CollectorError as error:
        if error.status in (404, 422):
            return
        raise
    for span in spans:
        code = span["attributes"]
        # The second names are those of OpenTelemetry's conventions before 1.30.
        function = code.get("code.function.name") or code.get("code.function")
        file = code.get("code.file.path") or code.get("code.filepath")
        if function or file:
            line = code.get("code.line.number") or code.get("code.lineno")
            yield _Place(span["kind"], str(function or span["name"]), str(file or ""), line)


def _entry(places: list[_Place]) -> list[_Place]:
    return ([place for place in places if place.kind == "agent"] or places)[:1]


def _local(place: _Place, definitions: Iterable[Definition]) -> list[Definition]:
    """Return the local definitions of a traced function.

    Production keeps the code in another directory, so only the file's name is compared, unless the module's fits.
    """
    name = PureWindowsPath(place.file).name  # takes either separator
    alike = [each for each in definitions if (each.attribute, each.path.name) == (place.function.split(".")[-1], name)]
    return [each for each in alike if f".{each.dotted_path}.{each.attribute}".endswith(f".{place.function}")] or alike


def _agent(entries: set[_Place], case: Case, definitions: list[Definition], task: str | None) -> Definition | None:
    if task:
        found = {each for each in definitions if task in (each.spec, f"{each.dotted_path}:{each.attribute}")}
    elif entries:
        runnable = [each for each in definitions if each.kind in ("agent", "step")]
        found = {each for entry in entries for each in _local(entry, runnable)}
    else:
        arguments = set(case.input) if isinstance(case.input, dict) else set()
        found = {each for each in definitions if each.kind == "agent" and arguments <= each.parameters}
    return found.pop() if len(found) == 1 else None


def _code(pattern: Pattern, traced: list[_Place], agent: Definition | None, definitions: list[Definition]) -> list[str]:
    """List the functions involved in a pattern.

    They come from the traces, or else are the agent and the tools that the examples called, found in the source.
    """
    lines = []
    for place in sorted(traced, key=lambda place: {"agent": 0, "llm": 2}.get(place.kind, 1)):
        here = _local(place, definitions)
        file, line = (here[0].path.as_posix(), here[0].line) if len(here) == 1 else (place.file, place.line)
        location = f" in {file}:{line}" if line else f" in {file}"
        lines.append(f"{place.kind} {place.function}{location if file else ''}")
    if not traced:
        called = {call.name for case in pattern.examples for call in case.recorded_tools}
        tools = [each for each in definitions if each.kind == "tool" and each.name in called]
        found = filter(None, [agent, *tools])
        lines = [f"{each.kind} {each.attribute} in {each.path.as_posix()}:{each.line}" for each in found]
    return list(dict.fromkeys(lines))


def _evaluator_flags(request: Request, cases: list[Case], definitions: list[Definition]) -> tuple[list[str], list[str]]:
    if request.evaluators:
        return [word for spec in request.evaluators for word in ("--evaluator", spec)], []
    rules = ConfigFile.open(request.config).rules
    failures = [failure for case in cases if case.source for failure in case.source.failures]
    # A cause's draft rubric has its evaluator's name.
    ruled = {(each.evaluator, rule) for each in failures if (rule := each.rule or each.evaluator) in rules}
    detected = evaluators_of_issues(cases, ())[0]
    failures = [each for each in failures if f"checks.{each.evaluator}" not in detected]
    flags = [word for name in sorted({rule for _, rule in ruled}) for word in ("--rule", name)]
    flags += ["--config", str(request.config)] if flags and request.config else []
    flags += [word for spec in detected for word in ("--evaluator", spec)]
    missing = 0
    for name in sorted({failure.evaluator for failure in failures} - {name for name, _ in ruled}):
        found = [each for each in definitions if each.kind == "evaluator" and each.name == name]
        flags += ["--evaluator", found[0].spec] if len(found) == 1 else []
        missing += len(found) != 1
    if not flags:
        gap = "No evaluator was found in spanloop.toml or under the working directory: put one in place of MODULE:NAME."
        return ["--evaluator", "MODULE:NAME"], [gap]
    gap = (
        f"The command lacks {counted(missing, 'evaluator')} of those above, not found in spanloop.toml or under the"
        " working directory, so a pass says nothing of those patterns. Add each with `--evaluator MODULE:NAME`."
    )
    return flags, [gap] if missing else []
