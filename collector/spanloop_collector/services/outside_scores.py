"""Scores from outside: what one must be, what it means, and their figures.

Whoever sends them chooses which traces get one. So their figures are of the scores that were sent, and never an
estimate of all traffic.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StringConstraints,
    model_validator,
)

from spanloop._values import clean_text
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_collector.store.traces.outside_scores import NewScore, add_outside_scores, last_outside_ns
from spanloop_collector.store.traces.score_counts import count_on_traces
from spanloop_evals._calibration import SpanId, TraceId
from spanloop_evals._config import OutsideScore
from spanloop_evals._data import MAX_LABEL
from spanloop_evals._evaluation import Level, Outcome
from spanloop_evals._statistics import Distribution, Estimate, distribution, pass_rate, wilson_interval

MAX_SCORES_A_REQUEST = 10_000
MAX_COMMENT = 20_000
_LARGEST = 1e100  # so that a sum of squares is still a number

Meanings = Mapping[str, OutsideScore]  # the `[scores]` of spanloop.toml

_Clean = BeforeValidator(lambda text: clean_text(text) if isinstance(text, str) else text)
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), _Clean]
_UNCONFIGURED = OutsideScore.model_validate({})


class GivenScore(BaseModel):
    """A score of a trace, of one of its spans, or of a session. A later one with the same name replaces it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    trace_id: TraceId | None = Field(None, description="It need not have arrived yet")
    span_id: SpanId | None = None
    session_id: Annotated[str, StringConstraints(min_length=1, max_length=MAX_LABEL), _Clean] | None = Field(
        None, description="Makes it a score of this whole session"
    )
    name: _Text
    value: StrictBool | StrictFloat | _Text | None = Field(description="A boolean, a number or a category")
    outcome: Outcome | None = Field(None, description="By default what spanloop.toml, or else a boolean, says")
    comment: Annotated[str, StringConstraints(max_length=MAX_COMMENT), _Clean] | None = None
    source: _Text = Field("api", description="Where it came from")
    given_ns: int | None = Field(None, ge=0, description="When it was given; by default now. The latest counts")

    @model_validator(mode="before")
    @classmethod
    def _has_a_usable_value(cls, given: Any) -> Any:
        value = given.get("value") if isinstance(given, dict) else True
        is_usable = 0 < len(value.strip()) <= 200 if isinstance(value, str) else isinstance(value, (int, float))
        if not is_usable and (value is not None or not given.get("outcome")):
            raise ValueError("a score's value is a boolean, a number, or a category of 1 to 200 characters")
        if isinstance(value, (int, float)) and not abs(value) <= _LARGEST:
            raise ValueError("a score's value must be a finite number")
        return given

    @model_validator(mode="after")
    def _has_one_target(self) -> GivenScore:
        if not self.trace_id and not self.session_id:
            raise ValueError("a score needs a trace_id or a session_id")
        if self.span_id and (self.session_id or not self.trace_id):
            raise ValueError("a score of a span needs its trace_id, and no session_id")
        if self.source == "rule":
            raise ValueError("the source 'rule' is kept for the scores of rules")
        return self

    @property
    def level(self) -> Level:
        return "session" if self.session_id else "span" if self.span_id else "trace"

    @property
    def key(self) -> tuple[str, str, str]:
        """Return the name, the subject and the span's id. The last score with these counts."""
        return self.name, self.session_id or self.trace_id or "", self.span_id or ""


def put_scores(
    store: Store, project: str, scores: Iterable[GivenScore], meanings: Meanings, history: bool = False
) -> None:
    """Store scores, each with the outcome that its value has under the present config."""
    now_ns, rows = time.time_ns(), []
    for score in scores:
        meaning = meanings.get(score.name)
        meaning = meaning if meaning and meaning.project == project else _UNCONFIGURED
        passes = None if score.value is None else meaning.passes(score.value)
        rows.append(
            NewScore(
                project=project,
                name=score.name,
                level=score.level,
                subject=score.key[1],
                span_id=score.key[2],
                value=score.value,
                outcome=score.outcome or (None if passes is None else "pass" if passes else "fail"),
                comment=score.comment or "",
                source=score.source,
                history=history,
                # A time in the future would keep every correction from counting until then.
                given_ns=now_ns if score.given_ns is None else min(score.given_ns, now_ns),
            )
        )
    add_outside_scores(store, rows)


class CategoryShare(BaseModel):
    category: str
    scores: int
    share: float
    interval: tuple[float, float]


class OutsideFigures(BaseModel):
    """The scores of one name, on those of the matching traces that have one."""

    name: str
    levels: list[Level]
    sources: list[str]
    scores: int
    units: int = Field(description="How many traces or sessions have one")
    pass_rate: Estimate = Field(description="Of the scores that pass or fail")
    numbers: Distribution | None
    categories: list[CategoryShare] = Field(description="The commonest")


def outside_figures(store: Store, project: str, where: TraceFilter, name: str | None = None) -> list[OutsideFigures]:
    return [
        OutsideFigures(
            name=counts.name,
            levels=counts.levels,
            sources=counts.sources,
            scores=counts.scores,
            units=counts.units,
            pass_rate=pass_rate(counts.verdicts),
            numbers=distribution(*counts.numbers),
            categories=[
                _share(category, n, counts.categorized, counts.units) for category, n in counts.categories.items()
            ],
        )
        for counts in (count_on_traces(store, project, where, name) if last_outside_ns(store, project) else [])
    ]


def _share(category: str, count: int, total: int, units: int) -> CategoryShare:
    size = min(total, units)  # the spans of one trace are not independent
    interval = wilson_interval(count / total * size, size)
    return CategoryShare(category=category, scores=count, share=count / total, interval=interval)
