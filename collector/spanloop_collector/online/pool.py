"""The processes that run evaluators. A rule has one to itself for each batch, and then gives it back.

So a crash or a hang costs only the rule that caused it, and twenty quick rules need one process. Rules share a process
only within a project, and the built-in evaluators share none with users' code.
"""

from __future__ import annotations

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from spanloop_collector.online.plan import LiveRule
from spanloop_collector.online.process import EvaluatorProcess, ProcessLost, Stopped

IDLE_SECONDS = 300  # then a process's memory is given back

_PATIENCE_SECONDS = 0.5  # with a busy process, before another is started
_LONGEST_START_SECONDS = 10

_Group = tuple[object, ...]


class CannotLoad(Exception):
    """The rule's evaluator cannot be imported."""


class ProcessPool:
    def __init__(self) -> None:
        self.memory_mb = 0  # the limit of each process; the config sets it
        self._changed = threading.Condition()
        self._idle: dict[_Group, list[tuple[EvaluatorProcess, float]]] = defaultdict(list)
        self._busy: Counter[_Group] = Counter()
        self._patient_until: dict[_Group, float] = {}
        # On Linux a process is killed when the thread that made it ends, so one thread makes them all.
        self._starter = ThreadPoolExecutor(1, "spanloop-evaluators")

    def borrow(self, live: LiveRule, stopping: threading.Event, unshared: bool = False) -> EvaluatorProcess:
        """Return a process with the rule's evaluator loaded. An `unshared` one has run no other rule's."""
        group = _group(live)
        with self._changed:
            while not (process := self._take_idle(group, live, unshared)) and not unshared and self._busy[group]:
                if stopping.is_set():
                    raise Stopped
                if (left := self._patient_until[group] - time.monotonic()) <= 0:
                    break
                self._changed.wait(min(left, _PATIENCE_SECONDS))
            self._busy[group] += 1
            self._patient_until[group] = time.monotonic() + (_PATIENCE_SECONDS if process else _LONGEST_START_SECONDS)
        try:
            process = process or self._starter.submit(EvaluatorProcess, self.memory_mb).result()
            process.memory_mb = self.memory_mb
            if process.loaded.get(live.stored.rule) != live.source:
                self._load(process, live, stopping)
        except BaseException:
            self.give_back(live, process, reusable=False)
            raise
        self._patient_until[group] = time.monotonic() + _PATIENCE_SECONDS
        return process

    def give_back(self, live: LiveRule, process: EvaluatorProcess | None, reusable: bool) -> None:
        if process and not reusable:
            process.close()
        with self._changed:
            self._busy[group := _group(live)] -= 1
            if process and reusable:
                self._idle[group].append((process, time.monotonic()))
            self._changed.notify()

    def tidy(self, wanted: Collection[LiveRule]) -> None:
        """End the idle processes that are no longer needed, that run old code, or that have grown past their limit."""
        groups = set(map(_group, wanted))
        with self._changed:
            for group, idle in self._idle.items():
                for process, since in idle:
                    if group not in groups or time.monotonic() - since > IDLE_SECONDS or process.is_too_large:
                        process.close()
                idle[:] = [each for each in idle if each[0].alive]

    def close(self) -> None:
        self.tidy(())
        self._starter.shutdown()

    def _take_idle(self, group: _Group, live: LiveRule, unshared: bool) -> EvaluatorProcess | None:
        idle = self._idle[group]
        for place in reversed(range(len(idle))):  # the one used last, so that any others come to an end
            process = idle[place][0]
            if not unshared or process.loaded.keys() == {live.stored.rule}:
                del idle[place]
                if process.alive:
                    return process
                process.close()
        return None

    def _load(self, process: EvaluatorProcess, live: LiveRule, stopping: threading.Event) -> None:
        try:
            error = process.load([live.source], stopping).error
        except ProcessLost as lost:
            error = str(lost)
        if error:
            raise CannotLoad(error)


def _group(live: LiveRule) -> _Group:
    return live.stored.project, ":" in live.source.rule.evaluator, frozenset(live.code.items())
