"""Issues, ranked, with the notes that wait to be grouped; and one issue."""

from __future__ import annotations

from collections import defaultdict
from typing import Annotated, Any

from fastapi import Form, Response

from spanloop_collector.services.errors import ServiceError
from spanloop_collector.services.issues.analysis import Analysis
from spanloop_collector.services.issues.figures import count_unexplained
from spanloop_collector.services.issues.model import SEVERITIES, Cause
from spanloop_collector.services.issues.naming import name_issues
from spanloop_collector.services.issues.ranking import Ranking
from spanloop_collector.services.issues.rubric import rubric_for, short_name
from spanloop_collector.services.issues.to_dataset import DEFAULT_CASES
from spanloop_collector.store.admin.edits import list_edits
from spanloop_collector.store.issues import figures
from spanloop_collector.store.review.causes import Note, Status, random_reviews
from spanloop_collector.store.traces import browse, metrics
from spanloop_collector.store.traces.previews import previews_by_id
from spanloop_collector.web.charts import Point, Timeline, rate_point
from spanloop_collector.web.context import Administering, PageContext, Reading, Writing
from spanloop_collector.web.filtering import Filter, Filtered, PageNumber, paged
from spanloop_collector.web.forms import page_router
from spanloop_evals._render import counted
from spanloop_evals._statistics import sampled_share

router = page_router()

MOST_ISSUES = 200
NOTES_PER_PAGE = 50
TRACES_PER_PAGE = 20

_DONE: dict[Status, str] = {
    "open": "The issue is open.",
    "resolved": "Resolved. Production will show whether the fix holds.",
    "ignored": "Ignored. It raises no alert, and is listed apart.",
}


@router.get("/issues")
@router.get("/causes")
def issues(context: Reading, chosen: Filtered, show: Status = "open", page: PageNumber = 1) -> Response:
    store, project = context.store, context.project
    ranking, reviews = Ranking(store, project, chosen.where), random_reviews(store, project)
    analysis, every = ranking.analysis, ranking.issues()
    suggested: dict[str, list[Note]] = defaultdict(list)
    for note in analysis.notes:
        if note.suggestion:
            suggested[note.suggestion.name.casefold()].append(note)
    return context.render(
        "issues.html",
        chosen=chosen,
        names=browse.recent_names(store, project),
        show=show,
        every=every,
        issues=ranking.with_proof([issue for issue in every if issue.status == show][:MOST_ISSUES]),
        notes=len(analysis.notes),
        **paged([note for note in analysis.notes if not (note.cause_id or note.suggestion)], page, NOTES_PER_PAGE),
        suggested=[
            (analysis.named(name), notes) for name, notes in sorted(suggested.items(), key=lambda s: -len(s[1]))
        ],
        random=len(reviews),
        unexplained=count_unexplained(analysis.notes, reviews),
        judges=list(context.online.judges),
        severities=SEVERITIES,
    )


@router.post("/issues/names")
def name(context: Administering) -> Response:
    try:
        named = name_issues(context.store, context.project, context.online.judges, None)
    except ServiceError as error:
        return context.redirect("/issues", str(error)[0].upper() + str(error)[1:])
    return context.redirect("/issues", f"The model named {counted(named, 'issue')}.")


@router.get("/issues/{cause_id}")
@router.get("/causes/{cause_id}")
def issue_page(context: Reading, cause_id: str, chosen: Filtered, page: PageNumber = 1) -> Response:
    store, project = context.store, context.project
    ranking = Ranking(store, project, chosen.where)
    cause = ranking.analysis.cause(cause_id)
    if cause.cause_id != cause_id:
        return context.redirect(f"/issues/{cause.cause_id}", f"That issue was merged into “{cause.name}”.")
    offset, issue = (page - 1) * TRACES_PER_PAGE, ranking.issue(cause)
    found = {
        each.trace_id: each
        for each in figures.examples(store, project, ranking.where, cause.members, TRACES_PER_PAGE, offset)
    }
    rows = list(dict.fromkeys([*cause.trace_ids[offset : offset + TRACES_PER_PAGE], *found]))
    counts = ranking.counts.get(cause_id)
    return context.render(
        "issue.html",
        chosen=chosen,
        issue=issue,
        rows=rows,
        page=page,
        page_size=TRACES_PER_PAGE,
        total=max(len(cause.trace_ids), counts.traces if counts else 0),
        found=found,
        notes=[note for note in cause.notes if note.trace_id in rows],
        traces=previews_by_id(store, project, rows),
        concentrations=ranking.concentrations(cause),
        trend=_trend(context, chosen, ranking, cause) if counts else None,
        others=[other for other in ranking.issues()[:MOST_ISSUES] if other.id != cause_id],
        rubric=rubric_for(cause, context.caller, context.online.judges),
        short_name=short_name(cause),
        edits=list_edits(store, project, "issue", cause_id),
        datasets=browse.dataset_names(store, project),
        most_cases=DEFAULT_CASES,
        severities=SEVERITIES,
    )


@router.post("/issues/{cause_id}/status")
def set_status(context: Writing, cause_id: str, status: Annotated[Status, Form()]) -> Response:
    Analysis(context.store, context.project).edit(cause_id, status=status)
    context.record("issue", cause_id, f"Marked it as {status}.")
    return context.redirect(f"/issues/{cause_id}", _DONE[status])


def _trend(context: PageContext, chosen: Filter, ranking: Ranking, cause: Cause) -> dict[str, Any]:
    """Return a chart of the issue's share of each stretch of time, in which a stretch with none of it is a zero."""
    store, project = context.store, context.project
    timeline = Timeline(chosen, browse.extent(store, project) or (0, 0), most_buckets=16)
    seen = figures.series(store, project, ranking.where, cause.members, timeline.bucket_seconds * 10**9)
    totals = {row.start_ns or 0: row for row in metrics.series(store, project, ranking.where, timeline.bucket_seconds)}
    counts = ranking.counts[cause.cause_id]
    if not counts.sampled:  # its traces were all chosen for failing, so they can only be counted
        return timeline.chart(
            "count",
            timeline.series(
                "Seen", "bar", "fail", seen, lambda each: Point(each[0], f"{each[0]:,}"), issue=cause.cause_id
            ),
        )

    def point(row: metrics.TraceFigures) -> Point:
        traces, sampled, estimated = seen.get(row.start_ns or 0, (0, 0, 0))
        share = sampled_share(sampled, estimated, row.traces, counts.estimated / counts.sampled)
        return rate_point(share.value, (share.low, share.high), f"seen in {traces:,} of {counted(row.traces, 'trace')}")

    return timeline.chart("share", timeline.series("Share", "line", "fail", totals, point, issue=cause.cause_id))
