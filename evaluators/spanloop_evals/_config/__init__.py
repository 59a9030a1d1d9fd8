"""spanloop.toml, as the collector, experiments and pytest all read it."""

from spanloop_evals._config.files import DEFAULT_CONFIG, ConfigFile
from spanloop_evals._config.model import MAX_RULES, Alerts, Config, OutsideScore, Rule, Where, is_http_url
from spanloop_evals._config.page_rules import PageRule
from spanloop_evals._config.reading import ConfigError, read_config
from spanloop_evals._config.rules import (
    EvaluatorInfo,
    RuleSource,
    describe_evaluator,
    imported_from,
    load_rule,
    require_live_inputs,
)
from spanloop_evals._config.writing import toml_value

__all__ = [
    "DEFAULT_CONFIG",
    "MAX_RULES",
    "Alerts",
    "Config",
    "ConfigError",
    "ConfigFile",
    "EvaluatorInfo",
    "OutsideScore",
    "PageRule",
    "Rule",
    "RuleSource",
    "Where",
    "describe_evaluator",
    "imported_from",
    "is_http_url",
    "load_rule",
    "read_config",
    "require_live_inputs",
    "toml_value",
]
