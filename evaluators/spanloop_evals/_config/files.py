"""The spanloop.toml that a command, an experiment or a test works with, and the evaluators that it names."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from spanloop_evals._config.model import Config, Rule
from spanloop_evals._config.reading import ConfigError, read_config
from spanloop_evals._config.rules import RuleSource, load_rule
from spanloop_evals._evaluation import Evaluator
from spanloop_evals._judge import define
from spanloop_evals._traces import Prices

DEFAULT_CONFIG = Path("spanloop.toml")


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    config: Config
    borrowed: dict[str, RuleSource] = field(default_factory=dict)  # a collector's rules that were made in its pages

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> ConfigFile:
        """Read the file, or raise ConfigError. Without a path, read the working directory's, if there is one."""
        if path is None and not DEFAULT_CONFIG.exists():
            return cls(DEFAULT_CONFIG, Config())
        found = Path(path or DEFAULT_CONFIG)
        return cls(found, read_config(found))

    @property
    def directory(self) -> Path:
        """Return the folder in which the file's modules are found."""
        return self.path.resolve().parent

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.config.prices)

    @property
    def rules(self) -> dict[str, Rule]:
        """Return the rules by name. Of several projects' rules with one name, the first in the file counts."""
        borrowed = {name: source.rule for name, source in self.borrowed.items()}
        return borrowed | {rule.name: rule for rule in reversed(self.config.rules)}

    def rule(self, name: str) -> Rule:
        if name not in self.rules:
            if not self.path.exists():
                raise ConfigError(f"there is no {self.path} to look up {name!r} in")
            raise ConfigError(f"{self.path} has no rule {name!r}; it has {', '.join(sorted(self.rules)) or 'none'}")
        return self.rules[name]

    def has_judge(self, name: str) -> bool:
        return name.removeprefix("judges.") in self.config.judges

    def evaluator(self, name: str) -> Evaluator:
        """Return the evaluator of the rule with this name, or else the judge of a `[judges.NAME]` table."""
        if name not in self.rules and self.has_judge(name):
            title = name.removeprefix("judges.")
            return define(title, self.config.judges[title], prices=self.prices)
        return load_rule(self.borrowed.get(name) or RuleSource.of(self.rule(name), self.config, self.directory))
