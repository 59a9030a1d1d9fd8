"""Issues with their figures: how common each is, where it concentrates, and whether a fix has held."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from pydantic import BaseModel, Field

from spanloop_collector.services.issues.analysis import Analysis
from spanloop_collector.services.issues.figures import cause_item
from spanloop_collector.services.issues.model import Cause, Severity
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.issues import figures, scan
from spanloop_collector.store.issues.figures import IssueCounts
from spanloop_collector.store.review.causes import Status, random_reviews
from spanloop_collector.store.traces.filters import TraceFilter, time_range
from spanloop_collector.store.traces.findings import issues_of_traces
from spanloop_evals._cases import CaseIssue
from spanloop_evals._statistics import Estimate, chance_of_excess, sampled_share

_LEVEL = 0.01  # for all of an issue's values together
_LEAST_RATIO = 1.5
_MOST_CONCENTRATIONS = 3


class SinceResolved(BaseModel):
    traces: int = Field(description="Of its service, since it was resolved")
    expected: float = Field(description="How many of those would have been seen to have it, at its earlier rate")


class Issue(BaseModel):
    id: str
    title: str
    description: str
    status: Status = Field(description="One that was resolved and has come back is open")
    severity: Severity
    source: str = Field(description="detector, rule, score or notes")
    found_by: list[str] = Field(description="The detectors, or the rule or the score")
    service: str | None
    traces: int = Field(description="How many were seen. Only errors are looked for in every trace")
    users: int = Field(description="Among those traces")
    notes: int
    share: Estimate | None = Field(description="Of the matching production traces; null where no sample tells")
    priority: float = Field(description="Severity times the traces that are estimated to have it")
    first_seen_ns: int
    last_seen_ns: int
    resolved_ns: int | None
    returned: bool = Field(description="It was seen in a trace that began after it was resolved")
    since_resolved: SinceResolved | None


class Concentration(BaseModel):
    """A value that is commoner among an issue's traces than among the others, beyond chance."""

    key: str
    value: str
    in_issue: float = Field(description="The share of the issue's traces that have it")
    in_others: float
    traces: int


class Ranking:
    """A project's issues over the production traces that match a filter, as they were when this object was made."""

    def __init__(self, store: Store, project: str, where: TraceFilter | None = None, shares: bool = True) -> None:
        self._store, self._project = store, project
        self.where = (where or TraceFilter.model_validate({})).model_copy(update={"origin": "production"})
        self.analysis = Analysis(store, project)
        merged = {id: issue.cause_id for issue in self.analysis.issues for id in issue.members if id != issue.cause_id}
        has_found = any(issue.signature for issue in self.analysis.issues)
        self.counts = figures.count_issues(store, project, self.where, merged) if has_found else {}
        self.examined_ns = scan.progress(store)[0] if has_found else 0
        self._total = figures.count_traces(store, project, self.where, self.examined_ns) if has_found and shares else 0
        noted = {note.trace_id for note in self.analysis.notes if note.cause_id}
        self._noted, self._found_in_noted = (
            figures.users_and_times(store, project, noted),
            issues_of_traces(store, project, noted),
        )
        self._reviews = random_reviews(store, project) if self.analysis.causes else []

    def issues(self, status: Status | None = None) -> list[Issue]:
        """Return the issues that matching traces have, and those that people made. The open ones come first."""
        found = [self.issue(each, verified=False) for each in self.analysis.issues]
        shown = [each for each in found if (each.traces or each.source == "notes") and status in (None, each.status)]
        shown.sort(key=lambda each: (("open", "resolved", "ignored").index(each.status), -each.priority, each.id))
        return shown

    def with_proof(self, issues: list[Issue]) -> list[Issue]:
        """Fill in `since_resolved`, which takes a query for each."""
        return [self.issue(self.analysis.cause(each.id)) if each.status == "resolved" else each for each in issues]

    def issue(self, cause: Cause, verified: bool = True) -> Issue:
        found = self.counts.get(cause.cause_id, IssueCounts())
        counts = self._with_notes(cause, found)
        returned = cause.status == "resolved" and counts.last_ns > cause.status_ns
        place = cause.signature.place if cause.signature else None
        share = sampled_share(found.sampled, found.estimated, self._total) if found.sampled else None
        held = None
        if verified and place and cause.status == "resolved" and not returned:
            held = self._since_resolved(cause, place.service, found)
        return Issue(
            id=cause.cause_id,
            title=cause.name,
            description=cause.description,
            status="open" if returned else cause.status,
            severity=cause.severity,
            source=place.source if place else "notes" if cause.is_from_notes else "detector",
            found_by=list(found.detectors) or ([place.name] if place and place.name else []),
            service=place.service or None if place else None,
            traces=counts.traces,
            users=counts.users,
            notes=len(cause.notes),
            share=share if place else cause_item(cause, self._reviews).production_share,
            priority=cause.severity * max(counts.traces, counts.estimated),
            first_seen_ns=counts.first_ns,
            last_seen_ns=counts.last_ns,
            resolved_ns=cause.status_ns if cause.status == "resolved" else None,
            returned=returned,
            since_resolved=held,
        )

    def concentrations(self, cause: Cause) -> list[Concentration]:
        """Return where an issue concentrates, by Fisher's exact test with Bonferroni's correction for every value."""
        if cause.signature is None:
            return []
        place = cause.signature.place
        # It could be seen only in its own service, and a score's only where there is such a score.
        within = {
            "service": place.service or self.where.service,
            "rule": None if place.source == "detector" else place.name,
        }
        values, every, looks = figures.overlaps(
            self._store, self._project, self.where.model_copy(update=within), cause.members
        )
        others, found = every.in_all - every.in_issue, []
        for key, value, in_issue, in_all in values if others else ():
            own, theirs = in_issue / every.in_issue, (in_all - in_issue) / others
            chance = chance_of_excess(in_issue, every.in_issue, in_all - in_issue, others)
            if own > _LEAST_RATIO * theirs and chance < _LEVEL / looks and (key, value) != ("tool", place.where):
                found.append(
                    (chance, Concentration(key=key, value=value, in_issue=own, in_others=theirs, traces=in_issue))
                )
        return [each for _, each in sorted(found, key=lambda pair: pair[0])[:_MOST_CONCENTRATIONS]]

    def of_traces(self, trace_ids: Collection[str]) -> dict[str, list[CaseIssue]]:
        """Return the issues that were found in each of these traces."""
        known = {each.id: case_issue(each) for each in self.issues()}
        found = issues_of_traces(self._store, self._project, trace_ids)
        kept = {trace_id: dict.fromkeys(map(self.analysis.kept_id, ids)) for trace_id, ids in found.items()}
        return {trace_id: [known[id] for id in ids if id in known] for trace_id, ids in kept.items()}

    def _with_notes(self, cause: Cause, found: IssueCounts) -> IssueCounts:
        """Add the traces that only people's notes put in an issue. A note outlives its trace, and then dates it."""
        low, high = time_range(self.where)
        own = {
            note.trace_id: self._noted.get(note.trace_id, ("", note.at_ns))
            for note in cause.notes
            if set(cause.members).isdisjoint(self._found_in_noted.get(note.trace_id, ()))
        }
        times = [ns for ns in (found.first_ns, found.last_ns, *(ns for _, ns in own.values())) if ns]
        users = [user for user, ns in own.values() if low <= ns < high]
        return replace(
            found,
            traces=found.traces + len(users),
            users=max(found.users, len(set(users) - {""})),
            first_ns=min(times, default=0),
            last_ns=max(times, default=0),
        )

    def _since_resolved(self, cause: Cause, service: str, found: IssueCounts) -> SinceResolved:
        seen, before, after = figures.count_around(
            self._store, self._project, cause.members, service, found.first_ns, cause.status_ns, self.examined_ns
        )
        return SinceResolved(traces=after, expected=after * seen / max(before, seen, 1))


def case_issue(issue: Issue) -> CaseIssue:
    return CaseIssue(id=issue.id, title=issue.title, share=issue.share.value if issue.share else None)
