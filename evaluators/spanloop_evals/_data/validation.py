"""Pydantic's validation errors as one line."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = "there is no such field"
    elif problem["type"].startswith("recursion"):
        return f"{problem['loc'][0]}: the value is nested too deeply"
    elif problem["type"] not in ("missing", "value_error"):
        message += f", not {problem['input']!r:.80}"
    return f"{'.'.join(map(str, problem['loc']))}: {message}" if problem["loc"] else message
