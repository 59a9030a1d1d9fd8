"""Metadata as the texts by which traces are filtered and grouped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from spanloop_evals._data import MAX_LABEL, text_of

MAX_METADATA_KEYS = 256


def metadata_labels(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Return each value as text: `7` and `true` as JSON has them, and `{"plan": {"tier": "pro"}}` under `plan.tier`.

    A key or a value longer than 1,024 characters is left out, as is a null.
    """
    return dict(islice(_labels(metadata, ""), MAX_METADATA_KEYS))


def _labels(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if len(name := f"{prefix}{key}") > MAX_LABEL:
            continue
        if isinstance(value, dict):
            yield from _labels(value, f"{name}.")
        elif 0 < len(text := text_of(value)) <= MAX_LABEL:
            yield name, text
