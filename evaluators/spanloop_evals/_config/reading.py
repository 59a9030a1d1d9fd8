"""Reading spanloop.toml, with errors that name the key and the cause."""

from __future__ import annotations

import difflib
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from spanloop_evals._config.model import Alerts, Config, Rule, Settling, Where
from spanloop_evals._judge import ModelPrice, Rubric

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class ConfigError(ValueError):
    """A mistake in spanloop.toml. The message names the key and the cause."""


def read_config(path: Path) -> Config:
    """Read and check the file, or raise a ConfigError with the key and the cause."""
    try:
        tables = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8, which TOML must be; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}{_stray_character(text, error)}") from None
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        mistakes = [_mistake(tables, dict(each)) for each in error.errors()[:5]]
        raise ConfigError(f"{path}: {'; '.join(mistakes)}") from None


def _stray_character(text: str, error: Exception) -> str:
    """Name a character that pasting left behind and the eye misses.

    The line itself is not quoted, as it may hold a secret.
    """
    if not (place := re.search(r"at line (\d+), column (\d+)", str(error))):
        return ""
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    if found == "`":
        return "; remove the Markdown backticks"
    if found.isascii():
        return ""
    return f"; the character there is U+{ord(found):04X} {unicodedata.name(found, '')}".rstrip()


def _mistake(tables: dict[str, Any], error: dict[str, Any]) -> str:
    place = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    rule = tables["rules"][place[1]] if place[0] == "rules" and len(place) > 1 else None
    if isinstance(rule, dict) and isinstance(rule.get("name"), str):
        key += f" (rule {rule['name']!r})"
    if error["type"] == "extra_forbidden":
        owners: dict[str, type[BaseModel]] = {"online": Settling, "rules": Rule, "judges": Rubric, "alerts": Alerts}
        table = Config if len(place) == 1 else Where if place[-2] == "where" else owners.get(place[0], ModelPrice)
        close = difflib.get_close_matches(place[-1], table.model_fields, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(table.model_fields)}"
        return f"{key}: there is no such key; {advice}"
    causes = {
        "missing": "this key is required",
        "string_pattern_mismatch": "a name starts with an ASCII letter or digit, and may also hold '_', '.' and '-'",
        "model_type": "this must be a table",
    }
    if error["type"] in ("float_type", "int_type", "bool_type") and isinstance(error["input"], str):
        return f"{key}: {error['msg']}, written without quotes"
    if place == ("rules",) and error["type"] == "list_type":
        return "rules: start each rule with [[rules]], in double brackets"
    return f"{key}: {causes.get(error['type']) or error['msg'].removeprefix('Value error, ')}"
