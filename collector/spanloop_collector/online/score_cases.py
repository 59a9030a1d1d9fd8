"""Cases from the traces that fail an outside score, for each `[scores.NAME]` that names a dataset.

A score may come before its trace or long after it, so a trace is looked at when either has arrived. How far that has
come is stored, and going over a trace twice changes nothing.
"""

from __future__ import annotations

import logging
import time

from spanloop_collector.online.runner import Shared
from spanloop_collector.services.datasets.from_rules import RuleContribution, record_contributions
from spanloop_collector.services.stored_traces import StoredTraces
from spanloop_collector.services.trace_cases import case_of_trace
from spanloop_collector.store import TooLarge
from spanloop_collector.store.rules.versions import SECOND_NS
from spanloop_collector.store.traces.outside_scores import last_outside_ns, newly_scored
from spanloop_collector.store.traces.scores import scores_of_traces
from spanloop_collector.store.traces.summaries import position_of, set_position
from spanloop_evals._config import Config
from spanloop_evals._traces import earlier_turns

log = logging.getLogger(__name__)

_TRACES_AT_ONCE = 20


class ScoreCases:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._store = shared, shared.store
        self._done_ns: dict[str, int] = {}
        self._kept: dict[str, set[tuple[str, int]]] = {}  # those of the last look, which the next one sees again

    def catch_up(self, config: Config) -> None:
        quiet_ns = round(config.online.quiet_seconds * SECOND_NS)
        for name, meaning in config.scores.items():
            if meaning.dataset:
                self._catch_up(meaning.project, name, meaning.dataset, quiet_ns)

    def _catch_up(self, project: str, name: str, dataset: str, quiet_ns: int) -> None:
        store, job, now_ns = self._store, f"cases of {(project, name, dataset)!r}", time.time_ns()
        if job not in self._done_ns:
            self._done_ns[job] = int(position_of(store, job) or 0)
        since_ns = max(self._done_ns[job] - round(self._shared.intervals.overlap * SECOND_NS), 0)
        scored_ns = last_outside_ns(store, project)
        if not scored_ns or max(scored_ns, self._shared.activity.traffic_ns + quiet_ns) < since_ns:
            return
        found = newly_scored(store, project, name, since_ns, quiet_ns, now_ns)
        new = [each for each in found if each not in self._kept.get(job, ())]
        for start in range(0, len(new), _TRACES_AT_ONCE):
            record_contributions(
                store, project, dataset, self._contributions(project, name, new[start:][:_TRACES_AT_ONCE])
            )
        if new:
            set_position(store, job, str(now_ns))
        self._done_ns[job], self._kept[job] = now_ns, set(found)

    def _contributions(self, project: str, name: str, ranked: list[tuple[str, int]]) -> list[RuleContribution]:
        scores = scores_of_traces(self._store, project, [trace_id for trace_id, _ in ranked])
        author, found = f"outside:{name}", []
        for trace_id, rank in ranked:
            own = [each for each in scores.get(trace_id, ()) if each.is_outside and each.rule == name]
            if not any(each.outcome == "fail" for each in own):
                found.append(RuleContribution(author, trace_id, rank))
                continue
            source = StoredTraces(self._store, project)
            try:
                traces = source.traces([trace_id])
                earlier = earlier_turns(source, traces.values()).get(trace_id, [])
            except TooLarge as error:
                log.warning("The trace %s failed the score %r, and cannot be a case: %s", trace_id, name, error)
                continue
            cases = [case_of_trace(trace, own, earlier, self._shared.base_url) for trace in traces.values()]
            found.append(RuleContribution(author, trace_id, rank, cases, earlier))
            if any(each.level == "session" for each in own):  # its case moves on to its latest trace
                found += [RuleContribution(author, turn.trace_id, rank) for turn in earlier]
        return found
