"""Running a tryout in the background. It has an evaluator process of its own, with the limits of a live rule's."""

from __future__ import annotations

import logging
import math
import threading
from contextlib import closing, suppress
from itertools import islice

from spanloop_collector.online.process import EvaluatorProcess, ProcessLost, Stopped
from spanloop_collector.online.process_main import Batch, cost_of
from spanloop_collector.services.errors import Conflict
from spanloop_collector.services.tryouts import Choice, Tryout, verdict_of
from spanloop_collector.store import StoreError, TooLarge
from spanloop_collector.store.admin.edits import Editor, add_edit
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.tryouts import add_verdicts
from spanloop_evals._config import EvaluatorInfo, RuleSource

log = logging.getLogger(__name__)

MAX_AT_ONCE = 4


class Tryouts:
    def __init__(self, store: Store, stopping: threading.Event) -> None:
        self._store, self._stopping, self._lock = store, stopping, threading.Lock()
        self._threads: dict[tuple[str, str], threading.Thread] = {}

    def start(self, source: RuleSource, info: EvaluatorInfo, choice: Choice, memory_mb: int, by: Editor) -> None:
        project, name = key = source.rule.project, source.rule.name
        with self._lock:
            self._threads = {key: thread for key, thread in self._threads.items() if thread.is_alive()}
            if key in self._threads:
                raise Conflict("this rule is being tried or calibrated already; wait until that is done")
            if len(self._threads) >= MAX_AT_ONCE:
                raise Conflict(f"{MAX_AT_ONCE} other rules are being tried; wait until one is done")
            add_edit(self._store, project, "tryout", name, by, choice=choice)
            self._threads[key] = threading.Thread(target=self._run, args=[source, info, choice, memory_mb], daemon=True)
            self._threads[key].start()

    def join(self) -> None:
        for thread in list(self._threads.values()):
            thread.join(10)

    def _run(self, source: RuleSource, info: EvaluatorInfo, choice: Choice, memory_mb: int) -> None:
        try:
            with closing(EvaluatorProcess(memory_mb)) as process:
                problem = process.load([source], self._stopping).error or self._judge(process, source, info, choice)
            if (
                not problem
                and choice == "calibration"
                and not Tryout(self._store, source.rule, info).store_calibration()
            ):
                problem = "it gave no verdict on any labelled trace"
        except Stopped:
            problem = "the collector stopped before it was done"
        except (ProcessLost, TooLarge) as error:
            problem = str(error)
        except Exception:
            log.exception("The tryout of the rule %s failed", source.rule.name)
            problem = "it met a fault; see the collector's log"
        with suppress(StoreError):
            add_edit(
                self._store, source.rule.project, "tryout", source.rule.name, Editor(), choice=choice, problem=problem
            )

    def _judge(self, process: EvaluatorProcess, source: RuleSource, info: EvaluatorInfo, choice: Choice) -> str | None:
        """Store each verdict as it comes. Return why the rest were given up, if they were."""
        rule = source.rule
        waiting = Tryout(self._store, rule, info).targets(choice)
        while targets := list(islice(waiting, min(rule.concurrency, 4))):
            batch = Batch(rule.name, [each.subject(info.parameters) for each in targets], len(targets), 0, math.inf, 0)
            faults = []
            for report in process.run(batch, info.timeout_seconds, self._stopping):
                faults += [result.reason for _, result in report.results if result.fault]
                verdicts = [
                    verdict_of(targets[at], result, cost_of(result))
                    for at, result in report.results
                    if not result.fault
                ]
                if verdicts:
                    add_verdicts(self._store, rule.project, rule.name, verdicts)
                if report.overran:
                    return f"the evaluator gave no verdict within {info.timeout_seconds:g} s"
            if faults:
                return faults[0]
        return None
