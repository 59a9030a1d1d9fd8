"""A shadow run: a candidate answers production's inputs under replay, and the same evaluators score both."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from spanloop_evals._cases import Case, case_from_trace
from spanloop_evals._evaluation import Evaluator
from spanloop_evals._experiments.comparisons import Comparison
from spanloop_evals._experiments.experiment import blocking, run_experiment_async
from spanloop_evals._experiments.figures import known_sum
from spanloop_evals._experiments.gate import compare
from spanloop_evals._experiments.replay import Replay
from spanloop_evals._experiments.runs import Run, Trial
from spanloop_evals._experiments.scopes import Scopes, settled_scopes
from spanloop_evals._experiments.signatures import Signature
from spanloop_evals._experiments.task import Task
from spanloop_evals._experiments.trial_context import watching
from spanloop_evals._experiments.trials import Trials
from spanloop_evals._render import counted
from spanloop_evals._traces import Trace


@dataclass(frozen=True, slots=True)
class Shadow:
    production: Run
    candidate: Run
    comparison: Comparison


async def run_shadow_async(
    conversations: Sequence[Sequence[Trace]],
    task: Callable[..., Any],
    evaluators: Sequence[Evaluator],
    *,
    scopes: Scopes | None = None,
    replay: Replay | None = None,
    margin: float = 0.05,
    concurrency: int = 8,
    timeout_seconds: float = 600,
) -> Shadow:
    """Each conversation ends with the trace to compare on; those before it are its earlier turns."""
    if not evaluators:
        raise ValueError("a shadow run needs at least one evaluator")
    if needy := [one.name for one in evaluators if {"expected", "fixture"}.intersection(one.required)]:
        raise ValueError(f"{needy[0]} needs an expected result or a fixture, and live traffic has neither")
    pairs, left_out = _replayable(conversations)
    replay = replay or Replay()
    report = await run_experiment_async(
        [case for case, _ in pairs],
        task,
        evaluators,
        scopes=scopes,
        replay=replay,
        concurrency=concurrency,
        timeout_seconds=timeout_seconds,
        name="shadow: candidate",
    )
    trials = Trials(
        run_id="",
        task=Task(task, Signature(task)),
        evaluators=evaluators,
        scopes=settled_scopes(scopes or {}, evaluators, ()),
        replay=replay,
        fixture=None,
        fixture_version=None,
        timeout_seconds=timeout_seconds,
        infrastructure_errors=(),
    )
    slots = asyncio.Semaphore(concurrency)

    async def judged(case: Case, turns: Sequence[Trace]) -> Trial:
        async with slots:
            return await trials.judge_recorded(_measured(case, turns), case, list(turns))

    with watching(replay=True):  # an evaluator may call the agent's tools too
        recorded = await asyncio.gather(*(judged(*pair) for pair in pairs))
    candidate = report.run
    production = candidate.model_copy(
        update={
            "run_id": f"{candidate.run_id}-production",
            "name": "shadow: production",
            "task": None,
            "replay": False,
            "versions": {"dataset": candidate.versions["dataset"]},
            "trials": recorded,
        }
    )
    comparison = compare(production, candidate, margin=margin)
    comparison.changed_versions = {}
    comparison.notes = [*comparison.notes, *report.notes, *left_out]
    return Shadow(production, candidate, comparison)


def _replayable(conversations: Sequence[Sequence[Trace]]) -> tuple[list[tuple[Case, Sequence[Trace]]], list[str]]:
    """Each conversation with its case, and notes on those that were left out."""
    made = [(case_from_trace(turns[-1], earlier=turns[:-1]), turns) for turns in conversations]
    # The candidate would get less than production did, so such a pair says nothing of it.
    flaws = Counter(case.source.unreplayable_reason for case, _ in made if case.source and not case.replayable)
    left_out = [f"Left out {counted(count, 'trace')}: {flaw}." for flaw, count in flaws.most_common(5)]
    pairs = [(case, turns) for case, turns in made if case.replayable]
    if not pairs:
        raise ValueError(" ".join(["there is no trace to replay.", *left_out]))
    return pairs, left_out


def _measured(case: Case, turns: Sequence[Trace]) -> Trial:
    return Trial(
        case_id=case.id,
        outcome="error",
        output=turns[-1].output,
        trace_ids=[turn.trace_id for turn in turns],
        duration_ms=sum(turn.duration_ms for turn in turns),
        llm_calls=sum(turn.llm_calls for turn in turns),
        input_tokens=known_sum(turn.input_tokens for turn in turns),
        output_tokens=known_sum(turn.output_tokens for turn in turns),
        cost_usd=known_sum(turn.cost_usd for turn in turns),
        tools=[call.name for turn in turns for call in turn.tool_calls],
    )


run_shadow = blocking(run_shadow_async)
