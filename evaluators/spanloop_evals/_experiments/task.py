"""Running the task on one case, turn by turn, and keeping what happened."""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import spanloop
from spanloop import _state
from spanloop._chunks import joined
from spanloop._privacy import recorded
from spanloop._responses import body_of
from spanloop._scope import origin
from spanloop_evals._cases import Case
from spanloop_evals._evaluation import call
from spanloop_evals._experiments.signatures import Signature
from spanloop_evals._experiments.trial_context import TrialContext, raw_span, with_running_task
from spanloop_evals._traces import Prices, RawSpan, Trace, read_facts, read_trace

_GRACE_SECONDS = 1.0  # for a cancelled task's `finally` blocks and spans


@dataclass
class TaskResult:
    """What the task did on one case."""

    context: TrialContext
    turns: list[Any] = field(default_factory=list)  # the span around each
    output: Any = None  # of the last turn, as a span would record it
    raised: BaseException | None = None
    timed_out: bool = False
    seconds: float = 0.0

    def traces(self, prices: Prices) -> tuple[list[Trace], Trace]:
        """Return a trace for each turn, and one that holds them all."""
        turns: dict[str, list[RawSpan]] = {span.trace_id: [] for span in self.turns}
        for span in list(self.context.spans):
            raw = raw_span(span)
            if raw.trace_id not in turns:  # from a raw thread: it goes under the turn during which it started
                turn = next((t for t in reversed(self.turns) if t.start_time <= raw.start_ns), self.turns[0])
                raw.trace_id = turn.trace_id
            turns[raw.trace_id].append(raw)
        groups = [_as_in_production(turns[turn.trace_id], turn.span_id) for turn in self.turns]
        traces = [read_trace(group, prices=prices) for group in groups]
        if len(traces) == 1:
            return traces, traces[0]
        whole = read_trace((raw for group in groups for raw in group), prices=prices)
        duration_ms = sum(trace.duration_ms for trace in traces)
        return traces, dataclasses.replace(
            whole, output=traces[-1].output, answer=traces[-1].answer, error=traces[-1].error, duration_ms=duration_ms
        )


def _as_in_production(spans: list[RawSpan], turn_id: str) -> list[RawSpan]:
    """Return a turn's spans without the runner's own, if all that it holds is the agent's."""
    children = [span for span in spans if span.parent_id == turn_id]
    strays = [span for span in spans if span.parent_id is None and span.span_id != turn_id]
    root_id = turn_id
    if len(children) == 1 and read_facts(children[0]).kind == "agent":
        spans, root_id = [span for span in spans if span.span_id != turn_id], children[0].span_id
        children[0].parent_id = None
    for span in strays:
        span.parent_id = root_id
    return spans


@dataclass(frozen=True)
class Task:
    """The function under test."""

    function: Callable[..., Any]
    signature: Signature

    async def run(
        self,
        case: Case,
        context: TrialContext,
        extra: dict[str, Any],
        labels: dict[str, Any],
        timeout_seconds: float | None,
    ) -> TaskResult:
        """Run the task on each turn of the case.

        `extra` holds further arguments for the task, and `labels` attributes for the span of each turn.
        """
        result = TaskResult(context)
        session_id = case.context.session_id or (uuid.uuid4().hex if case.turns else None)
        identity = spanloop.context(
            session_id=session_id, user_id=case.context.user_id, tags=case.tags, metadata=case.context.metadata
        )
        with context.running(), origin("experiment"), identity:
            conversation = asyncio.ensure_future(self._run_turns(case, result, extra, labels))
            # A KeyboardInterrupt leaves through the loop; asyncio need not log it as never retrieved too.
            conversation.add_done_callback(lambda done: done.cancelled() or done.exception())
            try:
                await asyncio.wait([conversation], timeout=timeout_seconds)
            finally:
                if not conversation.done():
                    result.timed_out = True
                    conversation.cancel()
                    await asyncio.wait([conversation], timeout=_GRACE_SECONDS)
                    for span in result.turns:
                        span.end()
        # A task that blocks the loop cannot be stopped, but it was late all the same.
        if timeout_seconds is not None and (result.timed_out or result.seconds > timeout_seconds):
            result.timed_out, result.seconds = True, max(result.seconds, timeout_seconds)
        return result

    async def _run_turns(self, case: Case, result: TaskResult, extra: dict[str, Any], labels: dict[str, Any]) -> None:
        try:
            for number, given in enumerate([case.input, *case.turns]):
                if result.context.replay:
                    result.context.replay.start_turn(number)
                with spanloop.span("trial") as span:
                    result.turns.append(span)
                    result.context.claim_trace(span.trace_id)
                    span.set_attributes(labels)
                    span.set_input(given)
                    args, kwargs = self.signature.arguments(given, extra)
                    result.output, started = None, time.perf_counter()
                    try:
                        returned = await self._call(result.context, args, kwargs)
                    finally:
                        result.seconds += time.perf_counter() - started
                    if result.timed_out:
                        return
                    span.set_output(returned)
                    result.output = recorded(returned)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # also sys.exit(), and a cancellation that the agent let out
            result.raised = error

    async def _call(self, context: TrialContext, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if inspect.iscoroutinefunction(self.function):
            returned = await self.function(*args, **kwargs)
        else:
            returned = await call(_call_and_drain, context, self.function, *args, **kwargs)
        if (body := body_of(returned)) is not None:  # a streaming response, which a server would now read
            returned = body
        if isinstance(returned, AsyncIterator):
            return _joined([item async for item in returned])
        return await call(_call_and_drain, context, lambda: returned) if isinstance(returned, Iterator) else returned


def _call_and_drain(context: TrialContext, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with_running_task.add(context)
    try:
        returned = function(*args, **kwargs)
        return _joined(list(returned)) if isinstance(returned, Iterator) else returned
    finally:
        with_running_task.discard(context)


def _joined(items: list[Any]) -> Any:
    """Return a stream as the SDK records it."""
    return joined(items, _state.max_value_bytes)
