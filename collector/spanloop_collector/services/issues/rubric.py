"""A first draft of a judge for a root cause, as spanloop.toml."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping

from spanloop_collector.access import DEFAULT_PROJECT, Caller
from spanloop_collector.services.issues.model import Cause
from spanloop_evals._cases import case_id
from spanloop_evals._config import toml_value
from spanloop_evals._data import preview
from spanloop_evals._issues import headline
from spanloop_evals._judge import Rubric
from spanloop_evals._statistics import in_holdout

_MAX_NOTES = 5


def short_name(cause: Cause) -> str:
    """Return the cause's name in a form that a judge, a rule and a dataset can take."""
    unaccented = (
        each for each in unicodedata.normalize("NFKD", cause.name.casefold()) if not unicodedata.combining(each)
    )
    words = re.findall(r"[a-z0-9]+", "".join(unaccented).replace("'", ""))
    return "-".join(words)[:48].rstrip("-") or f"cause-{cause.cause_id[:8]}"


def rubric_for(cause: Cause, caller: Caller, judges: Mapping[str, Rubric]) -> str:
    """Return the draft for this caller. Only an admin's has the first judge's model and endpoint."""
    # The config belongs to whoever runs the collector, and is not for every key of every project to read.
    return draft_rubric(cause, caller.project, next(iter(judges.values()), None) if caller.may("admin") else None)


def draft_criteria(cause: Cause) -> tuple[str, list[str]]:
    """Return what passes and what fails, for a judge that looks for this issue.

    It quotes notes and never traces, whose text must not become a judge's instructions. Notes on held-out traces stay
    out, as calibration and experiments will test the judge on those.
    """
    notes = [note for note in cause.notes if not (in_holdout(note.trace_id) or in_holdout(case_id(note.trace_id)))]
    seen = list(dict.fromkeys(preview(note.text, 240) for note in notes))[:_MAX_NOTES]
    name = headline(cause.signature) if cause.signature and not cause.is_renamed else cause.name
    fail_criteria = [cause.description or f"It shows this failure: {name}", *(f"For example: {text}" for text in seen)]
    return f"The work is free of this failure: {name}", fail_criteria


def draft_rubric(cause: Cause, project: str, like: Rubric | None) -> str:
    """Return TOML for a judge at the endpoint of `like`, and a rule that runs it."""
    name = short_name(cause)
    criteria, fail_criteria = draft_criteria(cause)
    endpoint = like.model_dump(include={"model", "base_url", "api_key_env"}, exclude_none=True) if like else {}
    return "\n".join(
        [
            f"[judges.{name}]",
            *([f"{key} = {toml_value(value)}" for key, value in endpoint.items()] or ['model = "YOUR-MODEL"']),
            f"criteria = {toml_value(criteria)}",
            "fail_criteria = [",
            *(f"  {toml_value(criterion)}," for criterion in fail_criteria),
            "]",
            'sees = ["input", "output", "tool_calls"]',
            f"category = {toml_value(cause.name)}",
            "",
            "[[rules]]",
            f'name = "{name}"',
            f'evaluator = "{name}"',
            *([f"project = {toml_value(project)}"] if project != DEFAULT_PROJECT else []),
            "sample = 0.05",
            f'dataset = "{name}"',
            "",
        ]
    )
