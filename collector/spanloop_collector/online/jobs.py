"""Due targets, with the traces that they need."""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from spanloop_collector.online.subjects import MAX_TURNS, Scene
from spanloop_collector.store.engine.connection import Row, Store
from spanloop_collector.store.rules.targets import session_traces
from spanloop_collector.store.traces.spans import get_traces
from spanloop_evals._traces import Trace

SPANS_AT_ONCE = 5000  # bounds the memory of a batch, and of the cache


@dataclass(eq=False, slots=True)
class Job:
    target: Row  # as `targets.due` gives it
    scene: Scene
    revision: int
    failures: int = 0  # attempts that ended in a fault which may pass
    suspect: bool = False  # it was in a worker that was lost, so it runs alone

    @property
    def key(self) -> tuple[str, str]:
        return self.target["subject"], self.target["span_id"]


class TraceCache:
    """Rules share one sample and come to a trace together, so it is read once for all of them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: OrderedDict[tuple[str, str, int], Trace] = OrderedDict()
        self._spans = 0
        self._lock = threading.Lock()

    def get(self, project: str, revisions: Mapping[str, int]) -> dict[str, Trace]:
        with self._lock:
            found = {
                id: trace for id, revision in revisions.items() if (trace := self._held.get((project, id, revision)))
            }
            read = get_traces(self._store, project, [id for id in revisions if id not in found])
            for id, trace in read.items():
                if self._held.setdefault((project, id, len(trace.spans)), trace) is trace:
                    self._spans += len(trace.spans)
            while self._spans > SPANS_AT_ONCE:
                self._spans -= len(self._held.popitem(last=False)[1].spans)
            return found | read

    def clear(self) -> None:
        with self._lock:
            self._held.clear()
            self._spans = 0


def in_portions(targets: list[Row]) -> Iterator[list[Row]]:
    """Whole traces or sessions, as many as fit in memory together."""
    portion: list[Row] = []
    spans = 0
    for _, group in itertools.groupby(targets, lambda target: target["subject"]):
        of_subject = list(group)
        if portion and spans + of_subject[0]["revision"] > SPANS_AT_ONCE:
            yield portion
            portion, spans = [], 0
        portion += of_subject
        spans += of_subject[0]["revision"]
    if portion:
        yield portion


def earlier_turns(store: Store, cache: TraceCache, project: str, traces: Mapping[str, str]) -> dict[str, list[Trace]]:
    """For each trace, given with its session's id, the traces that began before it in that session."""
    sessions = session_traces(store, project, list(set(traces.values()) - {""}))
    before = {
        id: list(itertools.takewhile(lambda turn: turn["trace_id"] != id, sessions.get(session, [])))[1 - MAX_TURNS :]  # noqa: B023
        for id, session in traces.items()
    }
    read = cache.get(project, {turn["trace_id"]: turn["revision"] for turns in before.values() for turn in turns})
    return {id: [read[turn["trace_id"]] for turn in turns if turn["trace_id"] in read] for id, turns in before.items()}


def jobs_for(store: Store, cache: TraceCache, project: str, targets: list[Row], with_session: bool) -> list[Job]:
    """A target whose trace has been deleted meanwhile gets none."""
    traces = cache.get(project, {target["trace_id"]: target["revision"] for target in targets})
    sessions = {target["trace_id"]: target["session_id"] for target in targets if with_session}
    earlier = earlier_turns(store, cache, project, sessions)
    spans = {(id, span.span_id): span for id, trace in traces.items() for span in trace.spans}
    jobs = []
    for target in targets:
        trace, span = traces.get(id := target["trace_id"]), spans.get((id, target["span_id"]))
        if trace and (span or not target["span_id"]):
            jobs.append(Job(target, Scene(trace, earlier.get(id, []), span), max(target["revision"], len(trace.spans))))
    return jobs
