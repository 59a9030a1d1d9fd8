"""One trial: a fresh environment, the task, the limits and the evaluators, to one outcome."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from spanloop._privacy import recorded
from spanloop_evals._cases import Case, RecordedRun
from spanloop_evals._evaluation import MAX_REASON_CHARS
from spanloop_evals._experiments.fixtures import environment
from spanloop_evals._experiments.replay.matching import Lenders
from spanloop_evals._experiments.replay.options import Replay
from spanloop_evals._experiments.replay.preflight import UnsafeReplayError, require_working_patches
from spanloop_evals._experiments.replay.trial import TrialReplay
from spanloop_evals._experiments.runs import Trial
from spanloop_evals._experiments.scopes import ScopedEvaluator
from spanloop_evals._experiments.scoring import (
    AgentWork,
    conclude,
    conclude_crashed,
    exceeded_limits,
    from_production,
    record_usage,
    score,
)
from spanloop_evals._experiments.task import Task, TaskResult
from spanloop_evals._experiments.trial_context import TrialContext, outside_trial
from spanloop_evals._experiments.versions import seen_versions
from spanloop_evals._traces import (
    CASE_ID,
    RUN_ID,
    TRIAL_INDEX,
    Prices,
    Trace,
    entry_span,
    is_decorated,
    question_of,
    turn_of,
)


@dataclass(frozen=True, kw_only=True)
class TrialRunner:
    """Runs the trials of one run, with the settings that they share."""

    run_id: str
    task: Task
    evaluators: Sequence[ScopedEvaluator]
    prices: Prices
    replay: Replay | None
    lenders: Lenders
    fixture: Callable[..., Any] | None
    fixture_version: str | None
    timeout_seconds: float | None
    infrastructure_errors: tuple[type[BaseException], ...]

    async def run(self, case: Case, index: int, rerun: int) -> Trial:
        trial = Trial(case_id=case.id, index=index, rerun=rerun, outcome="error")
        if self.fixture_version and case.fixture_version not in (None, self.fixture_version):
            return _infrastructure_fault(
                trial, f"the case needs fixture {case.fixture_version}, not {self.fixture_version}"
            )
        memory: dict[Any, Any] = {}
        with outside_trial(self.replay, memory):
            if self.fixture is None:
                return await self._run_and_score(trial, case, None, memory)
            step = "set up"
            try:
                async with environment(self.fixture, case, self.timeout_seconds) as fixture:
                    step = ""
                    trial = await self._run_and_score(trial, case, fixture, memory)
                    step = "tear down"
            except (Exception, SystemExit) as error:
                if not step:
                    raise
                if trial.outcome != "fail":  # or a rerun could wipe out the agent's failure
                    return _infrastructure_fault(trial, f"the fixture failed to {step}: {_described(error)}")
        return trial

    async def _run_and_score(self, trial: Trial, case: Case, fixture: Any, memory: dict[Any, Any]) -> Trial:
        if self.replay and not any(map(_needs_every_turn, self.evaluators)):
            case = _without_earlier_turns(case)
        context = TrialContext(TrialReplay(case, self.replay, self.lenders) if self.replay else None, memory)
        extra = {"fixture": fixture} if self.fixture and "fixture" in self.task.signature.parameters else {}
        labels = {RUN_ID: self.run_id, CASE_ID: case.id, TRIAL_INDEX: trial.index}
        deadline = min(filter(None, (self.timeout_seconds, case.limits.duration_seconds)), default=None)
        result = await self.task.run(case, context, extra, labels, deadline)
        turns, whole = result.traces(self.prices)
        record_usage(trial, turns)
        trial.output, trial.duration_ms = result.output, round(result.seconds * 1000, 3)
        if context.replay:
            require_working_patches()  # of a library that the task imported only now
            if reason := context.replay.reason_to_stop(whole):
                raise UnsafeReplayError(f"the run was stopped in case {case.id}: {reason}")
            context.replay.account(trial, turns, result.raised)
        trial.models, trial.prompts, trial.tool_versions = seen_versions(whole)
        if context.has_unattributed_call:
            trial.has_unattributed_call = True
            reason = "a tool was called from a thread without the trial's context while several trials ran"
            return _infrastructure_fault(trial, reason)
        if isinstance(result.raised, self.infrastructure_errors) and not result.timed_out and not trial.unanswered:
            return _infrastructure_fault(trial, _described(result.raised))

        evaluators, crash = self.evaluators, None
        if result.timed_out:
            crash = f"the task did not finish within {deadline:g} s"
            trial.outcome, trial.ending, trial.category, trial.reason = "fail", "timed_out", "over_budget", crash
        elif result.raised is not None:
            conclude_crashed(trial, crash := _described(result.raised))
        if trial.unanswered:
            trial.outcome, trial.category, trial.reason = "unreplayable", "environment", trial.unanswered[0]["reason"]
            # The agent is not to blame and no verdict would count, but a guardrail may have been crossed on the way.
            evaluators, crash = [one for one in evaluators if one.evaluator.guardrail], None
        work = _work(case, result, turns, whole, fixture)
        if crash or trial.unanswered or not from_production(case):
            work.known["crash"] = crash
        trial.results = exceeded_limits(case, whole) + await score(evaluators, case, work, self.timeout_seconds)
        if not trial.unanswered and crash is None:
            conclude(trial)
        return trial


def _needs_every_turn(scoped: ScopedEvaluator) -> bool:
    """Tell whether an evaluator looks at the turns before the last. A judge finds them in the history."""
    takes_session = "session" in scoped.evaluator.parameters and not {"trace", "span"} & set(
        scoped.evaluator.parameters
    )
    return (
        takes_session
        or "session" in scoped.evaluator.required
        or any(each.level == "session" for each in scoped.scopes)
    )


def _without_earlier_turns(case: Case) -> Case:
    """Return a conversation's last turn alone, if its input holds the whole history, which then needs no running."""
    run, last = case.recorded_run or RecordedRun(), len(case.turns)
    turn = turn_of(case.turns[-1]) if case.turns else None
    if turn is None or sum(each.role == "user" for each in turn.earlier) < last:
        return case
    if len(run.tool_turns) != len(case.recorded_tools):  # which calls were the last turn's is not known
        return case
    tools = [call for call, number in zip(case.recorded_tools, run.tool_turns, strict=True) if number == last]
    replies = [reply.model_copy(update={"turn": 0}) for reply in run.replies if reply.turn == last]
    run = run.model_copy(update={"tool_turns": [], "replies": replies})
    return case.model_copy(update={"input": case.turns[-1], "turns": [], "recorded_tools": tools, "recorded_run": run})


def _work(case: Case, result: TaskResult, turns: list[Trace], whole: Trace, fixture: Any) -> AgentWork:
    """Say what evaluators see of a trial: the task's input and return value, or else just what they saw live.

    A case from production was judged on its last turn, as read from the trace. So where the task is the traced
    function, and no adapter changes what goes in or comes out, the trial's trace is read in the same way.
    """
    known: dict[str, Any] = {"output": result.output, "returned_none": result.output is None}
    if not from_production(case):
        return AgentWork(turns=turns, trace=whole, known=known, fixture=fixture)
    trace, given = turns[-1], [case.input, *case.turns][len(turns) - 1]
    entry = entry_span(trace)
    outer = (s for s in trace.spans if s is entry or (s.parent_id == trace.root_span_id and s.kind == "step"))
    if result.output is not None and any(span.output == result.output for span in outer):
        del known["output"]
    # A framework gives each message an id, so its input is never quite the same twice.
    is_as_live = entry and (entry.input == given or (not is_decorated(entry) and trace.question == question_of(given)))
    if not is_as_live:
        known["input"] = given
    return AgentWork(turns=turns, trace=trace, known=known, fixture=fixture)


def _infrastructure_fault(trial: Trial, reason: str) -> Trial:
    trial.outcome, trial.ending, trial.category, trial.reason = "error", "infrastructure", "environment", reason
    return trial


def _described(error: BaseException) -> str:
    try:
        text = str(error)[:MAX_REASON_CHARS]
    except Exception:
        text = "<unprintable>"
    kind = "a cancellation" if isinstance(error, asyncio.CancelledError) else type(error).__name__
    return f"{kind}: {recorded(text)}" if text else kind
