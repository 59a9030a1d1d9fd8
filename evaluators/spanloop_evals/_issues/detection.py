"""Running the detectors on a trace, live and as an evaluator."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from spanloop_evals._checks import define_check, factory
from spanloop_evals._data import as_list, dig, preview
from spanloop_evals._evaluation import Evaluator, Score
from spanloop_evals._issues import content
from spanloop_evals._issues.errors import error_findings
from spanloop_evals._issues.findings import DEFAULT_DETECTORS, DETECTORS, ERRORS, Detector, Finding, headline
from spanloop_evals._issues.invented import Earlier, invented
from spanloop_evals._issues.patterns import likeness, pattern_of
from spanloop_evals._traces import Session, Trace, agent_view

EVALUATOR = "no_issues"
FREE_OF = "free_of"  # the key of a case's `expected` that lists what must not be found again

_MOST_FINDINGS = 20  # in one trace


def detect(trace: Trace, detectors: Collection[str], earlier: Earlier = tuple) -> list[Finding]:
    """Return what these detectors find in a trace, the most severe first. Each fault is found once."""
    trace, wanted = agent_view(trace), set(detectors)
    found = list(error_findings(trace))
    if "ignored_error" not in wanted:
        found = [each._replace(detector="tool_error") if each.detector == "ignored_error" else each for each in found]
    if not wanted <= set(ERRORS):
        # A call that failed is already a finding, whatever was wrong with it or however often it was made.
        failed = {each.where for each in found}
        of_calls = [*content.loops(trace), *content.bad_arguments(trace), *invented(trace, wanted, earlier)]
        found += [each for each in of_calls if each.where not in failed]
        found += [*content.bad_replies(trace), *content.leaks(trace)]
    distinct: dict[object, Finding] = {}
    for each in sorted(found, key=lambda each: -DETECTORS[each.detector].severity):
        if each.detector in wanted:
            distinct.setdefault(each.signature(None), each)
    return list(distinct.values())[:_MOST_FINDINGS]


def expectation(detector: str, where: str, message: str) -> dict[str, str]:
    """Return the entry of `free_of` for a finding. A tool's error is told from its other errors by its wording."""
    return {"detector": detector, "where": where, **({"like": pattern_of(message)} if detector == "tool_error" else {})}


@factory
def no_issues(
    detectors: list[Detector] | None = None, *, name: str | None = None, guardrail: bool = False
) -> Evaluator:
    """Pass if the detectors find nothing: those given, else what the case's `free_of` lists, else the default ones."""

    def no_issues(trace: Trace, expected: Any = None, session: Session | None = None) -> Score:
        listed = [] if detectors else as_list(dig(expected, FREE_OF))
        wanted = detectors or [dig(each, "detector") for each in listed] or DEFAULT_DETECTORS
        turns = [turn for turn in session.traces if turn.start_ns < trace.start_ns] if session else []
        for finding in detect(trace, wanted, turns.copy):
            if not listed or any(_is_listed(finding, each) for each in listed):
                said = ": ".join(filter(None, [headline(finding.signature(None)), preview(finding.message)]))
                return Score(False, reason=said, category=finding.detector)
        return Score(True)

    return define_check(no_issues, name, guardrail, detectors)


def _is_listed(finding: Finding, entry: Any) -> bool:
    """Tell whether this is the finding that a case came from. Only a tool's error must be in the same place."""
    if finding.detector != dig(entry, "detector"):
        return False
    like = dig(entry, "like")
    return like is None or (
        pattern_of(finding.where) == dig(entry, "where") and likeness(pattern_of(finding.message), str(like), False) > 0
    )
