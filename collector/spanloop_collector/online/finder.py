"""Examining settled traces for issues, in one shard.

As with rules, nothing is queued (see `sweeps`). Three cursors move through receipt time, and meet each trace that got a
span, a score or a vote. A trace is examined whole, and its row says which arrival it has taken in, so meeting it again
costs little. The detectors are our own code, so they run in this process.
"""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from spanloop_collector.online.runner import Shared
from spanloop_collector.services.issues.finding import Evidence, occurrences_in
from spanloop_collector.services.stored_traces import MAX_WORK_BYTES, StoredTraces
from spanloop_collector.store import Damaged, StoreError, TooCostly, TooLarge
from spanloop_collector.store.engine.batches import in_portions
from spanloop_collector.store.issues import scan
from spanloop_collector.store.issues.scan import Arrival
from spanloop_collector.store.rules.versions import SECOND_NS
from spanloop_collector.store.traces.feedback import feedback_of
from spanloop_collector.store.traces.findings import Candidate, examined, put_findings
from spanloop_collector.store.traces.scores import scores_of_traces
from spanloop_collector.store.traces.spans import iter_traces
from spanloop_collector.store.traces.summaries import catch_up
from spanloop_evals._config import Config
from spanloop_evals._issues import ERRORS, Finding, detect
from spanloop_evals._traces import SPAN_BYTES, Trace, earlier_turns, in_sample

log = logging.getLogger(__name__)

PAGE = 2000  # traces

_STRETCH_NS = 10 * SECOND_NS
_PORTION_BYTES = 16 * 2**20
_BUSY_SPANS_A_SECOND, _SHARE_WHEN_BUSY = 3000, 0.04  # senders come first, and what is put off is done afterwards


@dataclass(slots=True)
class _Cursor:
    after: tuple[int, str]
    stretch_ns: int = _STRETCH_NS  # of one page; it doubles over thin traffic
    moved_at: float = 0


class Finder:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._store = shared, shared.store
        self._cursors: list[_Cursor] = []
        self._arrived_ns, self._asked_at = 0, 0.0
        self._stored = 0, 0
        self.changed_ns = time.time_ns()  # when something was last found, or may have been before this process began

    def step(self, config: Config) -> float:
        """Examine one page for each cursor that has one, and return the seconds until the next step."""
        store, intervals, started = self._store, self._shared.intervals, time.monotonic()
        if not self._cursors:
            self._stored = scan.progress(store, self._shared.shard)
            self._cursors = [_Cursor((self._stored[1], "")) for _ in range(3)]
        quiet, rootless = (round(seconds * SECOND_NS) for seconds in config.online.waits("trace"))
        every = max(min(quiet / SECOND_NS / 3, 3 * intervals.activity), intervals.activity)
        now_ns = catch_up(store, leisurely=True)
        if started - self._asked_at >= every:
            self._arrived_ns, self._asked_at = scan.last_arrival_ns(store, self._arrived_ns), started
        if not self._arrived_ns:  # on an empty store, the cursors would set out from 1970
            return every
        # An insert is stamped a moment before it can be read.
        waits = quiet + SECOND_NS // 2, rootless + SECOND_NS, rootless + round(intervals.overlap * SECOND_NS)
        is_behind = False
        for cursor, wait_ns, pause in zip(self._cursors, waits, (0, intervals.recheck, intervals.recheck), strict=True):
            limit_ns = min(now_ns - wait_ns, self._arrived_ns)
            if cursor.after[0] <= limit_ns and started - cursor.moved_at >= pause and not is_behind:
                is_behind = self._advance(cursor, limit_ns, config, takes_rootless=cursor is not self._cursors[0])
                cursor.moved_at = 0 if is_behind else started
        reached = self._cursors[0].after[0], self._cursors[-1].after[0]
        if reached != self._stored:
            scan.put_progress(store, self._shared.shard, *reached, time.time_ns())
            self._stored = reached
        took = time.monotonic() - started
        if (is_behind or took > every * _SHARE_WHEN_BUSY) and self._senders_are_busy():
            return min(took / _SHARE_WHEN_BUSY, 30)
        return 0 if is_behind else every

    def _senders_are_busy(self) -> bool:
        return scan.spans_since(self._store, time.time_ns() - 3 * SECOND_NS) > 3 * _BUSY_SPANS_A_SECOND

    def _advance(self, cursor: _Cursor, limit_ns: int, config: Config, takes_rootless: bool) -> bool:
        """Examine a cursor's next page, and tell whether it has more at once."""
        store = self._store
        if not cursor.after[0]:
            cursor.after = min(scan.first_arrival_ns(store, 0) or limit_ns, limit_ns), ""
        high_ns = min(limit_ns, cursor.after[0] + cursor.stretch_ns)
        page = scan.arrivals(store, self._shared.shard, cursor.after, high_ns, config.issues.sample, PAGE)
        by_project = defaultdict(list)
        for arrival in page:
            by_project[arrival.project].append(arrival)
        for project, arrivals in by_project.items():
            self._examine(project, arrivals, limit_ns, config, takes_rootless)
        is_full = len(page) == PAGE
        cursor.after = page[-1][:2] if is_full else (high_ns + 1, "")
        cursor.stretch_ns = (
            max(cursor.stretch_ns // 2, SECOND_NS)
            if is_full
            else 2 * cursor.stretch_ns
            if high_ns < limit_ns
            else _STRETCH_NS
        )
        return is_full or high_ns < limit_ns

    def _examine(
        self, project: str, arrivals: list[Arrival], settled_ns: int, config: Config, takes_rootless: bool
    ) -> None:
        store, rate = self._store, config.issues.sample
        known = examined(store, project, [each.trace_id for each in arrivals])
        new = {
            id: at_ns
            for at_ns, id, _, is_failure in arrivals
            for seen_ns, had_any in [known.get(id, (0, False))]
            if at_ns > seen_ns and (is_failure or had_any)
        }
        due = [
            each
            for each in scan.candidates(store, project, new)
            if each.last_ns <= settled_ns and (takes_rootless or not each.rootless)
        ]
        if not due:
            return
        ids = [each.trace_id for each in due]
        scores = scores_of_traces(store, project, ids)
        votes = feedback_of(store, project, ids) if rate and "thumbs_down" in config.issues.detectors else {}

        def is_read(each: Candidate) -> bool:
            on_a_span = any(score.span_id and score.outcome == "fail" for score in scores.get(each.trace_id, ()))
            return on_a_span or (rate > 0 and (each.has_errors or in_sample(each.trace_id, rate)))

        found = []
        for each, trace in self._with_traces(project, due, {each.trace_id for each in due if is_read(each)}):
            detected = self._detect(project, trace, config) if trace and rate else []
            id = each.trace_id
            evidence = Evidence(each.service, each.name, trace, detected, rate, scores.get(id, ()), votes.get(id, ()))
            found.append((each, max(new[id], each.last_ns), occurrences_in(evidence)))
        assigned = iter(self._shared.grouping.assign(project, [one for _, _, of_trace in found for one in of_trace]))
        put_findings(store, project, [(each, ns, [next(assigned) for _ in of_trace]) for each, ns, of_trace in found])
        if any(of_trace for _, _, of_trace in found):
            self.changed_ns = time.time_ns()

    def _with_traces(
        self, project: str, due: list[Candidate], wanted: set[str]
    ) -> Iterator[tuple[Candidate, Trace | None]]:
        """Yield each candidate, with its trace if that is wanted and can be read. Few traces are held at a time."""
        left = {each.trace_id: each for each in due}
        sizes = {id: left[id].bytes + left[id].span_count * SPAN_BYTES for id in sorted(wanted)}
        portions = list(in_portions(sizes, sizes.__getitem__, _PORTION_BYTES))
        while portions:
            ids = portions.pop()
            try:
                for trace, _ in iter_traces(
                    self._store, project, {id: sizes[id] for id in ids}, most_bytes=MAX_WORK_BYTES
                ):
                    yield left.pop(trace.trace_id), trace
            except (TooLarge, TooCostly, Damaged) as error:
                if len(ids) == 1:
                    log.warning("The detectors cannot read the trace %s: %s", ids[0], error)
                portions += [[id] for id in ids if id in left and len(ids) > 1]
        yield from ((each, None) for each in left.values())

    def _detect(self, project: str, trace: Trace, config: Config) -> list[Finding]:
        detectors = config.issues.detectors
        if not in_sample(trace.trace_id, config.issues.sample):
            detectors = [name for name in detectors if name in ERRORS]

        def earlier() -> list[Trace]:
            return earlier_turns(StoredTraces(self._store, project), [trace]).get(trace.trace_id, [])

        try:
            return detect(trace, detectors, earlier)
        except Exception as error:  # one odd trace must not hold up all the rest
            if isinstance(error, StoreError) and not isinstance(error, TooCostly | Damaged):
                raise
            log.warning("The detectors failed on the trace %s: %s", trace.trace_id, type(error).__name__)
            return detect(trace, set(detectors) & set(ERRORS)) if isinstance(error, TooLarge) else []
