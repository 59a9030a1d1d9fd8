"""Writing tables of spanloop.toml, for people to paste into theirs."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any


def toml_table(header: str, keys: Mapping[str, Any]) -> str:
    """Return a table whose inner tables are all inline, so that it means the same wherever it is pasted."""
    return "".join([f"{header}\n", *(f"{key} = {toml_value(value)}\n" for key, value in keys.items())])


def toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{toml_value(key)} = {toml_value(each)}" for key, each in value.items() if each is not None)
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # TOML wants one escape more than JSON
