"""From a rule to its evaluator. This imports users' code, so the collector calls it only in a process of its own."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from spanloop_evals._config.model import Config, Rule
from spanloop_evals._evaluation import Evaluator, LoadError, MissingAttributeError, evaluator, load_evaluator
from spanloop_evals._judge import ModelPrice, Rubric, define, rubric_of, with_prices
from spanloop_evals._traces import Prices

CODE_TIMEOUT_SECONDS = 30
JUDGE_TIMEOUT_SECONDS = 3600  # only a backstop, behind the judge's own

_NOT_THE_USERS = ("os", "spanloop", "spanloop_evals", "spanloop_collector")
_NEVER_GIVEN = {"span": (), "trace": ("span",), "session": ("span", "trace")}


@dataclass(frozen=True, slots=True)
class RuleSource:
    """All that another process needs to load one rule's evaluator."""

    rule: Rule
    directory: Path
    rubric: Rubric | None
    prices: dict[str, ModelPrice]

    @classmethod
    def of(cls, rule: Rule, config: Config, directory: Path) -> RuleSource:
        return cls(rule, directory, config.judges.get(rule.evaluator.removeprefix("judges.")), config.prices)


@dataclass(frozen=True, slots=True)
class EvaluatorInfo:
    """What the collector knows of an evaluator without importing it."""

    name: str
    version: str
    guardrail: bool
    parameters: tuple[str, ...]
    is_judge: bool
    timeout_seconds: float


def load_rule(source: RuleSource) -> Evaluator:
    """Load a rule's evaluator. Raises LoadError, also for an evaluator that live traffic could never satisfy."""
    rule, prices = source.rule, Prices(source.prices)
    found = with_prices(_named(source), prices)
    rubric = rubric_of(found)
    if rule.daily_budget_usd and rubric and not rubric.price and prices.cost(rubric.model, 1, 1) is None:
        raise LoadError(f'daily_budget_usd needs the price of the model: add [prices."{rubric.model}"]')
    require_live_inputs(found)
    if lacking := sorted(found.required.intersection(_NEVER_GIVEN[rule.level])):
        raise LoadError(f'{found.name} requires `{lacking[0]}`, so the rule needs level = "{lacking[0]}"')
    return evaluator(found, guardrail=rule.guardrail)


def require_live_inputs(found: Evaluator) -> None:
    """Raise LoadError for an evaluator that needs what only a case has."""
    if lacking := sorted(found.required & {"expected", "fixture"}):
        raise LoadError(
            f"{found.name} requires `{lacking[0]}`, and live traffic has neither an expected result nor a fixture; "
            "use it in an experiment"
        )


def _named(source: RuleSource) -> Evaluator:
    rule = source.rule
    if source.rubric:
        if rule.options:
            raise LoadError("a judge's options go in its own [judges] table")
        return define(rule.evaluator.removeprefix("judges."), source.rubric)
    if not rule.evaluator.isidentifier():
        return load_evaluator(rule.evaluator, source.directory, **rule.options)
    try:
        return load_evaluator(f"checks.{rule.evaluator}", source.directory, **rule.options)
    except MissingAttributeError:
        kinds = f"module:attribute, a built-in such as checks.valid_json, or a [judges.{rule.evaluator}] table"
        raise LoadError(f"nothing is called {rule.evaluator!r}; give {kinds}") from None


def describe_evaluator(rule: Rule, found: Evaluator) -> EvaluatorInfo:
    is_judge = rubric_of(found) is not None
    timeout = rule.timeout_seconds or (JUDGE_TIMEOUT_SECONDS if is_judge else CODE_TIMEOUT_SECONDS)
    return EvaluatorInfo(found.name, found.version, found.guardrail, found.parameters, is_judge, timeout)


def imported_from(directory: Path) -> list[Path]:
    """Return the user's own modules, whose edits call for a reload."""
    names = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    files = [Path(name) for name in names if isinstance(name, str)]
    not_theirs = [Path(str(sys.modules[name].__file__)).parent for name in _NOT_THE_USERS]
    return sorted(
        file
        for file in files
        if file.is_relative_to(directory)
        and "site-packages" not in file.parts
        and not any(map(file.is_relative_to, not_theirs))
    )
