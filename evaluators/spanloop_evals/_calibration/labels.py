"""A person's verdict on a stored trace, span or session."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StringConstraints, model_validator

# How a trace came to be labelled. "random" means that every trace had a known chance, though not always the same one.
Selection = Literal["random", "failures", "passes", "filter", "manual"]

MAX_LABELS_A_REQUEST = 1000

TraceId = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{32}$", to_lower=True)]
SpanId = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{16}$", to_lower=True)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=512)]


class LabelKey(BaseModel):
    """One author has one label for a target and a rule; a later one replaces it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    trace_id: TraceId
    span_id: SpanId | None = None
    session_id: Name | None = Field(
        default=None, description="Makes it a label of this whole session, which holds the trace"
    )
    rule: Name = Field(default="overall", description="The rule, or any other criterion, that the verdict is about")
    author: Name | None = None


class Label(LabelKey):
    passed: StrictBool | None = Field(default=None, description="Null for a note without a verdict")
    note: str | None = Field(default=None, max_length=20_000)
    selected_by: Selection = "manual"
    probability: float | None = Field(
        default=None, ge=1e-12, le=1, description="The chance that this trace had of being chosen"
    )

    @model_validator(mode="after")
    def _says_something_of_one_target(self) -> Label:
        if self.passed is None and not self.note:
            raise ValueError("a label needs `passed` or a `note`")
        if self.span_id and self.session_id:
            raise ValueError("a label is of a span or of a session, not of both")
        return self
