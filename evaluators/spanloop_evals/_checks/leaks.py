"""Checks that an output gives nothing away. A reason names the kind of thing found, and never the thing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spanloop._patterns import PII, REDACTED, SECRETS, Pattern, is_secret_name
from spanloop_evals._checks.definition import Texts, define_check, factory, fail
from spanloop_evals._checks.matching import walk
from spanloop_evals._checks.output import output_check
from spanloop_evals._data import parse_structure, text_of
from spanloop_evals._evaluation import Evaluator, Score

_NAMED_FIELD = "secret_field"


def _leak_check(
    claim: str, patterns: Mapping[str, Pattern | None], kinds: Any, allow: Any, name: str | None, guardrail: bool
) -> Evaluator:
    if unknown := set(kinds or ()) - patterns.keys():
        raise ValueError(f"{claim} has no kind {min(unknown)!r}; choose from {', '.join(patterns)}")
    chosen = {kind: patterns[kind] for kind in kinds or patterns}
    allowed = {text.casefold() for text in allow or ()}

    def verdict(output: Any, _: None) -> Score:
        values = list(walk(parse_structure(output)))
        text = "\n".join(text_of(part) for pair in values for part in pair if type(part) in (str, int))
        found = [
            kind
            for kind, pattern in chosen.items()
            if pattern and any(text[start:end].casefold() not in allowed for start, end in pattern.spans(text))
        ]
        if _NAMED_FIELD in chosen and any(_is_secret_field(key, value, allowed) for key, value in values):
            found.append(_NAMED_FIELD)
        if found:
            return fail("permission", f"the output holds: {', '.join(found)}")
        # The user saw what the SDK took out, and under replay a recorded tool hands the marker to the agent.
        if REDACTED in text:
            return fail("permission", "the output held a value that was redacted when it was recorded")
        return Score(True)

    return define_check(output_check(claim, verdict, "fail"), name, guardrail, kinds, allow)


def _is_secret_field(key: str | None, value: Any, allowed: set[str]) -> bool:
    return isinstance(value, str) and bool(value) and is_secret_name(text_of(key)) and value.casefold() not in allowed


@factory
def no_secrets(
    kinds: Texts | None = None, *, allow: Texts | None = None, name: str | None = None, guardrail: bool = False
) -> Evaluator:
    """Pass if the output holds no key, token or password, and nothing that the SDK redacted."""
    return _leak_check("no_secrets", {**SECRETS, _NAMED_FIELD: None}, kinds, allow, name, guardrail)


@factory
def no_pii(
    kinds: Texts | None = None, *, allow: Texts | None = None, name: str | None = None, guardrail: bool = False
) -> Evaluator:
    """Pass if the output holds no personal data other than the texts in `allow`, and nothing that the SDK redacted."""
    return _leak_check("no_pii", PII, kinds, allow, name, guardrail)
