"""Failing cases, gathered by what failed them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from spanloop_evals._cases import Case, Failure
from spanloop_evals._data import text_of
from spanloop_evals._issues import pattern_of

EXAMPLES = 3


@dataclass(slots=True)
class Pattern:
    evaluator: str  # empty where the agent crashed, or where no failure is recorded
    category: str | None
    span_name: str | None
    cases: dict[str, tuple[Case, str]] = field(default_factory=dict)  # by id, each with its reason
    reasons: list[tuple[str, int]] = field(default_factory=list)  # one of each kind and how many are like it
    examples: list[Case] = field(default_factory=list)
    code: list[str] = field(default_factory=list)  # the functions involved, a line each


def failures_of(case: Case) -> list[Failure]:
    if case.source and case.source.error and not case.source.failures:
        return [Failure(evaluator="", category="crashed", reason=case.source.error)]
    return case.source.failures if case.source else []


def find_patterns(cases: Sequence[Case]) -> list[Pattern]:
    """Group the cases by what failed them, the most frequent first.

    A case is in one group for each evaluator that failed it.
    """
    failed = [(case, failure) for case in cases for failure in failures_of(case)]
    patterns: dict[tuple[str, str | None, str | None], Pattern] = {}
    for case, failure in failed or [(case, Failure(evaluator="")) for case in cases]:
        key = failure.evaluator, failure.category, failure.span_name
        patterns.setdefault(key, Pattern(*key)).cases.setdefault(case.id, (case, failure.reason or ""))
    for pattern in patterns.values():
        _summarise(pattern)
    return sorted(patterns.values(), key=lambda each: (-len(each.cases), each.evaluator, each.category or ""))


def _summarise(pattern: Pattern) -> None:
    """Fill in the pattern's reasons and examples.

    Reasons that differ only in numbers and ids are of a kind, and the examples are the shortest of each kind in turn.
    """
    alike = defaultdict(list)
    for case, reason in sorted(pattern.cases.values(), key=lambda pair: (len(text_of(pair[0].input)), pair[0].id)):
        alike[pattern_of(reason)].append((case, reason))
    kinds = sorted(alike.values(), key=len, reverse=True)
    pattern.reasons = [(kind[0][1], len(kind)) for kind in kinds if kind[0][1]]
    pattern.examples = [kind[turn][0] for turn in range(EXAMPLES) for kind in kinds if turn < len(kind)][:EXAMPLES]
