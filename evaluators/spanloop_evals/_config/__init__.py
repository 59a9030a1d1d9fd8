"""spanloop.toml, as the collector, experiments and pytest all read it."""

from spanloop_evals._config.model import Alerts, Config, Rule, is_http_url
from spanloop_evals._config.reading import ConfigError, read_config
from spanloop_evals._config.rules import Identity, Source, identify, imported_from, load

__all__ = [
    "Alerts",
    "Config",
    "ConfigError",
    "Identity",
    "Rule",
    "Source",
    "identify",
    "imported_from",
    "is_http_url",
    "load",
    "read_config",
]
