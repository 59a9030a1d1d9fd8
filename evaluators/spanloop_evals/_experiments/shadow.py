"""A shadow run: a candidate answers production's inputs under replay, and the same evaluators score both."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from spanloop_evals._cases import Case, case_from_trace
from spanloop_evals._config import ConfigFile, require_live_inputs
from spanloop_evals._experiments.blocking import blocking
from spanloop_evals._experiments.comparisons import Comparison
from spanloop_evals._experiments.experiment import run_experiment_async
from spanloop_evals._experiments.gate import compare_runs
from spanloop_evals._experiments.replay import Replay
from spanloop_evals._experiments.replay.notes import describe_answers
from spanloop_evals._experiments.runs import Run, Trial
from spanloop_evals._experiments.scopes import ScopedEvaluator
from spanloop_evals._experiments.scoring import AgentWork, conclude, conclude_crashed, record_usage, score
from spanloop_evals._experiments.shadow_sample import ShadowSample
from spanloop_evals._experiments.trial_context import outside_trial, routing_to_trials
from spanloop_evals._render import counted
from spanloop_evals._traces import Trace, agent_view


@dataclass(frozen=True, slots=True)
class Shadow:
    production: Run
    candidate: Run
    comparison: Comparison


async def run_shadow_async(
    sample: ShadowSample,
    task: Callable[..., Any],
    evaluators: Sequence[ScopedEvaluator],
    *,
    config: ConfigFile,
    replay: Replay,
    margin: float,
    concurrency: int,
    timeout_seconds: float,
) -> Shadow:
    """Replay the candidate on the sample, score production's own answers too, and compare the two."""
    if not evaluators:
        raise ValueError("a shadow run needs at least one evaluator")
    for one in evaluators:
        require_live_inputs(one.evaluator)
    pairs, left_out = _replayable(sample.conversations)
    report = await run_experiment_async(
        [case for case, _ in pairs],
        task,
        evaluators,
        config=config,
        replay=replay,
        concurrency=concurrency,
        timeout_seconds=timeout_seconds,
        name="shadow: candidate",
    )
    slots = asyncio.Semaphore(concurrency)

    async def scored(case: Case, turns: Sequence[Trace]) -> Trial:
        async with slots:
            with outside_trial(replay):
                return await _production_trial(case, turns, evaluators, timeout_seconds)

    with routing_to_trials(replay):  # an evaluator may call the agent's tools too
        recorded = await asyncio.gather(*(scored(*pair) for pair in pairs))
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
    comparison = compare_runs(production, candidate, margin, sample.chosen_for_failing)
    comparison.changed_versions = {}  # production's are not known
    if report.answers:
        comparison.notes.append(f"The candidate's tool calls: {describe_answers(report.answers)}.")
    comparison.notes += [*report.notes, *left_out, *sample.notes]
    return Shadow(production, candidate, comparison)


def _replayable(conversations: Sequence[Sequence[Trace]]) -> tuple[list[tuple[Case, Sequence[Trace]]], list[str]]:
    """Return each conversation with its case, and notes on those that were left out."""
    made = [(case_from_trace(turns[-1], earlier=turns[:-1]), turns) for turns in conversations]
    # The candidate would get less than production did, so such a pair says nothing of it.
    flaws = Counter(case.source.unreplayable_reason for case, _ in made if case.source and not case.replayable)
    left_out = [f"Left out {counted(count, 'trace')}: {flaw}." for flaw, count in flaws.most_common(5)]
    pairs = [(case, turns) for case, turns in made if case.replayable]
    if not pairs:
        raise ValueError(" ".join(["there is no trace to replay.", *left_out]))
    return pairs, left_out


async def _production_trial(
    case: Case, turns: Sequence[Trace], evaluators: Sequence[ScopedEvaluator], timeout_seconds: float
) -> Trial:
    """Score what production did as a trial would be scored. There too, a crash in any turn fails the case."""
    views = [agent_view(turn) for turn in turns]
    duration_ms = sum(turn.duration_ms for turn in turns)
    trial = Trial(case_id=case.id, outcome="error", output=views[-1].output, duration_ms=duration_ms)
    record_usage(trial, turns)
    trial.results = await score(evaluators, case, AgentWork(turns=turns, trace=turns[-1]), timeout_seconds)
    if crash := next((view.error for view in views if view.error), None):
        conclude_crashed(trial, crash)
    else:
        conclude(trial)
    return trial


run_shadow = blocking(run_shadow_async)
