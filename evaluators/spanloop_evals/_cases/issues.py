"""The issues that cases show, and taking a few cases of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from spanloop_evals._cases.model import Case, CaseIssue, Failure
from spanloop_evals._issues import EVALUATOR, Finding, Grouper, Signature, title_of

_CRASHED = "incomplete"  # the category with which every evaluator fails a crash


def failure_signature(failure: Failure, service: str | None) -> Signature:
    return Signature.of(
        "rule", failure.rule or failure.evaluator, service, failure.span_name or "", failure.reason or ""
    )


def is_from_crash(failure: Failure, error: str | None) -> bool:
    """Tell whether a failure says only that the agent crashed, which is the crash's issue and no other."""
    return bool(error) and failure.category == _CRASHED


def note_issues(cases: Sequence[Case], by_trace: Mapping[str, list[CaseIssue]]) -> None:
    """Have cases carry a collector's issues of their traces into a run. Their content and version stay as they are."""
    for case in cases:
        if case.source and (found := by_trace.get(case.source.trace_id or "")):
            own = {issue.id for issue in case.source.issues or ()}
            case._issues = [issue for issue in found if issue.id in own] or case.source.issues or found


def issues_of(cases: Sequence[Case]) -> dict[str, list[CaseIssue]]:
    """Return each failing case's issues, by its id. Failures that no collector has named are grouped here."""
    grouper, titles, found = Grouper(), dict[str, str](), {}
    for case in sorted(cases, key=lambda case: case.id):
        if case.source is None or not case.source.failures:
            continue
        if known := case._issues or case.source.issues:
            found[case.id] = known
            continue
        crash = Finding("crash", "", None, case.source.error or "").signature(None)
        signatures = (
            crash if is_from_crash(each, case.source.error) else failure_signature(each, None)
            for each in case.source.failures
        )
        ids = {id: titles.setdefault(id, title_of(stored)) for id, stored in map(grouper.assign, signatures)}
        found[case.id] = [CaseIssue(id=id, title=title) for id, title in ids.items()]
    return found


def evaluators_of_issues(cases: Sequence[Case], rules: Container[str]) -> tuple[list[str], list[str]]:
    """Return the built-in evaluator and those of the rules that failed the cases which were made from an issue."""
    failures = [each for case in cases if case.source and case.source.issues for each in case.source.failures]
    detected = any(each.evaluator == EVALUATOR and not each.rule for each in failures)
    return [f"checks.{EVALUATOR}"] if detected else [], sorted(
        {each.rule for each in failures if each.rule and each.rule in rules}
    )


def few_of_each_issue(cases: Sequence[Case], most: int) -> list[Case]:
    """Return up to `most` cases of each issue, and every case that shows none. The same cases give the same choice."""
    issues, taken, kept = issues_of(cases), Counter[str](), set()
    for case in sorted(cases, key=lambda case: (not case.replayable, case.id)):
        ids = [issue.id for issue in issues.get(case.id, ())]
        if not ids or any(taken[id] < most for id in ids):
            taken.update(ids)
            kept.add(case.id)
    return [case for case in cases if case.id in kept]
