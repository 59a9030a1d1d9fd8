"""A judge's settings, the same in Python and in a `[judges.NAME]` table of spanloop.toml."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypedDict
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, JsonValue, StringConstraints, field_validator, model_validator

from spanloop_evals._judge.built_in import BUILT_IN, Evidence

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

_OUR_PARAMETERS = ("model", "messages", "response_format", "stream", "n")


class _Table(BaseModel):
    # A key pasted into the wrong field must not come back in the error.
    model_config = ConfigDict(use_attribute_docstrings=True, extra="forbid", frozen=True, hide_input_in_errors=True)


_PerMillion = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False, strict=True)]


class ModelPrice(BaseModel):
    """A `[prices."model"]` table."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    input: _PerMillion
    """USD per million input tokens."""
    output: _PerMillion
    """USD per million output tokens."""
    cache_read: _PerMillion | None = None
    """The same for tokens read from the cache; input's if unset."""
    cache_write: _PerMillion | None = None
    """The same for tokens written to the cache; input's if unset."""


class Example(_Table):
    """A good or a bad output, shown to the judge."""

    input: JsonValue = None
    """What was asked."""
    output: JsonValue
    """What the agent answered."""
    passed: bool
    """The right verdict."""
    reason: Text | None = None
    """Why."""


class Rubric(_Table):
    builtin: str | None = None
    """A built-in judge to start from, such as faithfulness."""
    criteria: Text | None = None
    """What passes: a text or a list."""
    fail_criteria: Text | None = None
    """What fails: a text or a list."""
    role: Text | None = None
    """Who the judge is."""
    examples: tuple[Example, ...] = ()
    """Good and bad outputs."""
    sees: tuple[Evidence, ...] | None = Field(default=None, min_length=1)
    """The evidence: some of input, output, expected, retrieved, tool_calls and metadata."""
    threshold: int | None = Field(default=None, ge=2, le=5, strict=True)
    """Asks for a rating from 1 to 5, which passes at this number or above."""
    category: Text | None = None
    """The category of its failures."""
    guardrail: bool = False
    """Whether a failure blocks a release."""
    version: Text | None = None
    """Replaces the fingerprint."""

    model: Text
    """The model's name at the endpoint."""
    base_url: Text | None = None
    """Any OpenAI-compatible endpoint."""
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """Sent with each request as they are, such as temperature."""
    timeout_seconds: float = Field(default=60, gt=0, allow_inf_nan=False)
    """The deadline of a whole judgement, retries included."""
    max_retries: int = Field(default=4, ge=0, le=20)
    """After a rate limit or a passing fault."""
    max_chars: int = Field(default=48_000, ge=1_000)
    """The most evidence in one prompt."""
    price: ModelPrice | None = None
    """Replaces the model's known price."""

    @model_validator(mode="before")
    @classmethod
    def _name_the_usual_mistakes(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        if "api_key" in table:
            raise ValueError("a key does not belong in a file: set api_key_env to the name of an environment variable")
        for name in ("temperature", "top_p", "seed", "max_tokens", "max_completion_tokens", "reasoning_effort"):
            if name in table:
                raise ValueError(f"{name} goes in `parameters`, with the model's other request parameters")
        return table

    @model_validator(mode="after")
    def _asks_something(self) -> Rubric:
        if self.builtin is None and self.criteria is None:
            raise ValueError("a judge needs `criteria`, which say what passes, or `builtin`")
        return self

    @field_validator("builtin")
    @classmethod
    def _is_built_in(cls, name: str | None) -> str | None:
        if name is not None and name not in BUILT_IN:
            raise ValueError(f"there is no built-in judge {name!r}; choose from {', '.join(BUILT_IN)}")
        return name

    @field_validator("criteria", "fail_criteria", mode="before")
    @classmethod
    def _join_a_list(cls, criteria: Any) -> Any:
        if isinstance(criteria, (list, tuple)) and all(isinstance(line, str) for line in criteria):
            return "\n".join(f"- {line}" for line in criteria)
        return criteria

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("give a URL such as http://127.0.0.1:8080/v1")
            if parts.password is not None:
                raise ValueError("a password does not belong in the URL: use api_key_env")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _is_a_variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the name of an environment variable, in upper case, and not the key itself")
        return name

    @field_validator("parameters")
    @classmethod
    def _leaves_ours_alone(cls, parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := [name for name in _OUR_PARAMETERS if name in parameters]:
            raise ValueError(f"the judge sets {' and '.join(taken)} itself")
        return parameters


class Options(TypedDict, total=False):
    """The keyword arguments of `judge` and of the built-in judges, besides `model`."""

    criteria: str | Sequence[str]
    fail_criteria: str | Sequence[str]
    role: str
    examples: Sequence[Mapping[str, Any]]
    sees: Sequence[Evidence]
    threshold: int
    category: str
    guardrail: bool
    version: str
    base_url: str | None
    api_key: str | None
    api_key_env: str | None
    parameters: Mapping[str, Any]
    timeout_seconds: float
    max_retries: int
    max_chars: int
    price: Mapping[str, float]
