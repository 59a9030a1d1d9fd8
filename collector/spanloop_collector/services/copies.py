"""Finding the copies of a trace's or a user's data: cases, runs of those cases, and the traces of their trials."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from spanloop_collector.services.trace_cases import cases_of_traces
from spanloop_collector.store.admin.deletions import Holders
from spanloop_collector.store.datasets import holders
from spanloop_collector.store.datasets.changes import changes_to
from spanloop_collector.store.datasets.holders import TrialTurn
from spanloop_collector.store.datasets.runs import stored_copies
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.spans import get_traces
from spanloop_evals._cases import Case, case_id

Placed = tuple[str, str]  # a dataset's name or a run's id, and the id of a case in it

_ID_FROM_TRACE = re.compile(case_id("([0-9a-f]{32})"))


@dataclass(slots=True)
class Copies:
    in_datasets: set[Placed] = field(default_factory=set)
    in_runs: set[Placed] = field(default_factory=set)  # whether the run is stored, or only its trials' traces are
    trial_traces: set[str] = field(default_factory=set)  # never production's

    def holders(self) -> Holders:
        return Holders(_by_place(self.in_datasets), _by_place(self.in_runs))


def find_copies(
    store: Store, project: str, trace_ids: Collection[str], user_id: str | None = None, known: Copies | None = None
) -> Copies:
    """Return all that still holds data of these traces or this user, apart from the traces themselves.

    `known` names cases that an earlier search found, through links that may have been deleted since.
    """
    search = _Search(store, project, set(trace_ids), {user_id} if user_id else set(), known or Copies())
    # A trial's trace can itself have been added to a dataset and run, so go on until no new trace turns up.
    while not (found := search.once()).trial_traces <= search.traces:
        search.traces |= found.trial_traces
    found.trial_traces.difference_update(trace_ids)
    found.in_runs |= {(turn.run_id, turn.case_id) for turn in search.turns if turn.trace_id in found.trial_traces}
    return found


@dataclass(slots=True)
class _Search:
    store: Store
    project: str
    traces: set[str]
    users: set[str]
    known: Copies
    turns: set[TrialTurn] = field(default_factory=set)

    def once(self) -> Copies:
        store, project = self.store, self.project
        cases = holders.cases_holding(store, project, self.traces, self.users)
        cases |= holders.cases_holding(store, project, case_ids=_ids(self.known.in_datasets)) & self.known.in_datasets
        # A copy in a file or a run no longer names its earlier turns, but still has the id that its trace gave it.
        # Only such an id means the same case wherever it is found.
        named = _ids(cases | self._in_stored_runs(set())[0]).union(map(case_id, self.traces))
        from_traces = set(filter(_ID_FROM_TRACE.fullmatch, named))
        from_traces |= self._later_turns(from_traces)
        cases |= holders.cases_holding(store, project, case_ids=from_traces)
        in_runs, listed = self._in_stored_runs(from_traces)

        self.turns |= holders.trial_turns(store, project, case_id=from_traces, trace_id=self.traces)
        trials = in_runs | self.known.in_runs | self._trials_by_input(cases)
        trials |= {(turn.run_id, turn.case_id) for turn in self.turns}
        of_runs = holders.trial_turns(store, project, run_id={run_id for run_id, _ in trials})
        self.turns |= {turn for turn in of_runs if (turn.run_id, turn.case_id) in trials}
        # The baseline of a shadow run lists production's traces as those of its trials.
        traces = holders.experiment_traces(store, project, listed) | {turn.trace_id for turn in self.turns}
        return Copies(cases, in_runs, traces)

    def _in_stored_runs(self, case_ids: set[str]) -> tuple[set[Placed], set[str]]:
        """Return the cases of stored runs that hold the data, and the trace ids that their trials list."""
        known = _by_place(self.known.in_runs)
        held, listed = set(), set()
        for run_id in holders.runs_holding(self.store, self.project, self.traces, self.users, case_ids) | known.keys():
            for found in stored_copies(self.store, self.project, run_id):
                wanted = case_ids.union(known.get(run_id, ())).difference(found.purged_cases)
                ids = {trial.case_id for trial in found.run.trials if self.traces.intersection(trial.trace_ids)}
                for case in found.run.cases:
                    if case.id in wanted or case.source_trace_id in self.traces or case.user_id in self.users:
                        ids.add(case.id)
                held |= {(run_id, id) for id in ids}
                listed |= {id for trial in found.run.trials if trial.case_id in ids for id in trial.trace_ids}
        return held, listed

    def _later_turns(self, already: set[str]) -> set[str]:
        """Return the ids of cases that were run, and that have one of the traces as an earlier turn.

        A shadow run's cases are in no dataset, so if the run was not stored, only their session leads to them.
        """
        sessions = holders.sessions_of(self.store, self.project, self.traces)
        run = {turn.case_id for turn in holders.trial_turns(self.store, self.project, session_id=sessions)} - already
        sources = [match[1] for match in map(_ID_FROM_TRACE.fullmatch, run) if match]
        made = cases_of_traces(self.store, self.project, sources, base_url="")
        return {one.case.id for one in made if self.traces.intersection(one.trace_ids)}

    def _trials_by_input(self, cases: set[Placed]) -> set[Placed]:
        """Return the trials of cases whose ids a person chose, with no need for their run to be stored.

        Another dataset may use the same id, so a trial must also have the case's user and input.
        """
        inputs = defaultdict(list)
        for dataset, ids in _by_place(case for case in cases if not _ID_FROM_TRACE.fullmatch(case[1])).items():
            for changes in changes_to(self.store, self.project, dataset, ids).values():
                for case in (Case.model_validate(json.loads(change.body)) for change in changes if change.body):
                    inputs[case.id, case.context.user_id or ""].append(case.input)
        turns = holders.trial_turns(self.store, self.project, case_id={id for id, _ in inputs})
        roots = {turn.trace_id: [turn.span_id] for turn in turns}
        read = get_traces(self.store, self.project, list(roots), only=roots)
        return {
            (turn.run_id, turn.case_id)
            for turn in turns
            if turn.trace_id in read and read[turn.trace_id].input in inputs.get((turn.case_id, turn.user_id), ())
        }


def _ids(cases: Iterable[Placed]) -> set[str]:
    return {id for _, id in cases}


def _by_place(cases: Iterable[Placed]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for place, id in sorted(cases):
        found[place].append(id)
    return dict(found)
