"""A first draft of a judge for a root cause, as spanloop.toml."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from spanloop_collector.access import DEFAULT_PROJECT, Caller
from spanloop_collector.services.issues.model import Cause
from spanloop_evals._cases import case_id
from spanloop_evals._data import preview
from spanloop_evals._judge import Rubric
from spanloop_evals._statistics import in_holdout

_MAX_NOTES = 5


def short_name(cause: Cause) -> str:
    """Return the cause's name in a form that a judge, a rule and a dataset can take."""
    words = re.findall(r"[a-z0-9]+", cause.name.lower().replace("'", ""))
    return "-".join(words)[:48].rstrip("-") or f"cause-{cause.cause_id[:8]}"


def rubric_for(cause: Cause, caller: Caller, judges: Mapping[str, Rubric]) -> str:
    """Return the draft for this caller. Only an admin's has the first judge's model and endpoint."""
    # The config belongs to whoever runs the collector, and is not for every key of every project to read.
    return draft_rubric(cause, caller.project, next(iter(judges.values()), None) if caller.may("admin") else None)


def draft_rubric(cause: Cause, project: str, like: Rubric | None) -> str:
    """Return TOML for a judge at the endpoint of `like`, and a rule that runs it.

    It quotes notes and never traces, whose text must not become a judge's instructions. Notes on held-out traces stay
    out, as calibration and experiments will test the judge on those.
    """
    name = short_name(cause)
    notes = [note for note in cause.notes if not (in_holdout(note.trace_id) or in_holdout(case_id(note.trace_id)))]
    seen = list(dict.fromkeys(preview(note.text, 240) for note in notes))[:_MAX_NOTES]
    fail_criteria = [
        cause.description or f"It shows this failure: {cause.name}",
        *(f"For example: {text}" for text in seen),
    ]
    endpoint = like.model_dump(include={"model", "base_url", "api_key_env"}, exclude_none=True) if like else {}
    return "\n".join(
        [
            f"[judges.{name}]",
            *([f"{key} = {_string(value)}" for key, value in endpoint.items()] or ['model = "YOUR-MODEL"']),
            f"criteria = {_string(f'The work is free of this failure: {cause.name}')}",
            "fail_criteria = [",
            *(f"  {_string(criterion)}," for criterion in fail_criteria),
            "]",
            'sees = ["input", "output", "tool_calls"]',
            f"category = {_string(cause.name)}",
            "",
            "[[rules]]",
            f'name = "{name}"',
            f'evaluator = "{name}"',
            *([f"project = {_string(project)}"] if project != DEFAULT_PROJECT else []),
            "sample = 0.05",
            f'dataset = "{name}"',
            "",
        ]
    )


def _string(text: str) -> str:
    """Quote text for TOML, which takes all of JSON's escapes and wants one more."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
