"""The process in which users' code runs. It answers one message at a time, and ends with the collector."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from spanloop._scope import origin
from spanloop_collector.allocator import free_large_values_at_once, give_memory_back
from spanloop_evals._config import EvaluatorInfo, RuleSource, describe_evaluator, imported_from, load_rule
from spanloop_evals._evaluation import LoadError, Result, Subject, evaluate

REPORT_SECONDS = 0.25  # results travel together, since each message costs the busy collector a turn at the GIL

_PR_SET_PDEATHSIG = 1


class Inspection(NamedTuple):
    """The answer to a list of sources. Where one did not load, `error` is about the first that is not described."""

    evaluators: list[EvaluatorInfo]
    error: str | None
    files: list[Path]


@dataclass(frozen=True, slots=True)
class Batch:
    rule: str
    subjects: list[Subject]
    concurrency: int
    gap_seconds: float  # between one start and the next
    usd_left: float
    first_start: float  # by the monotonic clock, which all processes share


class BatchProgress(NamedTuple):
    """Sent while a batch runs, with results or without, so that silence means a stuck process."""

    results: list[tuple[int, Result]]
    last: bool = False  # the subjects without a result were not started
    overran: bool = False  # an evaluation outlived its deadline, and only the end of the process will stop it
    next_start: float = 0


def main(descriptor: int, parent: int) -> None:
    _end_with(parent, descriptor)
    free_large_values_at_once()
    sys.dont_write_bytecode = True  # a cached module would hide an edit of the same size within the same second
    pipe = Connection(descriptor)
    evaluations: dict[str, _Evaluation] = {}
    loop = asyncio.new_event_loop()  # it stands still while a module is imported, which may run a loop of its own
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            loop.run_until_complete(asyncio.to_thread(pipe.poll, None))  # an evaluator's own tasks run meanwhile
            if isinstance(message := pipe.recv(), Batch):
                with origin("judge"):
                    loop.run_until_complete(evaluations[message.rule].run(message))
            else:
                pipe.send(_load(message, evaluations, pipe))
            del message  # traces may be large
            give_memory_back()
    os._exit(0)  # whatever threads users' code has left


def _end_with(parent: int, descriptor: int) -> None:
    # A service manager signals the whole group, and a process that died first would look like a crash.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # works even while C code holds the GIL

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(2)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _load(sources: list[RuleSource], evaluations: dict[str, _Evaluation], pipe: Connection) -> Inspection:
    described, failure = [], None
    try:
        for source in sources:
            evaluations[source.rule.name] = evaluation = _Evaluation(source, pipe)
            described.append(evaluation.info)
    except LoadError as error:
        failure = str(error)
    return Inspection(described, failure, imported_from(sources[0].directory))


class _Evaluation:
    def __init__(self, source: RuleSource, pipe: Connection) -> None:
        self._evaluator = load_rule(source)
        self.info = describe_evaluator(source.rule, self._evaluator)
        self._pipe = pipe
        self._results: list[tuple[int, Result]] = []
        self._next_start = 0.0
        self._usd_left = 0.0
        self._halted = self._overran = False

    async def run(self, batch: Batch) -> None:
        self._usd_left, self._next_start, self._halted = batch.usd_left, batch.first_start, False
        waiting = enumerate(batch.subjects)
        lanes = asyncio.gather(
            *(self._lane(waiting, batch) for _ in range(min(batch.concurrency, len(batch.subjects))))
        )
        while not (await asyncio.wait([lanes], timeout=REPORT_SECONDS))[0]:
            self._report()
        lanes.result()
        self._report(last=True)

    def _report(self, last: bool = False) -> None:
        results, self._results = self._results, []
        self._pipe.send(BatchProgress(results, last, self._overran, self._next_start))

    async def _lane(self, waiting: Iterator[tuple[int, Subject]], batch: Batch) -> None:
        timeout = self.info.timeout_seconds
        for place, subject in waiting:
            while not self._halted and (early := self._next_start - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(min(early, REPORT_SECONDS))
            if self._halted:
                return
            started = time.monotonic()
            self._next_start = started + batch.gap_seconds
            result = await evaluate(self._evaluator, subject, timeout_seconds=timeout)
            self._results.append((place, result))
            self._usd_left -= cost_of(result) or 0
            self._overran |= time.monotonic() - started >= timeout
            self._halted |= self._overran or result.fault is not None or self._usd_left <= 0


def cost_of(result: Result) -> float | None:
    cost = result.details.get("cost_usd")
    return float(cost) if isinstance(cost, (int, float)) and 0 <= cost < 1e9 else None
