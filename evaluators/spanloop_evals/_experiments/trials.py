"""One trial: a fresh environment, the task, the limits and the evaluators, to one outcome."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanloop._privacy import recorded
from spanloop_evals._cases import FORMAT, Case
from spanloop_evals._evaluation import MAX_REASON_CHARS, Evaluator, Result, Subject, evaluate
from spanloop_evals._experiments.fixtures import environment
from spanloop_evals._experiments.replay import Recording, Replay
from spanloop_evals._experiments.runs import Trial
from spanloop_evals._experiments.scopes import RUN_ID, Scope, subjects_in
from spanloop_evals._experiments.task import Play, Task
from spanloop_evals._experiments.trial_context import Stage, backstage
from spanloop_evals._experiments.versions import seen_versions
from spanloop_evals._traces import Session, Trace

TANGLED = "a tool was called from a thread without the trial's context while several trials ran"
_WORST_FIRST = ("fail", "error", "pass", "skipped")


@dataclass(frozen=True, kw_only=True)
class Trials:
    """What all the trials of a run share."""

    run_id: str
    task: Task
    evaluators: Sequence[Evaluator]
    scopes: Mapping[str, Sequence[Scope]]  # by the evaluator's name
    replay: Replay | None
    fixture: Callable[..., Any] | None
    fixture_version: str | None
    timeout_seconds: float | None
    infrastructure_errors: tuple[type[BaseException], ...]

    async def run(self, case: Case, index: int, rerun: int) -> Trial:
        trial = Trial(case_id=case.id, index=index, rerun=rerun, outcome="error")
        if self.fixture_version and case.fixture_version not in (None, self.fixture_version):
            return _lost(trial, f"the case needs fixture {case.fixture_version}, not {self.fixture_version}")
        with backstage(self.replay):
            if self.fixture is None:
                return await self._judged(trial, case, None)
            step = "set up"
            try:
                async with environment(self.fixture, case, self.timeout_seconds) as fixture:
                    step = ""
                    trial = await self._judged(trial, case, fixture)
                    step = "tear down"
            except (Exception, SystemExit) as error:
                if not step:
                    raise
                if trial.outcome != "fail":  # or a rerun could wipe out the agent's failure
                    return _lost(trial, f"the fixture failed to {step}: {_described(error)}")
        return trial

    async def _judged(self, trial: Trial, case: Case, fixture: Any) -> Trial:
        stage = Stage(Recording(case.recorded_tools, self.replay) if self.replay else None)
        extra = {"fixture": fixture} if self.fixture and "fixture" in self.task.signature.parameters else {}
        labels = {RUN_ID: self.run_id, "spanloop.case.id": case.id, "spanloop.trial.index": trial.index}
        deadline = min(filter(None, (self.timeout_seconds, case.limits.duration_seconds)), default=None)
        play = await self.task.play(case, stage, extra, labels, deadline)
        traces, whole = play.traces()
        _measure(trial, play, whole)
        if stage.tangled:
            return _lost(trial, TANGLED)
        if isinstance(play.raised, self.infrastructure_errors) and not play.timed_out and not trial.unanswered:
            return _lost(trial, _described(play.raised))
        lapse = _lapse(trial, play, deadline)
        # After a lapse no verdict can save the trial, but a guardrail may still have been crossed on the way.
        evaluators = [evaluator for evaluator in self.evaluators if evaluator.guardrail or not lapse]
        subject = _subject(case, play.output, traces, whole, fixture)
        trial.results = _over_limits(case, whole) + [await self._result(one, case, subject) for one in evaluators]
        if not lapse:
            _conclude(trial, self._needs_output())
        return trial

    async def judge_recorded(self, trial: Trial, case: Case, turns: list[Trace]) -> Trial:
        """Settle a trial that production ran, by the same standard as one that ran here."""
        last = turns[-1]
        evaluators = [evaluator for evaluator in self.evaluators if evaluator.guardrail or last.error is None]
        subject = _subject(case, last.output, turns, last, None)
        with backstage(self.replay):
            trial.results = [await self._result(one, case, subject) for one in evaluators]
        if last.error is None:
            _conclude(trial, self._needs_output())
        else:
            trial.outcome, trial.ending, trial.category = "fail", "crashed", "incomplete"
            trial.reason = f"the task raised {last.error}"
        return trial

    def _needs_output(self) -> bool:
        """An evaluator of spans reads their output, and not the task's."""
        readers = (evaluator.name for evaluator in self.evaluators if "output" in evaluator.required)
        return any(scope.level != "span" for name in readers for scope in self.scopes[name])

    async def _result(self, evaluator: Evaluator, case: Case, subject: Subject) -> Result:
        scopes = self.scopes[evaluator.name]
        subjects = subjects_in(scopes, evaluator, case, subject)
        results = [await evaluate(evaluator, one, timeout_seconds=self.timeout_seconds) for one in subjects]
        if not results:
            reason = f"there is no {' or '.join(map(str, scopes))} to evaluate"
            return Result(evaluator=evaluator.name, version=evaluator.version, outcome="skipped", reason=reason)
        result = min(results, key=lambda result: _WORST_FIRST.index(result.outcome))
        # A judge's prompt repeats the trace, and would be most of the run file.
        details = {key: value for key, value in result.details.items() if key != "prompt"}
        costs = [cost for one in results if isinstance(cost := one.details.get("cost_usd"), int | float)]
        return dataclasses.replace(result, details=details | {"cost_usd": sum(costs)} if costs else details)


def _subject(case: Case, output: Any, traces: list[Trace], whole: Trace, fixture: Any) -> Subject:
    # A case from production was judged on its last turn, with the others as its background.
    from_trace = case.source is not None and case.source.trace_id is not None
    return Subject(
        input=[case.input, *case.turns][len(traces) - 1 if from_trace else 0],
        output=output,
        expected=case.expected,
        metadata=whole.metadata | case.context.metadata,
        trace=traces[-1] if from_trace else whole,
        session=Session(session_id=whole.session_id or whole.trace_id, traces=traces),
        fixture=fixture,
    )


def _measure(trial: Trial, play: Play, whole: Trace) -> None:
    trial.output, trial.duration_ms = play.output, round(play.seconds * 1000, 3)
    trial.trace_ids = [span.trace_id for span in play.turns]
    trial.unanswered = list(play.stage.recording.unanswered) if play.stage.recording else []
    trial.llm_calls, trial.cost_usd = whole.llm_calls, whole.cost_usd
    trial.input_tokens, trial.output_tokens = whole.input_tokens, whole.output_tokens
    trial.tools = [call.name for call in whole.tool_calls]
    trial.models, trial.prompts, trial.tool_versions = seen_versions(whole)


def _lapse(trial: Trial, play: Play, deadline: float | None) -> bool:
    """Settle a trial whose task did not run its course, and tell whether this is one."""
    if play.timed_out:
        trial.outcome, trial.ending, trial.category = "fail", "timed_out", "over_budget"
        trial.reason = f"the task did not finish within {deadline:g} s"
    elif play.raised is not None:
        trial.outcome, trial.ending, trial.category = "fail", "crashed", "incomplete"
        trial.reason = f"the task raised {_described(play.raised)}"
    if trial.unanswered:
        trial.outcome, trial.category, trial.reason = "unreplayable", "environment", trial.unanswered[0]["reason"]
    return trial.reason is not None


def _conclude(trial: Trial, needs_output: bool) -> None:
    outcomes = {result.outcome for result in trial.results}
    trial.outcome = next((outcome for outcome in ("fail", "error", "pass") if outcome in outcomes), "skipped")
    if trial.output is None and needs_output and trial.outcome != "fail":
        # Or an agent could get past every check of its answer by giving none.
        trial.outcome, trial.category, trial.reason = "fail", "incomplete", "the task returned nothing to evaluate"
    elif trial.outcome != "pass":
        decisive = sorted((r for r in trial.results if r.outcome == trial.outcome), key=lambda r: not r.guardrail)
        reasons = [f"{result.evaluator}: {result.reason or result.outcome}" for result in decisive]
        trial.reason = "; ".join(reasons) or "there is no evaluator"
        trial.category = next((result.category for result in decisive if result.category), None)


def _over_limits(case: Case, trace: Trace) -> list[Result]:
    """A result for each limit that was exceeded, or that could not be checked. Keeping to one is not a score."""
    tokens = (trace.input_tokens or 0) + (trace.output_tokens or 0)
    measured = {
        "tool_calls": (len(trace.tool_calls), 0),
        "llm_calls": (trace.llm_calls, 0),
        "tokens": (tokens, trace.calls_without_usage),
        "cost_usd": (trace.cost_usd or 0, trace.calls_without_cost),
    }
    results = []
    for name, (used, unknown) in measured.items():
        if (limit := getattr(case.limits, name)) is None:
            continue
        base = Result(evaluator=f"limits.{name}", version=str(FORMAT), outcome="error", value=used)
        if used > limit:
            reason = f"{used:g} is over the limit of {limit:g}"
            results.append(dataclasses.replace(base, outcome="fail", reason=reason, category="over_budget"))
        elif unknown:
            results.append(dataclasses.replace(base, reason="it cannot be checked: a model call's figure is unknown"))
    return results


def _lost(trial: Trial, reason: str) -> Trial:
    trial.outcome, trial.ending, trial.category, trial.reason = "error", "infrastructure", "environment", reason
    return trial


def _described(error: BaseException) -> str:
    try:
        text = str(error)[:MAX_REASON_CHARS]
    except Exception:
        text = "<unprintable>"
    kind = "a cancellation" if isinstance(error, asyncio.CancelledError) else type(error).__name__
    return f"{kind}: {recorded(text)}" if text else kind
