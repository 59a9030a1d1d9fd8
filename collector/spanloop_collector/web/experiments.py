"""Experiments: a run's report, two runs side by side, and one case's trials."""

from __future__ import annotations

from typing import Annotated

from fastapi import HTTPException, Query, Response

from spanloop_collector.http.paging import BY_TIME, DEFAULT_LIMIT, Limit, page, position
from spanloop_collector.services.runs import get_run
from spanloop_collector.store.admin.deletions import deleted_at
from spanloop_collector.store.datasets.runs import list_runs
from spanloop_collector.web.context import PageContext, Reading
from spanloop_collector.web.filtering import PageNumber, paged
from spanloop_collector.web.forms import page_router
from spanloop_evals._experiments import Run, build_report, compare, count_passes, explaining_trial

router = page_router()

CASES_PER_PAGE = 50
TRIALS_PER_PAGE = 10
RUNS_TO_PICK_FROM = 100

_STATUS_ORDER = ("broken", "undecided", "fixed", "unchanged")


@router.get("/experiments")
def runs(
    context: Reading, dataset: str | None = None, limit: Limit = DEFAULT_LIMIT, cursor: str | None = None
) -> Response:
    found = list_runs(context.store, context.project, limit + 1, position(cursor, BY_TIME), dataset)
    next_cursor = page(found, limit, lambda run: (run.started_ns, run.run_id))["next_cursor"]
    return context.render(
        "experiments.html", runs=found[:limit], dataset=dataset, cursor=cursor, next_cursor=next_cursor
    )


@router.get("/experiments/compare")
def comparison(
    context: Reading,
    base: str,
    new: str,
    margin: Annotated[float, Query(gt=0, lt=1)] = 0.05,
    status: str | None = None,
    page: PageNumber = 1,
) -> Response:
    old_run, new_run = _run(context, base), _run(context, new)
    found = compare(old_run, new_run, margin=margin)
    cases = sorted((c for c in found.cases if status in (None, c.status)), key=lambda c: _STATUS_ORDER.index(c.status))
    return context.render(
        "comparison.html",
        comparison=found,
        base=build_report(old_run),
        new=build_report(new_run),
        slots=(old_run.by_case(), new_run.by_case()),
        inputs={case.id: case.last_turn or case.input for case in new_run.cases},
        explaining_trial=explaining_trial,
        only=status,
        **paged(cases, page, CASES_PER_PAGE),
    )


@router.get("/experiments/runs/{run_id}")
def run_page(context: Reading, run_id: str, page: PageNumber = 1) -> Response:
    run = _run(context, run_id)
    slots = run.by_case()
    cases = sorted(run.cases, key=lambda case: count_passes(slots[case.id]))
    recent = list_runs(context.store, context.project, RUNS_TO_PICK_FROM)
    place = next((place for place, row in enumerate(recent) if row.run_id == run_id), len(recent))
    later, earlier = recent[:place], recent[place + 1 :]
    return context.render(
        "experiment.html",
        report=build_report(run),
        slots=slots,
        explaining_trial=explaining_trial,
        others=later + earlier,
        base=next((row for row in earlier + later[::-1] if row.dataset == run.dataset), None),
        **paged(cases, page, CASES_PER_PAGE),
    )


@router.get("/experiments/runs/{run_id}/case")
def case_page(context: Reading, run_id: str, id: str, base: str | None = None, page: PageNumber = 1) -> Response:
    shown = [_run(context, each) for each in (base, run_id) if each]
    case = next((case for case in shown[-1].cases if case.id == id), None)
    if case is None:
        raise HTTPException(404, f"this run has no case “{id[:200]}”")
    trials = range(max(run.trials_per_case for run in shown))
    sides = [(run, run.by_case().get(id, [])) for run in shown]
    is_erased = id in get_run(context.store, context.project, run_id).purged_cases
    is_deleted = bool(deleted_at(context.store, context.project, case.source_trace_id or ""))
    return context.render(
        "trials.html",
        case=case,
        sides=sides,
        is_erased=is_erased,
        is_deleted=is_deleted,
        **paged(trials, page, TRIALS_PER_PAGE),
    )


def _run(context: PageContext, run_id: str) -> Run:
    return get_run(context.store, context.project, run_id).run
