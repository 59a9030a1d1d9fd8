"""spanloop.toml, as the collector, experiments and pytest all read it."""

from spanloop_evals._config.files import DEFAULT_CONFIG, ConfigFile
from spanloop_evals._config.model import Alerts, Config, Rule, Where, is_http_url
from spanloop_evals._config.reading import ConfigError, read_config
from spanloop_evals._config.rules import Identity, Source, identify, imported_from, load, require_live_inputs

__all__ = [
    "DEFAULT_CONFIG",
    "Alerts",
    "Config",
    "ConfigError",
    "ConfigFile",
    "Identity",
    "Rule",
    "Source",
    "Where",
    "identify",
    "imported_from",
    "is_http_url",
    "load",
    "read_config",
    "require_live_inputs",
]
