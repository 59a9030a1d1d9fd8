"""Getting one final result for each job out of a process that may crash, hang or be refused by a model."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator

from spanloop_collector.online.jobs import Job
from spanloop_collector.online.plan import LiveRule
from spanloop_collector.online.pool import CannotLoad, ProcessPool
from spanloop_collector.online.process import ProcessLost, Stopped
from spanloop_collector.online.process_main import Batch
from spanloop_collector.services.budgets import Allowance
from spanloop_evals._evaluation import Outcome, Result

MAX_ATTEMPTS = 3  # at a job whose fault may pass; a judge also retries within each
NO_LONGER_MATCHES = "it no longer matches the rule, now that more of its spans have arrived"
REPEAT = "another span records the same call, and is scored for it"
OVER_BUDGET = "the rule's daily budget was spent"

Finished = list[tuple[Job, Result]]


class Blocked(Exception):
    """Nothing can be scored until a person acts. The work stays due."""


class Evaluating:
    """Evaluates one rule's jobs in one shard."""

    def __init__(
        self,
        live: LiveRule,
        pool: ProcessPool,
        shards: int,
        retry_seconds: float,
        stopping: threading.Event,
        warn: Callable[[str], None],
    ) -> None:
        self._live = live
        self._stopping = stopping
        self._warn = warn
        self._retry_seconds = retry_seconds
        per_minute = live.source.rule.max_per_minute
        self._gap_seconds = 60 * shards / per_minute if per_minute else 0.0
        self._pool = pool
        self._next_start = 0.0
        self._answers = 0  # from the model, ever
        self._refused: dict[tuple[str, str], int] = {}  # how many answers there had been when a job was refused

    def run(self, jobs: list[Job], allowance: Callable[[], Allowance]) -> Iterator[Finished]:
        """Yield results as they come. The caller stores them before it asks for more, so the allowance is current."""
        yield [(job, self._result("error", job.unreadable)) for job in jobs if job.unreadable and not job.due.dropped]
        jobs = [job for job in jobs if job.due.dropped or not job.unreadable]
        yield [(job, self._result("skipped", NO_LONGER_MATCHES)) for job in jobs if job.due.dropped]
        jobs = [job for job in jobs if not job.due.dropped]
        yield [(job, self._result("skipped", REPEAT)) for job in jobs if job.is_repeat]
        # A job that was refused goes last, so that one which only it brings on cannot hold up the rest.
        waiting = sorted((job for job in jobs if not job.is_repeat), key=lambda job: job.key in self._refused)
        while waiting:
            if (left := allowance()).is_spent:
                for job in waiting:
                    job.over_budget = True
                yield [(job, self._result("skipped", OVER_BUDGET)) for job in waiting]
                return
            probing = bool(self._refused) and not self._answers > max(self._refused.values())
            taken = waiting[: 1 if waiting[0].suspect or probing else int(min(len(waiting), left.evaluations))]
            done: set[Job] = set()
            faults: list[Result] = []
            for finished in self._attempt(taken, left.usd, faults):
                done.update(job for job, _ in finished)
                yield finished
            waiting = sorted((job for job in waiting if job not in done), key=lambda job: job.key in self._refused)
            self._wait_out(faults)

    def _attempt(self, jobs: list[Job], usd_left: float, faults: list[Result]) -> Iterator[Finished]:
        rule, info = self._live.source.rule, self._live.info
        subjects = [job.target.subject(info.parameters) for job in jobs]
        batch = Batch(rule.name, subjects, rule.concurrency, self._gap_seconds, usd_left, self._next_start)
        try:
            process = self._pool.borrow(self._live, self._stopping, unshared=jobs[0].suspect)
        except CannotLoad as error:
            raise Blocked(str(error)) from None
        unanswered, reusable = dict(enumerate(jobs)), False
        finished: Finished = []
        try:
            for report in process.run(batch, info.timeout_seconds, self._stopping):
                reusable, self._next_start = report.last and not report.overran, report.next_start
                answered = [(unanswered.pop(place), result) for place, result in report.results]
                finished = [(job, result) for job, result in answered if self._is_final(job, result, faults)]
                if not report.last:
                    yield finished
        except ProcessLost as lost:
            for job in unanswered.values():
                job.suspect = True
            is_own_fault = len(jobs) == len(unanswered) == 1 and not lost.may_be_inherited
            finished = [(jobs[0], self._result("error", str(lost)))] if is_own_fault else []
        finally:
            self._pool.give_back(self._live, process, reusable)
        yield finished  # another rule can have the process while these are stored

    def _is_final(self, job: Job, result: Result, faults: list[Result]) -> bool:
        if result.fault == "blocked":
            # Refused again though the model has answered others since: it is about this job, not the key.
            final = self._answers > self._refused.pop(job.key, self._answers)
            if not final:
                self._refused[job.key] = -1  # counted from the end of this batch, as others are still in flight
        elif result.fault == "transient":
            job.failures += "retry_after_seconds" not in result.details
            final = job.failures >= MAX_ATTEMPTS
        else:
            self._answers += result.details.get("reply") is not None
            self._refused.pop(job.key, None)
            final = True
        if not final:
            faults.append(result)
        return final

    def _wait_out(self, faults: list[Result]) -> None:
        self._refused = {key: self._answers if seen < 0 else seen for key, seen in self._refused.items()}
        if refusal := next((result for result in faults if result.fault == "blocked"), None):
            raise Blocked(refusal.reason)
        if faults:
            self._warn(f"{faults[0].reason}; it will be tried again")
            if self._stopping.wait(
                max(result.details.get("retry_after_seconds", self._retry_seconds) for result in faults)
            ):
                raise Stopped

    def _result(self, outcome: Outcome, reason: str) -> Result:
        known = self._live.info
        return Result(
            evaluator=known.name, version=known.version, guardrail=known.guardrail, outcome=outcome, reason=reason
        )
