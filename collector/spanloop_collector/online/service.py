"""Online evaluation as the server and the worker see it."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from prometheus_client import CollectorRegistry

from spanloop_collector.online.alerts import Alerting
from spanloop_collector.online.due_work import DueWork
from spanloop_collector.online.finder import Finder
from spanloop_collector.online.meters import Meters
from spanloop_collector.online.plan import (
    LiveRule,
    Plan,
    RuleKey,
    Stamps,
    bring_into_force,
    read_plan,
    stamps,
    with_page_rules,
)
from spanloop_collector.online.process import Stopped
from spanloop_collector.online.runner import Runner, Shared
from spanloop_collector.online.score_cases import ScoreCases
from spanloop_collector.online.score_writer import ScoreWriter
from spanloop_collector.online.tryouts import Tryouts
from spanloop_collector.services import budgets as budget
from spanloop_collector.services.issues.finding import Grouping
from spanloop_collector.services.page_rules import rules_to_run
from spanloop_collector.services.stored_traces import TraceCache
from spanloop_collector.settings import Intervals, StartupError
from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules import scan
from spanloop_collector.store.rules import versions as rules
from spanloop_collector.store.rules.versions import DAY_NS, Shard
from spanloop_evals._config import Config, PageRule
from spanloop_evals._judge import Rubric
from spanloop_evals._traces import Prices

log = logging.getLogger(__name__)


class Online:
    """Runs the detectors, the rules of a config file and of the pages, and the alerts.

    The constructor puts the rules in force, or raises StartupError.
    `shard` is this process's part of the work, as (I, N). With None it keeps the config current and evaluates nothing.
    """

    def __init__(
        self,
        store: Store,
        config: Path | None,
        registry: CollectorRegistry,
        base_url: str,
        intervals: Intervals,
        shard: tuple[int, int] | None = (0, 1),
    ) -> None:
        self.config = Config()
        self.prices = Prices(None)
        self.judges: dict[str, Rubric] = {}
        self.config_error: str | None = None  # why the file's latest edit was refused
        self._path = config
        self._evaluates = shard is not None
        self._intervals = intervals
        own = Shard(*shard or ())
        self._shared = Shared(
            store,
            own,
            base_url,
            intervals,
            Meters(registry),
            TraceCache(store),
            DueWork(store, own),
            ScoreWriter(store),
            Grouping(store),
        )
        self._finder = Finder(self._shared)
        self._alerting = Alerting(self._shared, self._finder)
        self._plan = self._file_plan = Plan(self.config, [], None, {})
        self._page_rules: dict[RuleKey, PageRule] = {}
        self._problems: dict[RuleKey, str] = {}
        self._knows_page_rules = False
        self._enforcing = threading.RLock()
        self._shared.pool.memory_mb = self.config.online.evaluator_memory_mb
        self._score_cases = ScoreCases(self._shared)
        self._stopping = threading.Event()
        self.tryouts = Tryouts(store, self._stopping)
        self._threads: list[threading.Thread] = []
        self._runners: dict[tuple[str, str], Runner] = {}
        self._pending_ns: int | None = None  # when a plan that the store has not yet heard of was read
        self._has_had_rules = False
        self._rates_adjusted = 0.0, 0.0  # when, and in how many seconds
        self._read: Stamps = {}
        self._last_seen: Stamps = {}
        if config:
            self._adopt(read_plan(config, self._stopping))
            log.info("Read %s, with %s", config, self._rule_names())
        try:
            self._enforce()
        except StoreError as error:
            log.warning("The rules will be stored once the store answers: %s", error)

    def reread_page_rules(self) -> None:
        """Put a change that was made in the pages in force at once."""
        with self._enforcing:
            self._knows_page_rules = False
            self._enforce()

    def rule(self, project: str, name: str) -> LiveRule | None:
        return next(
            (live for live in self._plan.rules if (live.stored.project, live.stored.rule) == (project, name)), None
        )

    def problems(self, project: str) -> dict[str, str]:
        """Return why a rule of the pages cannot run, by its name. A process with no judges leaves that to workers."""
        knows = self._evaluates or self.judges
        return {name: why for (own, name), why in self._problems.items() if own == project and knows}

    async def start(self) -> None:
        leads = self._evaluates and self._shared.shard.number == 0
        tasks = [self._check_config]
        if self._evaluates:
            tasks += [self._find_issues, self._check_activity]
        if leads:
            tasks += [self._check_alerts, self._adjust_rates, self._prune_progress]
        if leads and self._path:
            tasks.append(self._keep_failed_scores)
        for task in tasks:
            self._threads.append(
                threading.Thread(target=self._repeat, args=[task], name="spanloop-online", daemon=True)
            )
            self._threads[-1].start()

    async def stop(self) -> None:
        await asyncio.to_thread(self._stop)

    def _stop(self) -> None:
        self._stopping.set()
        for runner in list(self._runners.values()):
            runner.stop()
        for thread in self._threads:
            thread.join(15)
        self.tryouts.join()
        self._retire(list(self._runners))
        self._shared.pool.close()

    def _repeat(self, task: Callable[[], float]) -> None:
        """Run a task again and again until the service stops. It returns the seconds until its next run."""
        pause, failing = 0.0, False
        while not self._stopping.wait(pause):
            try:
                pause, failing = task(), False
            except Stopped:
                return
            except Exception as error:
                if not failing:
                    log.error("Online evaluation will try again: %s", error, exc_info=not isinstance(error, StoreError))
                pause, failing = 2 * self._intervals.retry, True

    def _adopt(self, plan: Plan) -> None:
        with self._enforcing:
            self._file_plan, self._pending_ns = plan, time.time_ns()
            self._plan, self._problems = with_page_rules(plan, self._page_rules)
        self._has_had_rules |= bool(plan.rules)
        self._read = self._last_seen = plan.files
        self.config = plan.config
        self.prices, self.judges = Prices(plan.config.prices), plan.config.judges
        self._shared.pool.memory_mb = plan.config.online.evaluator_memory_mb

    def _rule_names(self) -> str:
        names = [live.stored.rule for live in self._plan.rules]
        return f"the rules: {', '.join(names)}" if names else "no rules"

    def _enforce(self) -> None:
        store = self._shared.store
        with self._enforcing:
            if store.location.is_shared or not self._knows_page_rules:
                made, self._knows_page_rules = rules_to_run(store), True
                if made != self._page_rules:
                    self._page_rules, self._pending_ns = made, self._pending_ns or time.time_ns()
                    self._plan, self._problems = with_page_rules(self._file_plan, made)
            if self._pending_ns is not None:
                # A collector on a shared server may have a file of prices alone, while the workers have the rules.
                owns_the_file_rules = self._path and (self._evaluates or self._has_had_rules)
                bring_into_force(
                    store, self._plan, self._pending_ns, lambda key: key in self._page_rules or not owns_the_file_rules
                )
                self._pending_ns = None

    def _check_config(self) -> float:
        now = stamps(self._read)
        # An editor may empty a file before it writes it, so a change counts once it has stood for a turn.
        if now != self._read and now == self._last_seen:
            self._reload(now)
        else:
            self._last_seen = now
        self._enforce()
        if self._evaluates:
            self._match_runners()
        return self._intervals.config

    def _reload(self, seen: Stamps) -> None:
        assert self._path
        # The mistake may be in a module that has never been imported.
        beside = stamps([self._path.parent, *self._path.parent.glob("*.py")])
        try:
            self._adopt(read_plan(self._path, self._stopping))
        except StartupError as error:
            if str(error) != self.config_error:
                log.error("The edit is refused, and the rules in force stay: %s", error)
            self.config_error, self._read = str(error), seen | beside
        else:
            self.config_error = None
            log.info("Reloaded %s, with %s", self._path, self._rule_names())
        self._shared.meters.config_valid.set(self.config_error is None)

    def _match_runners(self) -> None:
        wanted = {(live.stored.project, live.stored.rule): live for live in self._plan.rules}
        self._retire([key for key, runner in self._runners.items() if runner.live != wanted.get(key)])
        for key in wanted.keys() - self._runners.keys():
            self._runners[key] = Runner(wanted[key], self._shared)
            self._runners[key].start()
        self._shared.pool.tidy(self._plan.rules)

    def _retire(self, keys: list[tuple[str, str]]) -> None:
        leaving = [self._runners.pop(key) for key in keys]
        for runner in leaving:
            runner.stop()
        for runner in leaving:
            runner.join()

    def _check_activity(self) -> float:
        """Ask when traffic last arrived. It is the only query that an idle collector runs, for all of its rules."""
        shared = self._shared
        if self._path or self._plan.rules:
            shared.activity = scan.last_activity(shared.store, shared.activity)
        if shared.idle:
            shared.cache.clear()
        return self._intervals.activity if self._plan.config.online.quiet_seconds >= 2 else self._intervals.activity / 2

    def _adjust_rates(self) -> float:
        started, store, idle = time.monotonic(), self._shared.store, self._shared.idle
        # Counting an hour's traffic takes longer as it grows, so it is held to a share of the time.
        last, took = self._rates_adjusted
        rested = started - last > (60 if idle else min(max(15 * took, self._intervals.budget), 60))
        if rested and any(budget.has_budget(live.stored) for live in self._plan.rules):
            for rule in filter(budget.has_budget, rules.current_rules(store)):
                if not idle or rule.rate < rule.sample:
                    budget.adjust_rate(store, rule, time.time_ns())
            self._rates_adjusted = started, time.monotonic() - started
        return self._intervals.budget / 2

    def _check_alerts(self) -> float:
        self._alerting.check(self._plan, only_issues=self._path is None and not self._plan.rules)
        return self._intervals.alerts / 2

    def _find_issues(self) -> float:
        return self._finder.step(self.config)

    def _keep_failed_scores(self) -> float:
        self._score_cases.catch_up(self.config)
        return 2 * self._intervals.activity

    def _prune_progress(self) -> float:
        rules.prune_progress(self._shared.store, time.time_ns() - DAY_NS)
        return 6 * 3600
