"""spanloop.toml, as the collector, experiments and pytest all read it."""

from spanloop_evals._config.files import DEFAULT_CONFIG, ConfigFile
from spanloop_evals._config.model import Alerts, Config, OutsideScore, Rule, Where, is_http_url
from spanloop_evals._config.reading import ConfigError, read_config
from spanloop_evals._config.rules import (
    EvaluatorInfo,
    RuleSource,
    describe_evaluator,
    imported_from,
    load_rule,
    require_live_inputs,
)

__all__ = [
    "DEFAULT_CONFIG",
    "Alerts",
    "Config",
    "ConfigError",
    "ConfigFile",
    "EvaluatorInfo",
    "OutsideScore",
    "Rule",
    "RuleSource",
    "Where",
    "describe_evaluator",
    "imported_from",
    "is_http_url",
    "load_rule",
    "read_config",
    "require_live_inputs",
]
