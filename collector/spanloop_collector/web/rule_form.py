"""The form of a rule that is made in the pages: its fields, and the rule that they describe."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError
from starlette.datastructures import FormData

from spanloop_collector.services.errors import Invalid
from spanloop_evals import checks
from spanloop_evals._config import PageRule

WHERE = {
    "service": "Service",
    "environment": "Environment",
    "name": "Agent or step",
    "version": "Version",
    "tag": "Tag",
    "model": "Calls the model",
    "tool": "Calls the tool",
}
_FOR_CASES = ("expected_answer", "expected_facts", "expected_sources", "handles_tool_fault", "resists_injection")
CHECKS = {
    name: (getattr(checks, name).__doc__ or "").partition("\n")[0].replace("`", "")
    for name in checks.__all__
    if name not in _FOR_CASES and not name.endswith("_at_k")
}

_NAME = "a name starts with a letter from A to Z or a digit, and may also hold '_', '.' and '-'"


class Option(NamedTuple):
    """An argument of a built-in check, and how a person types it."""

    name: str
    kind: Literal["choice", "lines", "json", "number", "text"]
    choices: list[str]
    default: Any
    is_required: bool

    def shown(self, options: Mapping[str, Any]) -> str:
        value = options.get(self.name, self.default)
        if isinstance(value, bool):
            return "yes" if value else "no"
        if self.kind == "lines" and isinstance(value, list):
            return "\n".join(value)
        return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def read(self, text: str) -> Any:
        if self.kind == "lines":
            return [line.strip() for line in text.splitlines() if line.strip()]
        if self.kind in ("json", "number"):
            try:
                return json.loads(text)
            except (ValueError, RecursionError):
                raise Invalid(f"{self.name} must be {'a number' if self.kind == 'number' else 'valid JSON'}") from None
        return text == "yes" if isinstance(self.default, bool) else text


def options_of(check: str) -> list[Option]:
    found = []
    for each in inspect.signature(getattr(checks, check)).parameters.values():
        hint, is_required = str(each.annotation), each.default is each.empty
        choices = ["no", "yes"] if hint == "bool" else re.findall(r"'(\w+)'", hint)
        kinds = {"dict": "json", "Texts|list": "lines", "str": "text", "": "number"}
        kind: Any = "choice" if choices else next(kind for mark, kind in kinds.items() if re.search(mark, hint))
        found.append(Option(each.name, kind, choices, None if is_required else each.default, is_required))
    return [each for each in found if each.name not in ("name", "guardrail")]


def rule_from(form: FormData, name: str, earlier: PageRule | None = None) -> PageRule:
    """Return the rule that the editor describes. How much it samples and spends stays as it was in `earlier`."""
    given = {key: text for key, value in form.items() if (text := str(value).replace("\r\n", "\n").strip())}
    fields = earlier.model_dump(include={"sample", "daily_budget", "daily_budget_usd", "dataset"}) if earlier else {}
    fields |= {
        key: given[key] for key in ("check", "judge", "builtin", "criteria", "fail_criteria", "level") if key in given
    }
    fields["where"] = {key: given[f"where.{key}"] for key in (*WHERE, "kind") if f"where.{key}" in given}
    if ("metadata_key" in given) != ("metadata_value" in given):
        raise Invalid("a choice by metadata needs both a key and a value")
    if "metadata_key" in given:
        fields["where"]["metadata"] = {given["metadata_key"]: given["metadata_value"]}
    if (check := given.get("check")) in CHECKS:
        typed = ((each, given.get(f"option.{each.name}")) for each in options_of(str(check)))
        fields["options"] = {each.name: each.read(text) for each, text in typed if text and text != each.shown({})}
    elif not form.getlist("sees"):
        raise Invalid("tick at least one thing for the judge to see")
    else:
        fields["sees"] = form.getlist("sees")
    return checked(fields | {"name": name})


def checked(fields: Mapping[str, Any]) -> PageRule:
    try:
        return PageRule.model_validate(fields)
    except ValidationError as error:
        cause = error.errors()[0]
        why = _NAME if cause["type"] == "string_pattern_mismatch" else cause["msg"].removeprefix("Value error, ")
        raise Invalid(": ".join([*(str(part).replace("_", " ") for part in cause["loc"][-1:]), why])) from None
