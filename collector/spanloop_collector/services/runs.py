"""Experiment runs in the store: checking one that is sent, saving it with its figures, and reading it back."""

from __future__ import annotations

import re
import time
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from spanloop_collector.services.errors import Invalid, NotFound, as_invalid
from spanloop_collector.store.datasets.runs import ListedRun, StoredRun, add_run, delete_other_copies, stored_run
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.traces.times import to_ns
from spanloop_evals._experiments import Run, RunCase, Trial, build_report

_RUN_ID = r"^\w[\w.:+-]{0,199}$"
_FIGURES = {"name", "dataset", "task", "replay", "versions", "passed", "cases", "trials", "pass_rate", "interval"}


def save_run(store: Store, project: str, run: Run, purged_cases: Collection[str] = ()) -> ListedRun:
    """Store a run, and return it as lists show it. It is safe to repeat, also with more trials."""
    if not re.fullmatch(_RUN_ID, run.run_id):
        raise Invalid("run_id: up to 200 letters, digits, '_', '.', ':', '+' and '-'")
    now_ns = time.time_ns()
    with as_invalid():  # the run may hold what JSON in UTF-8 cannot
        listed = ListedRun(
            **build_report(run).model_dump(mode="json", include=_FIGURES),
            run_id=run.run_id,
            started_at=run.started_at,
            started_ns=_started_ns(run.started_at) or now_ns,
            saved_ns=now_ns,
            purged_cases=sorted(purged_cases),
        )
        add_run(store, project, run, listed)
    return listed


def _started_ns(started_at: str | None) -> int | None:
    try:
        return to_ns(datetime.fromisoformat(started_at.replace("Z", "+00:00"))) if started_at else None
    except ValueError:
        raise Invalid(f"started_at: {started_at!r:.60} is not an ISO 8601 time") from None


def get_run(store: Store, project: str, run_id: str) -> StoredRun:
    if (found := stored_run(store, project, run_id)) is None:
        raise NotFound(f"there is no run {run_id[:200]!r}")
    return found


def purge_run(store: Store, project: str, run_id: str, case_ids: Collection[str]) -> None:
    """Erase the text of these cases from a run, if it is stored.

    Outcomes and figures stay, so that the run's pass rate is still the one that was measured.
    """
    if (found := stored_run(store, project, run_id)) is None:
        return
    run, purged = found.run, {*found.purged_cases, *case_ids}
    kept = {"id", "content_hash", "tags", "difficulty", "replayable"}
    cases = [RunCase(**case.model_dump(include=kept)) if case.id in purged else case for case in run.cases]
    trials = [_without_text(trial) if trial.case_id in purged else trial for trial in run.trials]
    saved = save_run(store, project, run.model_copy(update={"cases": cases, "trials": trials}), purged)
    delete_other_copies(store, project, saved)


def _without_text(trial: Trial) -> Trial:
    results = [replace(result, reason=None, details={}) for result in trial.results]
    unanswered = [{"name": call.get("name")} for call in trial.unanswered]
    blanks = {"output": None, "reason": None, "trace_ids": [], "results": results, "unanswered": unanswered}
    return trial.model_copy(update=blanks)
