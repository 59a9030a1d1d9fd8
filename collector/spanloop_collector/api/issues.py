"""Issues: what is broken in the agent, ranked."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from spanloop_collector.api.analysis import RANK, Ask, Merge
from spanloop_collector.api.datasets import Counts
from spanloop_collector.http.context import CanAdminister, CanRead, CanWrite
from spanloop_collector.http.paging import DEFAULT_LIMIT, Limit, Page, page, position
from spanloop_collector.services.issues.analysis import Analysis
from spanloop_collector.services.issues.model import Description, Name, Severity
from spanloop_collector.services.issues.naming import name_issues
from spanloop_collector.services.issues.ranking import Concentration, Issue, Ranking
from spanloop_collector.services.issues.to_dataset import DEFAULT_CASES, add_issue
from spanloop_collector.store.issues.figures import examples, series
from spanloop_collector.store.review.causes import Status
from spanloop_collector.store.rules.versions import DAY_NS
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_evals._cases import CaseIssue

router = APIRouter(tags=["issues"])

_EXAMPLES = 10


class IssueQuery(TraceFilter):
    status: Status | None = Field(None, description="The issue's")  # type: ignore[assignment]
    limit: Limit = DEFAULT_LIMIT
    cursor: str | None = None


class IssueExample(BaseModel):
    trace_id: str
    span_id: str | None
    at_ns: int
    message: str


class Day(BaseModel):
    start_ns: int
    traces: int


class WholeIssue(Issue):
    concentrations: list[Concentration]
    trend: list[Day] = Field(description="The traces seen on each UTC day that has any")
    examples: list[IssueExample] = Field(description="The newest")


class IssueEdit(BaseModel, extra="forbid"):
    title: Name | None = None
    description: Description | None = None
    severity: Severity | None = None
    status: Status | None = None


class ToCases(BaseModel, extra="forbid"):
    dataset: str
    cases: int = Field(DEFAULT_CASES, ge=1, le=300, description="At most; they are chosen to differ")


class Lookup(BaseModel, extra="forbid"):
    trace_ids: list[str] = Field(max_length=10_000)


@router.get("/issues", response_model=Page[Issue])
def list_issues(access: CanRead, query: Annotated[IssueQuery, Query()]) -> Any:
    """List the issues of the matching production traces: the open ones first, by severity times frequency."""
    ranking = Ranking(access.store, access.project, query.model_copy(update={"status": None}))
    start = position(query.cursor, RANK) or 0
    found = ranking.issues(query.status)[start : start + query.limit + 1]
    return page(ranking.with_proof(found), query.limit, lambda _: start + query.limit)


@router.post("/issues/lookup")
def look_up(access: CanRead, body: Lookup) -> dict[str, list[CaseIssue]]:
    """Return the issues of each of these traces that has any."""
    return Ranking(access.store, access.project).of_traces([id for id in body.trace_ids if len(id.encode()) == 32])


@router.post("/issues/names")
def name(access: CanAdminister, body: Ask) -> dict[str, int]:
    """Ask a judge's model for the titles of up to 20 issues of rules that have none of their own."""
    return {"named": name_issues(access.store, access.project, access.online.judges, body.judge)}


@router.get("/issues/{issue_id}")
def get_issue(access: CanRead, issue_id: str, where: Annotated[TraceFilter, Query()]) -> WholeIssue:
    """Return one issue. The id of a merged one gives the issue that took it in."""
    store, project, ranking = access.store, access.project, Ranking(access.store, access.project, where)
    cause = ranking.analysis.cause(issue_id)
    found = [
        IssueExample(trace_id=each.trace_id, span_id=each.span_id or None, at_ns=each.at_ns, message=each.message)
        for each in examples(store, project, ranking.where, cause.members, _EXAMPLES)
    ]
    found += [
        IssueExample(trace_id=note.trace_id, span_id=None, at_ns=note.at_ns, message=note.text) for note in cause.notes
    ]
    days = series(store, project, ranking.where, cause.members, DAY_NS)
    return WholeIssue(
        **dict(ranking.issue(cause)),
        concentrations=ranking.concentrations(cause),
        trend=[Day(start_ns=start_ns, traces=counts[0]) for start_ns, counts in sorted(days.items())],
        examples=found[:_EXAMPLES],
    )


@router.patch("/issues/{issue_id}")
def edit_issue(access: CanWrite, issue_id: str, body: IssueEdit) -> Issue:
    """Change the fields that are given. This is how an issue is resolved, ignored or opened again."""
    Analysis(access.store, access.project).edit(issue_id, body.title, body.description, body.severity, body.status)
    if changed := body.model_dump(exclude_none=True):
        access.record("issue", issue_id, f"Changed its {' and '.join(changed)}.")
    return _current(access, issue_id)


@router.post("/issues/{issue_id}/merge")
def merge_issue(access: CanWrite, issue_id: str, body: Merge) -> Issue:
    """Make this issue part of another, which keeps its title and status and takes the higher severity."""
    Analysis(access.store, access.project).merge(issue_id, body.into)
    access.record("issue", body.into, f"Merged {issue_id} into it.")
    return _current(access, body.into)


@router.post("/issues/{issue_id}/dataset", response_model=Counts)
def add_to_dataset(access: CanWrite, issue_id: str, body: ToCases) -> Any:
    """Add a few varied traces of the issue to a dataset, as cases that `spanloop run` knows how to judge."""
    ranking = Ranking(access.store, access.project)
    cause = ranking.analysis.cause(issue_id)
    return add_issue(access.store, ranking, access.project, body.dataset, cause, body.cases, access.base_url)


def _current(access: CanRead, issue_id: str) -> Issue:
    ranking = Ranking(access.store, access.project)
    return ranking.issue(ranking.analysis.cause(issue_id))
