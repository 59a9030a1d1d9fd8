"""One rule in one shard, on a thread of its own: find what is due, have it evaluated, store the results."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from dataclasses import dataclass, field
from functools import partial

from spanloop_collector.online.cases import record_cases
from spanloop_collector.online.due_work import DueWork
from spanloop_collector.online.evaluating import Blocked, Evaluating, Finished
from spanloop_collector.online.jobs import Job, jobs_in_portions
from spanloop_collector.online.meters import Meters
from spanloop_collector.online.plan import LiveRule
from spanloop_collector.online.pool import ProcessPool
from spanloop_collector.online.process import Stopped
from spanloop_collector.online.process_main import cost_of
from spanloop_collector.online.score_writer import ScoreWriter
from spanloop_collector.online.sweeps import Sweep, Sweeps
from spanloop_collector.services import budgets as budget
from spanloop_collector.services.issues.finding import Grouping
from spanloop_collector.services.stored_traces import TraceCache
from spanloop_collector.settings import Intervals
from spanloop_collector.store import Damaged, StoreError, TooCostly, TooLarge
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.scan import LastActivity
from spanloop_collector.store.rules.targets import OUTCOMES, DueTarget
from spanloop_collector.store.rules.versions import SECOND_NS, Shard
from spanloop_collector.store.traces.scores import StoredScore
from spanloop_evals._evaluation import Result

log = logging.getLogger(__name__)

IDLE_NS = 60 * SECOND_NS
MAX_PAUSE_SECONDS = 60
SAVE_SECONDS = 0.75  # results that trickle in are stored together, as each insert makes a part


@dataclass(slots=True)
class Shared:
    """What a process's runners have in common."""

    store: Store
    shard: Shard
    base_url: str
    intervals: Intervals
    meters: Meters
    cache: TraceCache
    due_work: DueWork
    scores: ScoreWriter
    grouping: Grouping
    pool: ProcessPool = field(default_factory=ProcessPool)
    activity: LastActivity = field(default_factory=LastActivity)

    @property
    def idle(self) -> bool:
        """Tell whether nothing has arrived for a while, so that periodic work can come less often."""
        return time.time_ns() - self.activity.traffic_ns > IDLE_NS


class Runner:
    def __init__(self, live: LiveRule, shared: Shared) -> None:
        self.live = live
        self._shared = shared
        self._labels = live.stored.project, live.stored.rule
        self._stopping = threading.Event()
        self._sweeps = Sweeps(shared.store, live, shared.shard, shared.intervals, shared.due_work)
        self._evaluating = Evaluating(
            live, shared.pool, shared.shard.of, shared.intervals.retry, self._stopping, self._warn
        )
        self._due_since_ns: int | None = None
        self._pause_seconds = shared.intervals.retry
        self._thread = threading.Thread(target=self._run, name=f"spanloop-rule-{live.stored.rule}", daemon=True)

    def start(self) -> None:
        meters = self._shared.meters
        meters.lag.labels(*self._labels).set_function(self._lag_seconds)
        meters.blocked.labels(*self._labels).set_function(lambda: self._sweeps.blocked)
        for outcome in OUTCOMES:
            meters.scores.labels(*self._labels, outcome)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self) -> None:
        self._thread.join(10)  # a call to a store that is away may last longer, and writes nothing wrong
        self._shared.meters.lag.remove(*self._labels)
        self._shared.meters.blocked.remove(*self._labels)

    def _lag_seconds(self) -> float:
        since_ns = self._due_since_ns
        return max(time.time_ns() - since_ns, 0) / SECOND_NS if since_ns else 0

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                pause = 0 if self._step() else self._until_next_tick()
            except Stopped:
                break
            except StoreError as error:
                self._warn(f"the store failed: {error}")
                pause = 2 * self._shared.intervals.retry
            except Exception as error:
                expected = isinstance(error, Blocked)
                if not self._sweeps.blocked:
                    log.error("Rule %s is blocked: %r", self._labels[1], str(error), exc_info=not expected)
                self._sweeps.note(str(error) if expected else f"{type(error).__name__}: {error}", blocked=True)
                pause, self._pause_seconds = self._pause_seconds, min(self._pause_seconds * 1.5, MAX_PAUSE_SECONDS)
        self._sweeps.close()

    def _until_next_tick(self) -> float:
        """Return the seconds until a time at which all rules wake together, and so share their work."""
        tick = self._shared.intervals.tick
        return tick - time.monotonic() % tick

    def _step(self) -> bool:
        """Score one page of each sweep, and return whether any has more to do at once."""
        more, activity = False, self._shared.activity
        for sweep in self._sweeps.ready(activity):
            for targets in self._sweeps.page(sweep, activity):
                if targets:
                    self._score_all(targets, sweep)
            more |= sweep.behind
        self._due_since_ns = None
        self._unblock()
        self._sweeps.save()
        return more

    def _score_all(self, targets: list[DueTarget], sweep: Sweep) -> None:
        shared, info = self._shared, self.live.info
        with contextlib.nullcontext() if info.is_judge else shared.scores.expecting():
            for jobs in jobs_in_portions(shared.store, shared.cache, targets, self.live.source.rule, info.parameters):
                if self._stopping.is_set():
                    raise Stopped
                if jobs and not sweep.backfill:
                    self._due_since_ns = jobs[0].due.settles_ns
                self._score(jobs, sweep)

    def _score(self, jobs: list[Job], sweep: Sweep) -> None:
        shared, stored, info = self._shared, self.live.stored, self.live.info
        allowance = (
            budget.Allowance if sweep.backfill else partial(budget.allowance, shared.store, stored, shared.shard)
        )
        at_once = info.is_judge or budget.has_budget(stored)  # what costs money is not left in memory
        held: Finished = []
        saved_at = time.monotonic()
        try:
            for finished in self._evaluating.run(jobs, allowance):
                held += finished
                if held and (at_once or time.monotonic() - saved_at > SAVE_SECONDS):
                    finished, held, saved_at = held, [], time.monotonic()
                    self._save(finished, sweep)
        finally:
            if held:
                self._save(held, sweep)

    def _save(self, finished: Finished, sweep: Sweep) -> None:
        shared, now_ns = self._shared, time.time_ns()
        scored = [(job, self._stored(job, result, sweep, now_ns)) for job, result in finished]
        while True:
            try:
                self._record_cases(scored)
                shared.scores.add([row for _, row in scored])
                self._sweeps.note_scored([job.due for job, _ in scored])
                break
            except StoreError as error:
                self._warn(f"the store failed: {error}")
                if self._stopping.wait(2 * shared.intervals.retry):
                    raise Stopped from None
        for _, row in scored:
            shared.meters.scores.labels(*self._labels, row.outcome).inc()
            if row.cost_usd:
                shared.meters.cost.labels(*self._labels).inc(row.cost_usd)
            if not sweep.backfill:
                shared.meters.delay.labels(*self._labels).observe((now_ns - row.settled_ns) / SECOND_NS)
        # An agent that gave no answer fails without a call to the model, so its score shows nothing about the model.
        evaluated = [row for job, row in scored if row.outcome != "skipped" and job.has_answer]
        if evaluated:
            self._unblock()
        verdicts = (row for row in evaluated if row.outcome != "error")
        if self.live.stored.daily_budget_usd and any(row.cost_usd is None for row in verdicts):
            self._warn("an evaluation reported no cost, so daily_budget_usd cannot count it; add the model to [prices]")

    def _record_cases(self, scored: list[tuple[Job, StoredScore]]) -> None:
        """Update the rule's datasets. A trace that cannot become a case keeps its score, and holds up no other."""
        try:
            shared = self._shared
            record_cases(shared.store, shared.cache, shared.grouping, self.live, shared.base_url, scored)
        except (ValueError, TypeError, RecursionError, TooCostly, Damaged) as error:
            subjects = {row.subject for _, row in scored}
            if len(subjects) == 1:
                # Other errors may quote the trace, and a rule's last error outlives a deletion.
                cause = error if isinstance(error, TooLarge | StoreError) else type(error).__name__
                self._warn(f"the trace {scored[0][1].trace_id} cannot become a case ({cause})")
                return
            for subject in subjects:
                self._record_cases([each for each in scored if each[1].subject == subject])

    def _unblock(self) -> None:
        if self._sweeps.blocked:
            log.info("Rule %s is running again", self._labels[1])
            self._sweeps.note(None, blocked=False)
            self._pause_seconds = self._shared.intervals.retry

    def _stored(self, job: Job, result: Result, sweep: Sweep, now_ns: int) -> StoredScore:
        rule, target = self.live.stored, job.due
        return StoredScore(
            project=rule.project,
            rule=rule.rule,
            level=rule.level,
            subject=target.subject,
            trace_id=job.target.trace.trace_id,
            span_id=target.span_id or None,
            session_id=target.session_id or None,
            revision=job.revision,
            received_ns=target.first_ns,
            settled_ns=target.settles_ns,
            scored_ns=now_ns,
            selected_by=target.selected_by,
            probability=target.probability,
            draw=target.draw,
            backfill_id=sweep.backfill.backfill_id if sweep.backfill else "",
            evaluator=result.evaluator,
            version=result.version,
            guardrail=result.guardrail,
            outcome=result.outcome,
            over_budget=job.over_budget,
            value=result.value,
            reason=result.reason,
            category=result.category,
            cost_usd=cost_of(result),
            details=result.details,
            earlier_ids=[turn.trace_id for turn in job.target.earlier],
        )

    def _warn(self, message: str) -> None:
        if message != self._sweeps.last_error:
            log.warning("Rule %s: %r", self._labels[1], message)
        self._sweeps.note(message, self._sweeps.blocked)
