"""Labelled items, and running a judge over them."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from spanloop_evals._calibration.labels import Selection
from spanloop_evals._evaluation import Evaluator, EvaluatorError, Result, Subject, evaluate

_TIMEOUT_SECONDS = 900  # only for code that hangs: a judge has a shorter deadline of its own


@dataclass(frozen=True, slots=True, kw_only=True)
class Labelled:
    id: str
    unit: str  # its trace or session: items of one unit share a side of the split, and count as one cluster
    label: bool
    subject: Subject = field(default_factory=Subject)
    note: str | None = None
    selected_by: Selection = "manual"
    probability: float | None = None


def consensus(items: Iterable[Labelled]) -> tuple[list[Labelled], int]:
    """Return one label for each item, the majority's, and the number of items left out for a tie."""
    votes: dict[str, list[Labelled]] = defaultdict(list)
    for item in items:
        votes[item.id].append(item)
    agreed = []
    for cast in votes.values():
        if margin := sum(1 if vote.label else -1 for vote in cast):
            # An item that was drawn at random stays in the random sample, whoever else came across it.
            drawn = min(cast, key=lambda vote: (vote.selected_by != "random", vote.probability is None))
            notes = dict.fromkeys(vote.note for vote in cast if vote.note)
            agreed.append(replace(drawn, label=margin > 0, note=" / ".join(notes) or None))
    return agreed, len(votes) - len(agreed)


async def judge_all(
    evaluator: Evaluator, items: Sequence[Labelled], concurrency: int, progress: Callable[[], object] = lambda: None
) -> list[tuple[Labelled, Result]]:
    """Return each item with its result. Raises EvaluatorError where the judge is blocked or has never answered."""
    results: dict[int, Result] = {}
    waiting = enumerate(items)

    async def work() -> None:
        for index, item in waiting:
            results[index] = result = await evaluate(evaluator, item.subject, timeout_seconds=_TIMEOUT_SECONDS)
            progress()
            unreachable = len(results) >= 4 and all(other.fault for other in results.values())
            if result.fault == "blocked" or unreachable:
                raise EvaluatorError(f"{evaluator.name} cannot judge: {result.reason}")

    workers = [asyncio.ensure_future(work()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [(item, results[index]) for index, item in enumerate(items)]
