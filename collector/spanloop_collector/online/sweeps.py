"""How a rule finds its due work.

Nothing is queued, because a queue would have to be written together with the spans, and ClickHouse has no
transactions. Work is derived from what is stored, in two steps. `scan.candidates` cheaply lists the traces or sessions
whose last span was received in a stretch of time. `targets.due` then decides exactly which of those need a score.
The second step ignores what already has one, so going over a stretch twice is harmless.

A sweep is a cursor that moves through receipt time. A rule has up to three for live traffic:

1. One stays the quiet time behind the clock, and so meets each trace just as it settles.
2. One stays the longer wait of a rootless trace behind, and takes only those.
3. The last stays further behind still and goes over everything again, because a slow insert can become visible after
   the first two have passed its time.

Only the last cursor is stored, as the rule's watermark. After a restart all three resume from there, so nothing is
missed. A late span has a new receipt time, which brings its trace before the cursors again. A backfill is one more
sweep, over a range in the past, with a watermark of its own.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from spanloop_collector.online.plan import LiveRule
from spanloop_collector.settings import Intervals
from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules import scan, targets
from spanloop_collector.store.rules import versions as rules
from spanloop_collector.store.rules.results import mark_as_sampled
from spanloop_collector.store.rules.scan import Candidate, LastActivity
from spanloop_collector.store.rules.targets import DueTarget
from spanloop_collector.store.rules.versions import DAY_NS, SECOND_NS, Backfill, Progress, Shard, WidestSelection

PAGE = 2000

_STRETCH_NS = 60 * SECOND_NS
_LATE_NS = 7 * DAY_NS  # a late span's trace fell under a version no older than this
_SAVE_SECONDS = 30
_BACKFILL_PAGE_SECONDS = 2


@dataclass(slots=True)
class Sweep:
    after: tuple[int, str]  # everything up to this time of receipt and subject has been dealt with
    wait_ns: int = 0
    every_seconds: float = 0
    only: str | None = None
    backfill: Backfill | None = None
    next_at: float = 0
    stretch_ns: int = _STRETCH_NS  # of one page; it doubles over thin traffic
    behind: bool = False

    def limit_ns(self, activity: LastActivity) -> int:
        """Return how far the cursor may go. It stops at the last known arrival, so an idle collector runs no query."""
        return self.backfill.until_ns - 1 if self.backfill else min(time.time_ns() - self.wait_ns, activity.traffic_ns)


class Sweeps:
    def __init__(self, store: Store, live: LiveRule, shard: Shard, intervals: Intervals) -> None:
        self._intervals = intervals
        self.blocked = False
        self.last_error = ""
        self._last_error_ns = 0
        self._store, self._live, self._rule, self._shard = store, live, live.stored, shard
        self._sweeps: list[Sweep] = []
        self._backfills: list[Sweep] = []
        self._backfills_seen_ns = 0
        self._widest = WidestSelection(0)
        self._saved: tuple[int, bool, str] | None = None
        self._saved_at = 0.0

    def ready(self, activity: LastActivity) -> list[Sweep]:
        if not self._sweeps:
            self._resume()
        if activity.backfill_ns > self._backfills_seen_ns:
            self._find_backfills()
            self._backfills_seen_ns = activity.backfill_ns
        now = time.monotonic()
        live = [each for each in self._sweeps if each.next_at <= now and each.after[0] <= each.limit_ns(activity)]
        return live + self._backfills[:1]

    def seconds_to_next(self) -> float:
        now = time.monotonic()
        return min([self._intervals.tick, *(each.next_at - now for each in self._sweeps if each.next_at > now)])

    def page(self, sweep: Sweep, activity: LastActivity) -> Iterator[list[DueTarget]]:
        """Yield the next due targets. The cursor moves only once the caller has scored them without an exception."""
        started, limit_ns = time.monotonic(), sweep.limit_ns(activity)
        high_ns = min(limit_ns, sweep.after[0] + sweep.stretch_ns)
        if sweep is self._sweeps[-1]:  # a process with a newer file may have widened the rule
            self._widest = rules.widest_selection(self._store, self._rule, sweep.after[0] - _LATE_NS)
        widest, size = self._widest, PAGE
        if sweep.backfill:
            widest, size = WidestSelection(sweep.backfill.sample), self._backfill_page()
        # The last sweep is there to find what was not known in time, so it always asks.
        is_prompt = not sweep.backfill and sweep is not self._sweeps[-1]
        found = []
        if not (is_prompt and activity.had_none(sweep.after[0], high_ns, rootless=sweep.only == "rootless")):
            found = scan.candidates(
                self._store, self._rule, widest, self._shard, sweep.after, high_ns, sweep.wait_ns, size, sweep.only
            )
        yield self._due(sweep, found)
        if sweep.backfill and not sweep.backfill.errors_only:
            mark_as_sampled(self._store, sweep.backfill, [each.subject for each in found])
        full = len(found) == size
        sweep.after = found[-1][:2] if full else (high_ns + 1, "")
        sweep.behind = full or high_ns < limit_ns
        sweep.stretch_ns = 2 * sweep.stretch_ns if sweep.behind and not full else _STRETCH_NS
        sweep.next_at = 0 if sweep.behind else started + sweep.every_seconds
        if sweep.backfill and (found or not sweep.behind):
            self._write(sweep.backfill.backfill_id, sweep.after[0])
            self._backfills = [each for each in self._backfills if each is not sweep or each.behind]

    def note(self, error: str | None, blocked: bool) -> None:
        if error is not None:
            self.last_error, self._last_error_ns = error[:2000], time.time_ns()
        self.blocked = blocked
        with contextlib.suppress(StoreError):  # the next step saves it
            self.save()

    def save(self) -> None:
        if not self._sweeps:
            return
        state = self._sweeps[-1].after[0], self.blocked, self.last_error
        urgent = self._saved is None or state[1:] != self._saved[1:]
        if urgent or (state != self._saved and time.monotonic() - self._saved_at > _SAVE_SECONDS):
            self._write("", state[0])
            self._saved, self._saved_at = state, time.monotonic()

    def _backfill_page(self) -> int:
        """Return the size of a backfill's page. Live traffic waits for each page, so a slow rule's are short."""
        rule = self._live.source.rule
        size = 4 * rule.concurrency if self._live.info.is_judge else PAGE // 4
        if rule.max_per_minute:
            size = min(size, math.ceil(rule.max_per_minute / self._shard.of * _BACKFILL_PAGE_SECONDS / 60))
        return size

    def _due(self, sweep: Sweep, found: list[Candidate]) -> list[DueTarget]:
        if sweep.backfill:
            return targets.due_in_backfill(self._store, self._rule, sweep.backfill, [each.subject for each in found])
        due = []
        for group in ([each for each in found if each.listed_ns], [each for each in found if not each.listed_ns]):
            subjects, listed_ns = [each.subject for each in group], min((each.listed_ns for each in group), default=0)
            due += targets.due(self._store, self._rule, subjects, time.time_ns(), listed_ns, self._widest.thumbs_down)
        return due

    def _resume(self) -> None:
        store, rule, intervals = self._store, self._rule, self._intervals
        done_ns = rules.watermark(rules.progress(store, rule.project), rule.rule, shard=self._shard)
        after = done_ns or rules.first_in_force(store, rule), ""
        self._widest = rules.widest_selection(store, rule, after[0] - _LATE_NS)

        def trailing(wait_ns: int, only: str | None = None) -> Sweep:
            # A query costs the same for one trace as for hundreds, and matters less after a long wait.
            return Sweep(after, wait_ns, min(max(wait_ns / SECOND_NS / 30, intervals.sweep), intervals.recheck), only)

        rootless = [] if rule.level == "session" else [trailing(rule.rootless_quiet_ns, "rootless")]
        recheck = Sweep(after, rule.rootless_quiet_ns + round(intervals.overlap * SECOND_NS), intervals.recheck)
        self._sweeps = [trailing(rule.quiet_ns), *rootless, recheck]

    def _find_backfills(self) -> None:
        marks = rules.progress(self._store, self._rule.project)
        self._backfills = [
            Sweep((max(done_ns, each.since_ns), ""), only="errors" if each.errors_only else None, backfill=each)
            for each in rules.backfills(self._store, self._rule)
            if not each.cancelled
            and (done_ns := rules.watermark(marks, each.rule, each.backfill_id, self._shard)) < each.until_ns
        ]

    def _write(self, job: str, watermark_ns: int) -> None:
        report = Progress(
            project=self._rule.project,
            rule=self._rule.rule,
            job=job,
            shard=self._shard.number,
            shards=self._shard.of,
            watermark_ns=watermark_ns,
            blocked=self.blocked,
            last_error=self.last_error,
            last_error_ns=self._last_error_ns,
        )
        rules.add_progress(self._store, report)
