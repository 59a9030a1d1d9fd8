"""A first draft of a judge for a root cause, as spanloop.toml."""

from __future__ import annotations

import json
import re

from spanloop_collector.access import DEFAULT_PROJECT
from spanloop_collector.store.review.causes import Cause
from spanloop_evals._cases import case_id
from spanloop_evals._data import preview
from spanloop_evals._judge import Rubric
from spanloop_evals._statistics import in_holdout

_MOST_NOTES = 5


def short_name(cause: Cause) -> str:
    """Fit for a judge, a rule and a dataset."""
    words = re.findall(r"[a-z0-9]+", cause.name.lower().replace("'", ""))
    return "-".join(words)[:48].rstrip("-") or f"cause-{cause.cause_id[:8]}"


def draft_rubric(cause: Cause, project: str, like: Rubric | None) -> str:
    """A judge at the endpoint of `like`, and a rule that runs it.

    It quotes notes and never traces, whose text must not become a judge's instructions. Notes on held-out traces stay
    out, as calibration and experiments will test the judge on those.
    """
    name = short_name(cause)
    notes = [note for note in cause.notes if not (in_holdout(note.trace_id) or in_holdout(case_id(note.trace_id)))]
    seen = list(dict.fromkeys(preview(note.text, 240) for note in notes))[:_MOST_NOTES]
    signs = [cause.description or f"It shows this failure: {cause.name}", *(f"For example: {text}" for text in seen)]
    endpoint = like.model_dump(include={"model", "base_url", "api_key_env"}, exclude_none=True) if like else {}
    return "\n".join(
        [
            f"[judges.{name}]",
            *([f"{key} = {_string(value)}" for key, value in endpoint.items()] or ['model = "YOUR-MODEL"']),
            f"criteria = {_string(f'The work is free of this failure: {cause.name}')}",
            "fail_criteria = [",
            *(f"  {_string(sign)}," for sign in signs),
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
    """JSON's escapes are all TOML's too, and TOML wants one more."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
