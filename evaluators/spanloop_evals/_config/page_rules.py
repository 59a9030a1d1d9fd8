"""A rule that was made in the pages. It is data: it names no code and no endpoint, only a judge of spanloop.toml."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from spanloop_evals._config.model import Config, Name, Rule, Share, Where
from spanloop_evals._config.rules import RuleSource
from spanloop_evals._config.writing import toml_table, toml_value
from spanloop_evals._evaluation import Level, LoadError
from spanloop_evals._judge import Evidence, Rubric

_OF_THE_MODEL = {
    "model",
    "base_url",
    "api_key_env",
    "parameters",
    "timeout_seconds",
    "max_retries",
    "max_chars",
    "price",
}
_OF_THE_RUBRIC = {"builtin", "criteria", "fail_criteria", "sees"}
_OF_THE_RULE = {"name", "options", "level", "where", "sample", "daily_budget", "daily_budget_usd", "dataset"}

_Criteria = Annotated[str, Field(max_length=20_000)]


class PageRule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: Name
    check: Annotated[str, Field(pattern=r"^[a-z][a-z_]*$")] | None = None  # a built-in one, with its `options`
    options: dict[str, JsonValue] = Field(default_factory=dict)
    judge: Name | None = None  # the `[judges.NAME]` whose model is asked; that table's own rubric is not used
    builtin: str | None = None
    criteria: _Criteria | None = None
    fail_criteria: _Criteria | None = None
    sees: list[Evidence] | None = None
    level: Level = "trace"
    where: Where = Field(default_factory=lambda: Where.model_validate({}))
    sample: Share = 0.05
    daily_budget: int | None = None
    daily_budget_usd: float | None = None
    dataset: Name | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> PageRule:
        if bool(self.check) == bool(self.judge):
            raise ValueError("a rule has either a built-in check or a judge's model")
        return self

    def source(self, config: Config, project: str = "default") -> RuleSource:
        """Return what loads it, or raise LoadError if this config lacks its judge."""
        if self.judge and self.judge not in config.judges:
            raise LoadError(f"it asks the model of [judges.{self.judge}], and spanloop.toml has no such table")
        rubric = None
        if self.judge:
            model = config.judges[self.judge].model_dump(include=_OF_THE_MODEL, exclude_defaults=True)
            rubric = Rubric.model_validate(model | self.model_dump(include=_OF_THE_RUBRIC, exclude_none=True))
        own = self.model_dump(include=_OF_THE_RULE, exclude_none=True)
        evaluator = f"checks.{self.check}" if self.check else self.name
        return RuleSource(
            Rule.model_validate(own | {"evaluator": evaluator, "project": project}), Path(), rubric, config.prices
        )

    def toml(self, config: Config, project: str, with_endpoint: bool) -> str:
        """Return it as tables of spanloop.toml. With the endpoint, they give the same version of the evaluator."""
        source = self.source(config, project)
        rule = toml_table("[[rules]]", source.rule.model_dump(exclude_defaults=True))
        if source.rubric is None:
            return rule
        rubric = source.rubric.model_dump(exclude_defaults=True, exclude=None if with_endpoint else _OF_THE_MODEL)
        return toml_table(f"[judges.{toml_value(self.name)}]", {"model": "YOUR-MODEL"} | rubric) + f"\n{rule}"
