"""Which evaluators a run has, and which parts of a trial each judges: its spans, its trace or its session."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from spanloop._guard import logger
from spanloop_evals._cases import Case, Failure
from spanloop_evals._config import DEFAULT_CONFIG, Config, ConfigError, ConfigFile, Rule, Where
from spanloop_evals._data import first_problem
from spanloop_evals._evaluation import Evaluator, Level, as_evaluator, evaluator, stands_for
from spanloop_evals._judge import with_prices
from spanloop_evals._traces import RUN_ID, Kind, Span, Trace


class Scope(BaseModel):
    """A rule's level, and the keys of its `where` that hold outside production."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    level: Level = "trace"
    kind: Kind | None = None
    name: str | None = None
    tag: str | tuple[str, ...] | None = None  # of several, a case must have all

    @model_validator(mode="after")
    def _is_consistent(self) -> Scope:
        if (self.kind or self.name) and self.level != "span":
            raise ValueError('kind and name pick spans, so they need the level "span"')
        if self.tag and self.level == "session":
            raise ValueError("a case keeps only its last turn's tags, so a tag cannot pick sessions")
        return self

    @classmethod
    def of_rule(cls, rule: Rule) -> Scope:
        """Leave out what a trial lacks: production's service and version, and the spans around the agent there."""
        where = rule.where
        tags = () if rule.level == "session" else tuple(where.tags)
        tag = tags[0] if len(tags) == 1 else tags or None
        if rule.level != "span":
            return cls(level=rule.level, tag=tag)
        kind = where.kind or ("tool" if where.tool else "llm" if where.model else None)
        return cls(level="span", kind=kind, name=where.name or where.tool, tag=tag)

    @property
    def tags(self) -> tuple[str, ...]:
        return (self.tag,) if isinstance(self.tag, str) else self.tag or ()

    @classmethod
    def of_failure(cls, failure: Failure) -> Scope:
        if not failure.span_kind:
            return cls(level="session" if failure.level == "session" else "trace")
        kind = failure.span_kind if failure.span_kind in get_args(Kind) else None
        return cls.model_validate({"level": "span", "kind": kind, "name": failure.span_name})

    def spans_in(self, trace: Trace) -> list[Span]:
        """Return the spans that this scope judges, without the one that an experiment puts around a turn."""
        where = Where.model_construct(kind=self.kind, name=self.name)
        matching = where.select_spans(trace) if self.level == "span" else []
        return [span for span in matching if RUN_ID not in span.attributes]

    def __str__(self) -> str:
        words = [self.kind, self.level, self.name and f"named {self.name}"]
        words.append(" and ".join(f"with the tag {tag}" for tag in self.tags))
        return " ".join(filter(None, words))


@dataclass(frozen=True, slots=True)
class ScopedEvaluator:
    """An evaluator with what it judges, which is the same for every case of a run."""

    evaluator: Evaluator
    scopes: Sequence[Scope]

    @property
    def description(self) -> str:
        return " or ".join(map(str, self.scopes))

    @property
    def judges_whole_trace(self) -> bool:
        return list(self.scopes) == [Scope()]


Scopes = Mapping[str, Scope | Mapping[str, Any] | Sequence[Scope | Mapping[str, Any]]]  # by the evaluator's name
_Given = Callable[..., Any] | str | ScopedEvaluator
Evaluators = _Given | Iterable[_Given]
ConfigPath = str | os.PathLike[str] | ConfigFile | None


def listed(given: Evaluators) -> list[_Given]:
    return [given] if callable(given) or isinstance(given, str | ScopedEvaluator) else list(given)


def config_for(path: ConfigPath, evaluators: Sequence[_Given]) -> ConfigFile:
    """Open a run's config. A mistake in a file that the run neither names nor takes a rule from is only logged."""
    if isinstance(path, ConfigFile):
        return path
    try:
        return ConfigFile.open(path)
    except ConfigError as error:
        if path is not None or any(isinstance(one, str) for one in evaluators):
            raise
        logger.warning("spanloop: the rules' levels and the prices are not used, since %s", error)
        return ConfigFile(DEFAULT_CONFIG, Config())


def scopes_of_failures(cases: Iterable[Case]) -> dict[str, set[Scope]]:
    """Return what each evaluator judged in production, as far as the cases' failures tell."""
    found: dict[str, set[Scope]] = {}
    for failure in (failure for case in cases if case.source for failure in case.source.failures):
        found.setdefault(failure.evaluator, set()).add(Scope.of_failure(failure))
    return found


def scoped_evaluators(
    given: Sequence[_Given], file: ConfigFile, stated: Scopes | None, in_production: Mapping[str, set[Scope]]
) -> list[ScopedEvaluator]:
    """Load each evaluator, and settle its scopes.

    They are the first that exist of: those `stated`, those of the config's rules, those `in_production`, and the trace.
    """
    found = [_scoped(one, file, in_production) for one in given]
    # Results are kept by the evaluator's name, so rules that share one go by their own.
    uses = Counter(one.evaluator.name for one in found)
    for place, name in enumerate(given):
        if isinstance(name, str) and uses[found[place].evaluator.name] > 1:
            found[place] = replace(found[place], evaluator=evaluator(found[place].evaluator, name=name))
    by_name = {one.evaluator.name: one for one in found}
    if twice := [name for name, count in Counter(one.evaluator.name for one in found).items() if count > 1]:
        raise ValueError(f"two evaluators are called {twice[0]!r}; give one another name, as in evaluator(f, name=...)")
    for name, scopes in (stated or {}).items():
        if name not in by_name:
            raise ValueError(f"scopes names {name!r}, and the evaluators are {', '.join(by_name) or 'none'}")
        try:
            checked = map(Scope.model_validate, scopes if isinstance(scopes, list | tuple) else [scopes])
            by_name[name] = replace(by_name[name], scopes=_ordered(checked))
        except ValidationError as error:
            raise ValueError(f"the scope of {name}: {first_problem(error)}") from None
    return list(by_name.values())


def _scoped(given: _Given, file: ConfigFile, in_production: Mapping[str, set[Scope]]) -> ScopedEvaluator:
    if isinstance(given, ScopedEvaluator):
        return given
    if isinstance(given, str) and given in file.rules:
        return ScopedEvaluator(file.evaluator(given), [Scope.of_rule(file.rules[given])])
    if isinstance(given, str):
        found = file.evaluator(given)
        rules = [rule for rule in file.config.rules if rule.evaluator.removeprefix("judges.") == found.name]
    else:
        # A built-in serves any level, so a rule's use of one says nothing of what is wanted here.
        own = as_evaluator(given)
        rules = [rule for rule in file.config.rules if stands_for(rule.evaluator, own)]
        found = with_prices(own, file.prices) if file.config.prices else own
    # It was asked for by its own name, so it is for every case, whatever the rules' tags.
    of_rules = [Scope.of_rule(rule).model_copy(update={"tag": None}) for rule in rules]
    return ScopedEvaluator(found, _ordered(of_rules or in_production.get(found.name, ())))


def _ordered(scopes: Iterable[Scope]) -> list[Scope]:
    return sorted(set(scopes), key=str) or [Scope()]
