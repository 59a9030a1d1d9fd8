"""The brief's text, and how it is made to fit."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spanloop_collector.briefing.fences import WARNING, fenced
from spanloop_collector.briefing.patterns import Pattern
from spanloop_evals._cases import Case, CaseIssue
from spanloop_evals._data import preview, text_of
from spanloop_evals._render import counted

MOST_PATTERNS = 12

_RULES = f"""\
## Rules

- Look for causes that the failures have in common, and fix those, the most frequent first. Several patterns may have
  one cause.
- Do not special-case these cases. No input, id or expected answer of theirs belongs in the code or in a prompt.
- Do not edit the evaluators, their configuration or the dataset. If one seems wrong, say so and leave it.
- Do not read, export or run the holdout. It will show whether your fix is general.
- {WARNING}"""

_AFTERWARDS = """\
It exits 0 once every case passes. Run it before you change anything, with `--out before.json`, and at the end with
`--out after.json`; `spanloop compare before.json after.json` then says whether the gain is real. Tools are answered
from each case's recording. If your fix makes a call that was not recorded, see `--match`, `--stub` and `--live-reads`
in `spanloop run --help`. Report the causes that you found, what you changed, and what still fails."""


@dataclass(frozen=True, slots=True)
class Brief:
    dataset: str
    cases: int  # outside the holdout
    failing: int
    held_out: int
    unreplayable: int
    issues: list[CaseIssue]  # those whose share of production is known, the commonest first
    patterns: list[Pattern]
    command: list[str]
    gaps: list[str]  # what the command lacks, in our own words


class _Detail(NamedTuple):
    examples: int
    lines: int  # reasons, functions and tool calls
    chars: int


_DETAILS = [_Detail(*each) for each in [(3, 6, 500), (3, 5, 240), (2, 4, 200), (1, 3, 160), (1, 2, 90)]]


def markdown(brief: Brief, max_chars: int) -> str:
    """Write the brief within `max_chars`.

    Detail is cut first, then the rarest patterns. The rules and the command are never cut.
    """
    most = min(len(brief.patterns), MOST_PATTERNS)
    tries = [(most, detail) for detail in _DETAILS] + [(count, _DETAILS[-1]) for count in range(most - 1, 0, -1)]
    for count, detail in [*tries, (1, _Detail(0, 1, 60))]:
        text = "\n\n".join(_blocks(brief, count, detail)) + "\n"
        if len(text) <= max_chars:
            return text
    raise ValueError(f"the shortest brief of this dataset has {len(text):,} characters; raise --max-chars")


def _blocks(brief: Brief, count: int, detail: _Detail) -> Iterator[str]:
    yield f"# Fix the failures in {_name(brief.dataset) or 'this dataset'}"
    yield "## Goal"
    yield _goal(brief)
    yield _RULES
    if brief.issues and detail.examples:
        yield "## Issues, by share of production"
        yield fenced(f"{each.share:.1%}: {preview(each.title, detail.chars)}" for each in brief.issues[: detail.lines])
    yield "## Failure patterns"
    for rank, pattern in enumerate(brief.patterns[:count], 1):
        yield from _pattern(rank, pattern, brief.cases, detail)
    if rest := brief.patterns[count:]:
        cases = len({id for pattern in rest for id in pattern.cases})
        yield f"Left out for length: {counted(len(rest), 'rarer pattern')}, in {counted(cases, 'case')}."
    yield "## Verify"
    yield fenced([shlex.join(brief.command)], "sh")
    yield from brief.gaps
    yield _AFTERWARDS


def _goal(brief: Brief) -> str:
    sentences = [f"Change the agent so that it passes {counted(brief.cases, 'case')}, and new ones like them."]
    if brief.failing:
        sentences.append(f"A failure is recorded for {brief.failing:,} of them.")
    else:
        sentences.append("None has a recorded failure, so run the command below to see which fail.")
    if 0 < brief.failing < brief.cases:
        sentences.append("The rest must pass too.")
    if brief.held_out:
        sentences.append(f"A holdout of {counted(brief.held_out, 'more case')} is left out of this brief.")
    if brief.unreplayable:
        sentences.append(f"{brief.unreplayable:,} may not replay, as their recordings are incomplete.")
    return " ".join(sentences)


def _pattern(rank: int, pattern: Pattern, total: int, detail: _Detail) -> Iterator[str]:
    unnamed = "An evaluator" if pattern.evaluator else "The agent crashed" if pattern.category else "Not yet judged"
    yield f"### {rank}. {_name(pattern.evaluator) or unnamed}: {len(pattern.cases):,} of {counted(total, 'case')}"
    named = {"evaluator": pattern.evaluator, "category": pattern.category, "judged span": pattern.span_name}
    lines = [f"{label}: {preview(text, detail.chars)}" for label, text in named.items() if text]
    lines += [f"reason ({n:,} like it): {preview(text, detail.chars)}" for text, n in pattern.reasons[: detail.lines]]
    if rest := sum(n for _, n in pattern.reasons[detail.lines :]):
        lines.append(f"other reasons: {rest:,}")
    lines += [f"code: {preview(place, 300)}" for place in pattern.code[: detail.lines]]
    if lines:
        yield fenced(lines)
    for number, case in enumerate(pattern.examples[: detail.examples], 1):
        yield f"Example {number}:"
        yield fenced(_example(case, pattern.cases[case.id][1], detail))


def _example(case: Case, reason: str, detail: _Detail) -> Iterator[str]:
    def short(value: object) -> str:
        return "null" if value is None else preview(text_of(value), detail.chars)

    yield f"case: {preview(case.id, 80)}"
    inputs = [case.input, *case.turns]
    if len(inputs) > 1:
        yield f"previous input (turn {len(inputs) - 1}): {short(inputs[-2])}"
    yield f"input: {short(inputs[-1])}"
    if (skipped := len(case.recorded_tools) - detail.lines) > 0:
        yield f"earlier tool calls: {skipped:,}"
    for call in case.recorded_tools[-detail.lines :]:
        kind = preview(call.error_type or "an error", 80)
        ending = f"-> {short(call.result)}" if call.error is None else f"raised {kind}: {short(call.error)}"
        yield f"tool: {preview(call.name, 80)}({short(call.arguments)}) {ending}"
    source = case.source
    told = {"output": source and source.output, "error": source and source.error, "expected": case.expected}
    judged = {failure.span_name for failure in source.failures} if source else set()
    if any(call.name in judged and call.result == told["output"] for call in case.recorded_tools):
        told = {"output of the judged tool": told.pop("output"), **told}  # or it would read as the agent's answer
    yield from (f"{label}: {short(value)}" for label, value in told.items() if value is not None)
    if reason:
        yield f"why it failed: {short(reason)}"


def _name(text: str) -> str | None:
    """Return the text for use outside a fence, if it is plainly a name."""
    return f"`{text}`" if re.fullmatch(r"[\w./@-]{1,120}", text) else None
