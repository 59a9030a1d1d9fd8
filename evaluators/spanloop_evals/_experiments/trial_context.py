"""Telling which trial a span or a tool call belongs to, while several run in one process."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.context import Context, attach, create_key, get_value
from opentelemetry.sdk.resources import Resource

import spanloop
from spanloop import _interception
from spanloop._listen import FinishedSpan, listening
from spanloop._replay import RUN_PERMITTED, ReplayError, ToolCall, replaying
from spanloop._scope import restore
from spanloop_evals._experiments.replay.matching import names_in
from spanloop_evals._experiments.replay.options import Replay, may_run
from spanloop_evals._experiments.replay.outside import watch
from spanloop_evals._experiments.replay.trial import TrialReplay
from spanloop_evals._traces import RawSpan

# In OpenTelemetry's context, so that whatever carries the trace into a thread carries this too.
_TRIAL = create_key("spanloop-trial")
_MEMORY = create_key("spanloop-trial-memory")
_running: set[TrialContext] = set()
_by_trace: dict[str, TrialContext] = {}
_lock = threading.Lock()
_last_resource: tuple[Resource | None, dict[str, Any]] = None, {}
with_running_task: set[TrialContext] = set()  # those whose sync task has not returned


@dataclass(eq=False)
class TrialContext:
    """What belongs to one trial's agent: its spans, and the replay that answers its calls."""

    replay: TrialReplay | None
    memory: dict[Any, Any] = field(default_factory=dict)  # under replay, it stands in for checkpointers and sessions
    spans: list[FinishedSpan] = field(default_factory=list)
    trace_ids: set[str] = field(default_factory=set)
    has_unattributed_call: bool = False  # a call came from a thread that could be this trial's or another's

    def claim_trace(self, trace_id: str | None) -> None:
        """Collect the spans of this trace from now on."""
        with _lock:
            if trace_id and self in _running:
                self.trace_ids.add(trace_id)
                _by_trace[trace_id] = self

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with _lock:
            _running.add(self)
        try:
            with _marked_as(self, self.memory):
                yield
        finally:
            with _lock:
                _running.discard(self)
                for trace_id in self.trace_ids:
                    _by_trace.pop(trace_id, None)


def outside_trial(
    replay: Replay | None, memory: dict[Any, Any] | None = None
) -> contextlib.AbstractContextManager[None]:
    """Mark the code of fixtures and evaluators, whose tool calls are not the agent's. They share its memory."""
    return _marked_as(replay or False, memory)


@contextlib.contextmanager
def _marked_as(mark: object, memory: dict[Any, Any] | None) -> Iterator[None]:
    # An empty context, so that a trial is no part of its caller's trace.
    token = attach(Context({_TRIAL: mark, _MEMORY: memory}))
    try:
        yield
    finally:
        restore(token)


@contextlib.contextmanager
def routing_to_trials(replay: Replay | None) -> Iterator[None]:
    """Route spans to their trials for the length of a run and, under replay, tool calls too."""
    with listening(_collect):
        if not replay:
            yield
            return
        threads, tasks = set(threading.enumerate()), asyncio.all_tasks()
        _interception.install()
        watch(_current_replay)
        with replaying(_answer, permitted=_permitted(replay), memory=_memory):
            try:
                yield
            finally:
                _keep_refusing_leftover_work(threads, asyncio.all_tasks() - tasks)


def _collect(span: FinishedSpan) -> None:
    if context := _by_trace.get(span.trace_id):
        context.spans.append(span)


def _permitted(replay: Replay) -> list[str]:
    """Return the tools that may run in another process, such as an MCP server, which has no recording."""
    reads = names_in(replay.read_only) if replay.live_reads is True else ()
    return [*names_in(replay.unguarded), *reads]


def _answer(call: ToolCall) -> Any:
    context = get_value(_TRIAL)
    if isinstance(context, Replay):
        if call.kind == "retriever" or may_run(context, call):
            return RUN_PERMITTED
        raise ReplayError(f"a fixture or an evaluator called the tool {call.name!r} during replay")
    if context is None:
        context = _only_running_trial()
    if not isinstance(context, TrialContext) or context.replay is None or context not in _running:
        return _refuse(call)
    context.claim_trace(spanloop.current_span().trace_id)  # a raw thread's span starts a trace of its own
    return context.replay.answer(call)


def _memory() -> dict[Any, Any] | None:
    memory: Any = get_value(_MEMORY)
    context = _only_running_trial() if get_value(_TRIAL) is None else None
    return context.memory if context else memory


def _current_replay() -> TrialReplay | None:
    """Return the replay of the trial whose agent is running this code, also in a raw thread if only one trial runs."""
    context = get_value(_TRIAL)
    if context is None and not threading.current_thread().name.startswith(("spanloop-", "Otel", "MainThread")):
        running = list(_running)
        context = running[0] if len(running) == 1 else None
    return context.replay if isinstance(context, TrialContext) else None


def _only_running_trial() -> TrialContext | None:
    """Return the one running trial.

    A raw thread carries no context, so its call can be placed only while one trial runs.
    """
    with _lock:
        contexts = [context for context in _running if context.replay]
    if len(contexts) > 1:
        for context in contexts:
            context.has_unattributed_call = True
    return contexts[0] if len(contexts) == 1 else None


def _refuse(call: ToolCall) -> Any:
    if call.kind == "retriever":
        return RUN_PERMITTED
    raise ReplayError(f"the tool {call.name!r} was called during replay, from outside any running trial")


def _keep_refusing_leftover_work(earlier: set[threading.Thread], tasks: set[asyncio.Task[Any]]) -> None:
    """Keep refusing what the run left running, such as a timed-out trial, and let the rest of the process go live."""
    left = set(threading.enumerate()) - earlier
    hung = {context for context in with_running_task.copy() if context.replay and context not in _running}
    if not (left or tasks or hung):
        return

    def is_leftover() -> bool:
        mark, thread = get_value(_TRIAL), threading.current_thread()
        if mark is not None:
            return mark.replay is not None if isinstance(mark, TrialContext) else bool(mark)
        if thread in earlier or _is_pool_worker(thread):  # a pool's jobs carry their context
            return False
        return thread in left or not hung.isdisjoint(with_running_task)  # a hung task may start more threads

    def refuse_until_they_end() -> None:
        with refusing:
            while (
                hung & with_running_task
                or any(thread.is_alive() for thread in left)
                or not all(t.done() for t in tasks)
            ):
                time.sleep(0.1)

    refusing = contextlib.ExitStack()
    refusing.enter_context(replaying(_refuse, only=is_leftover))
    threading.Thread(target=refuse_until_they_end, name="spanloop-replay-guard", daemon=True).start()


def _is_pool_worker(thread: threading.Thread) -> bool:
    home = getattr(getattr(thread, "_target", None), "__module__", None)
    return home in ("concurrent.futures.thread", "spanloop_evals._evaluation.threads")


def raw_span(span: FinishedSpan) -> RawSpan:
    """Return the span as a collector would have received it."""
    scope = span.instrumentation_scope
    return RawSpan(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_id=span.parent_id,
        name=span.name,
        start_ns=span.start_time or 0,
        end_ns=span.end_time or 0,
        status_code=span.status.status_code.value,
        status_message=span.status.description or "",
        attributes=_plain(span.attributes),
        events=[{"name": e.name, "time_ns": e.timestamp, "attributes": _plain(e.attributes)} for e in span.events],
        links=[
            {
                "trace_id": f"{link.context.trace_id:032x}",
                "span_id": f"{link.context.span_id:016x}",
                "attributes": _plain(link.attributes),
            }
            for link in span.links
        ],
        resource=_resource_attributes(span.resource),
        scope={"name": scope.name, "version": scope.version or "", "attributes": {}} if scope else {},
        otel_kind=span.kind.value + 1,  # OTLP counts from "unspecified"
        dropped=span.dropped_attributes + span.dropped_events + span.dropped_links,
    )


def _resource_attributes(resource: Resource) -> dict[str, Any]:
    """Read once, not for each span: it is half of the work. A Resource's own hash is slower still."""
    global _last_resource
    if (known := _last_resource)[0] is not resource:
        known = _last_resource = resource, _plain(resource.attributes)
    return known[1]


def _plain(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, tuple) else value for key, value in (attributes or {}).items()}
