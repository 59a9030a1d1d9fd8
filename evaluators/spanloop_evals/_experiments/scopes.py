"""Which parts of a trial an evaluator judges: what a rule's `level` and `where` say of live traffic."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from spanloop_evals._cases import Case
from spanloop_evals._data import first_problem
from spanloop_evals._evaluation import Evaluator, Subject
from spanloop_evals._traces import Kind, Span

RUN_ID = "spanloop.run.id"  # an attribute of the runner's own spans, which production does not have


class Scope(BaseModel):
    """A rule's level, and the keys of its `where` that hold outside production."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    level: Literal["span", "trace", "session"] = "trace"
    kind: Kind | None = None
    name: str | None = None
    tag: str | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Scope:
        if (self.kind or self.name) and self.level != "span":
            raise ValueError('kind and name pick spans, so they need the level "span"')
        if self.tag and self.level == "session":
            raise ValueError("a case keeps only its last turn's tags, so a tag cannot pick sessions")
        return self

    def picks(self, span: Span) -> bool:
        named = self.name in (None, span.name, span.tool_name, span.agent_name)
        return self.level == "span" and named and self.kind in (None, span.kind) and RUN_ID not in span.attributes

    def __str__(self) -> str:
        words = [self.kind, self.level, self.name and f"named {self.name}", self.tag and f"with the tag {self.tag}"]
        return " ".join(filter(None, words))


Scopes = Mapping[str, Scope | Mapping[str, Any] | Sequence[Scope | Mapping[str, Any]]]  # by the evaluator's name
_TRACE = Scope()


def scopes_shown_by(cases: Iterable[Case], names: Collection[str] | None = None) -> dict[str, list[Scope]]:
    """What each evaluator judged in production, as far as the cases' failures tell."""
    seen: defaultdict[str, set[tuple[Any, ...]]] = defaultdict(set)
    for failure in (failure for case in cases if case.source for failure in case.source.failures):
        if failure.span_kind:
            kind = failure.span_kind if failure.span_kind in get_args(Kind) else None
            seen[failure.evaluator].add(("span", kind, failure.span_name))
        else:
            seen[failure.evaluator].add(("session" if failure.level == "session" else "trace", None, None))
    return {
        evaluator: [Scope(level=level, kind=kind, name=name) for level, kind, name in found]
        for evaluator, found in seen.items()
        if names is None or evaluator in names
    }


def settled_scopes(given: Scopes, evaluators: Sequence[Evaluator], cases: Iterable[Case]) -> dict[str, list[Scope]]:
    """Each evaluator's scopes, the same for every case: as given, else as the failures show, else the trace."""
    names = [evaluator.name for evaluator in evaluators]
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"scopes names {unknown[0]!r}, and the evaluators are {', '.join(names) or 'none'}")
    found = scopes_shown_by(cases, names)
    for name, stated in given.items():
        try:
            found[name] = list(map(Scope.model_validate, stated if isinstance(stated, list | tuple) else [stated]))
        except ValidationError as error:
            raise ValueError(f"the scope of {name}: {first_problem(error)}") from None
    return {name: sorted(set(found.get(name) or [_TRACE]), key=str) for name in names}


def described(scopes: Sequence[Scope]) -> str | None:
    """None for the default, the whole trace."""
    return None if list(scopes) == [_TRACE] else " or ".join(map(str, scopes))


def subjects_in(scopes: Sequence[Scope], evaluator: Evaluator, case: Case, whole: Subject) -> list[Subject]:
    """The subjects that rules of these scopes would give the evaluator, had the trial been live traffic."""
    # Only a case from production has production's tags, and one that the evaluator failed there was in its scope.
    if case.source and case.source.trace_id and all(one.evaluator != evaluator.name for one in case.source.failures):
        scopes = [scope for scope in scopes if scope.tag is None or scope.tag in case.tags]
    levels, spans = {scope.level for scope in scopes}, whole.trace.spans if whole.trace else []
    subjects = [
        dataclasses.replace(whole, span=span, input=span.input, output=span.output)
        for span in spans
        if any(scope.picks(span) for scope in scopes)
    ]
    if "session" in levels and "trace" not in evaluator.required:
        subjects.append(dataclasses.replace(whole, trace=None, input=[case.input, *case.turns][-1]))
    elif "session" in levels:
        levels.add("trace")
    if "trace" in levels and "span" in evaluator.required and whole.trace:
        subjects += [dataclasses.replace(whole, span=s) for s in spans if s.span_id == whole.trace.root_span_id]
    elif "trace" in levels:
        subjects.append(whole)
    return subjects
