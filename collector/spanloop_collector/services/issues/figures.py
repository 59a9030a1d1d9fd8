"""How common a cause is, among the reviewed traces and in production."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, Field

from spanloop_collector.services.issues.model import Cause, Severity
from spanloop_collector.store.review.causes import Note, RandomReview
from spanloop_evals._statistics import Estimate, Tally, pass_rate, with_usual_probability


class CauseItem(BaseModel):
    cause_id: str
    name: str
    description: str
    severity: Severity
    traces: int
    notes: int
    priority: int = Field(description="Severity times traces")
    random_traces: int = Field(description="Its traces among those that were reviewed at random")
    production_share: Estimate | None = Field(description="From the random reviews alone; null if there are none")


def cause_item(cause: Cause, reviews: Sequence[RandomReview]) -> CauseItem:
    """Return a cause with its figures. Only random reviews can say how often it happens in production."""
    ids = set(cause.trace_ids)
    has_cause = [review.trace_id in ids for review in reviews]
    alike = Counter(zip(with_usual_probability([review.probability for review in reviews]), has_cause, strict=True))
    tallies = [Tally(probability, 1, has_it, count) for (probability, has_it), count in alike.items()]
    return CauseItem(
        **{name: getattr(cause, name) for name in ("cause_id", "name", "description", "severity", "priority")},
        traces=len(ids),
        notes=len(cause.notes),
        random_traces=sum(has_cause),
        production_share=pass_rate(tallies) if tallies else None,
    )


def count_unexplained(notes: Iterable[Note], reviews: Iterable[RandomReview]) -> int:
    """Count the random reviews that failed and have no cause. While there are any, the shares are too low."""
    explained = {note.trace_id for note in notes if note.cause_id}
    return sum(review.failed and review.trace_id not in explained for review in reviews)
