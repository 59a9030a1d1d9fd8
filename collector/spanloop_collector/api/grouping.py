"""The `group_by` of a query."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import Field


def grouping(names: Sequence[str]) -> Any:
    """Return an optional field that takes one of the names, or `metadata.KEY`."""
    pattern = rf"^({'|'.join(names)}|metadata\..+)$"
    return Field(None, pattern=pattern, description=f"One of {', '.join(names)}, or metadata.KEY")
