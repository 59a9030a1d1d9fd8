"""How a rule finds its due work.

Nothing is queued, because a queue would have to be written together with the spans, and ClickHouse has no
transactions. Work is derived from what is stored, in two steps. `scan.candidates` cheaply lists the traces or sessions
whose last span was received in a stretch of time. `targets.due` then decides exactly which of those need a score.
The second step ignores what already has one, so going over a stretch twice is harmless.

A sweep is a cursor that moves through receipt time. A rule has up to four for live traffic:

1. One keeps up with the clock, and takes only the traces that their SDK has declared complete.
2. One stays the quiet time behind the clock, and so meets each trace just as it settles.
3. One stays the longer wait of a rootless trace behind, and takes only those.
4. The last stays further behind still and goes over everything again, because a slow insert can become visible after
   the others have passed its time.

All rules move their cursors by the same steps, so one search serves them all (see `due_work`).

Only the last cursor is stored, as the rule's watermark. After a restart all of them resume from there, so nothing is
missed. A late span has a new receipt time, which brings its trace before the cursors again. A backfill is one more
sweep, over a range in the past, with a watermark of its own.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from spanloop_collector.online.due_work import KEEP_SECONDS, PAGE, Cursor, DueWork, Found
from spanloop_collector.online.plan import LiveRule
from spanloop_collector.settings import Intervals
from spanloop_collector.store import StoreError
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules import scan, targets
from spanloop_collector.store.rules import versions as rules
from spanloop_collector.store.rules.results import mark_as_sampled
from spanloop_collector.store.rules.scan import LastActivity, Only
from spanloop_collector.store.rules.targets import DueTarget
from spanloop_collector.store.rules.versions import DAY_NS, SECOND_NS, Backfill, Progress, Shard, WidestSelection
from spanloop_collector.store.traces.summaries import catch_up

_STRETCH_NS = 60 * SECOND_NS
_LATE_NS = 7 * DAY_NS  # a late span's trace fell under a version no older than this
_SAVE_SECONDS = 30
_BACKFILL_PAGE_SECONDS = 2


@dataclass(eq=False, slots=True)
class Sweep:
    after: tuple[int, str]  # everything up to this time of receipt and subject has been dealt with
    wait_ns: int = 0
    step_ns: int = 1  # it stops only at multiples of this
    only: Only | None = None
    backfill: Backfill | None = None
    stretch_ns: int = _STRETCH_NS  # of one page; it doubles over thin traffic
    behind: bool = False

    def limit_ns(self, activity: LastActivity) -> int:
        """Return how far the cursor may go. It stops at the last known arrival, so an idle collector runs no query."""
        if self.backfill:
            return self.backfill.until_ns - 1
        return min((activity.as_of_ns - self.wait_ns) // self.step_ns * self.step_ns, activity.traffic_ns)


class Sweeps:
    def __init__(self, store: Store, live: LiveRule, shard: Shard, intervals: Intervals, due_work: DueWork) -> None:
        self._intervals = intervals
        self.blocked = False
        self.last_error = ""
        self._last_error_ns = 0
        self._store, self._live, self._rule, self._shard = store, live, live.stored, shard
        self._due_work = due_work
        self._sweeps: list[Sweep] = []
        self._backfills: list[Sweep] = []
        self._backfills_seen_ns = 0
        self._widest, self._widest_at = WidestSelection(0), 0.0
        self._lately: dict[
            tuple[str, str], tuple[int, float]
        ] = {}  # by target: its last receipt, and when it was scored
        self._saved: tuple[int, bool, str] | None = None
        self._saved_at = 0.0

    def ready(self, activity: LastActivity) -> list[Sweep]:
        if not self._sweeps:
            self._resume()
        if activity.backfill_ns > self._backfills_seen_ns:
            self._find_backfills()
            self._backfills_seen_ns = activity.backfill_ns
        return [each for each in self._sweeps if each.after[0] <= each.limit_ns(activity)] + self._backfills[:1]

    def page(self, sweep: Sweep, activity: LastActivity) -> Iterator[list[DueTarget]]:
        """Yield the next due targets. The cursor moves only once the caller has scored them without an exception."""
        limit_ns = sweep.limit_ns(activity)
        high_ns = min(limit_ns, sweep.after[0] + sweep.stretch_ns)
        if sweep.backfill:
            found, subjects = self._in_backfill(sweep, sweep.backfill, high_ns)
        else:
            found = self._in_live_traffic(sweep, activity, high_ns)
        yield found.due
        if sweep.backfill and not sweep.backfill.errors_only:
            mark_as_sampled(self._store, sweep.backfill, subjects)
        sweep.after, sweep.behind = found.after, found.is_full or found.after[0] <= limit_ns
        sweep.stretch_ns = 2 * sweep.stretch_ns if high_ns < limit_ns and not found.is_full else _STRETCH_NS
        if not sweep.backfill:
            self._stand(sweep)
        elif subjects or not sweep.behind:
            self._write(sweep.backfill.backfill_id, sweep.after[0])
            self._backfills = [each for each in self._backfills if each is not sweep or each.behind]

    def note_scored(self, scored: list[DueTarget]) -> None:
        """Remember targets whose scores have been stored, since a search from before that still has them as due."""
        now = time.monotonic()
        while self._lately and now - self._lately[oldest := next(iter(self._lately))][1] > 2 * KEEP_SECONDS:
            del self._lately[oldest]
        for target in scored:
            self._lately.pop(key := (target.subject, target.span_id), None)
            self._lately[key] = target.last_ns, now

    def close(self) -> None:
        for sweep in self._sweeps:
            self._due_work.leave(sweep)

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

    def _in_backfill(self, sweep: Sweep, backfill: Backfill, high_ns: int) -> tuple[Found, list[str]]:
        store, size, widest = self._store, self._backfill_page(), WidestSelection(backfill.sample)
        catch_up(store)
        page = scan.candidates(store, self._rule, widest, self._shard, sweep.after, high_ns, 0, size, sweep.only)
        subjects, is_full = [each.subject for each in page], len(page) == size
        due = targets.due_in_backfill(store, self._rule, backfill, subjects)
        return Found(due, page[-1][:2] if is_full else (high_ns + 1, ""), is_full), subjects

    def _in_live_traffic(self, sweep: Sweep, activity: LastActivity, high_ns: int) -> Found:
        # The last sweep is there to find what was not known in time, so it always asks.
        if sweep is not self._sweeps[-1] and activity.had_none(sweep.after[0], high_ns, sweep.only):
            return Found([], (high_ns + 1, ""), is_full=False)
        # A process with a newer file may have widened the rule. The last sweep is far enough behind to learn of it.
        if not self._widest_at or time.monotonic() - self._widest_at > self._intervals.overlap / 2:
            self._read_widest()
        self._stand(sweep)
        found = self._due_work.next_page(sweep, high_ns, activity.as_of_ns)
        lately = self._lately
        return found._replace(
            due=[each for each in found.due if lately.get((each.subject, each.span_id), (0,))[0] < each.last_ns]
        )

    def _stand(self, sweep: Sweep) -> None:
        rule = self._rule
        waits = rule.quiet_ns, rule.rootless_quiet_ns
        cursor = Cursor(rule.project, rule.level, waits, sweep.wait_ns, sweep.only, sweep.after)
        self._due_work.stand(sweep, rule, self._widest, cursor)

    def _read_widest(self) -> None:
        since_ns = self._sweeps[-1].after[0] - _LATE_NS
        self._widest, self._widest_at = rules.widest_selection(self._store, self._rule, since_ns), time.monotonic()

    def _resume(self) -> None:
        store, rule, intervals = self._store, self._rule, self._intervals
        done_ns = rules.watermark(rules.progress(store, rule.project), rule.rule, shard=self._shard)
        after, recheck_ns = (done_ns or rules.first_in_force(store, rule), ""), round(intervals.recheck * SECOND_NS)

        def trailing(wait_ns: int, only: Only | None = None) -> Sweep:
            # A query costs the same for one trace as for hundreds, and matters less after a long wait.
            return Sweep(after, wait_ns, min(max(wait_ns // 30, 1), recheck_ns), only)

        self._sweeps = [
            *([trailing(0, "complete")] if rule.is_prompt else []),
            trailing(rule.quiet_ns),
            *([] if rule.level == "session" else [trailing(rule.rootless_quiet_ns, "rootless")]),
            Sweep(after, rule.rootless_quiet_ns + round(intervals.overlap * SECOND_NS), recheck_ns),
        ]

    def _find_backfills(self) -> None:
        marks = rules.progress(self._store, self._rule.project)
        self._backfills = [
            Sweep((max(done_ns, each.since_ns), ""), only="errors" if each.errors_only else "past", backfill=each)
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
