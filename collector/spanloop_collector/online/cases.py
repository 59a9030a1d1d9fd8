"""What a rule's results mean for its datasets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from spanloop_collector.online.jobs import Job
from spanloop_collector.online.plan import LiveRule
from spanloop_collector.services.datasets.from_rules import RuleContribution, cases_by_issue, record_contributions
from spanloop_collector.services.issues.finding import Evidence, Grouping, occurrences_in
from spanloop_collector.services.stored_traces import StoredTraces, TraceCache
from spanloop_collector.services.trace_cases import case_of_trace
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.results import score_history
from spanloop_collector.store.traces.scores import StoredScore
from spanloop_evals._cases import case_id
from spanloop_evals._config import Rule
from spanloop_evals._evaluation import needs_earlier_turns
from spanloop_evals._issues import ERRORS, detect
from spanloop_evals._traces import agent_view, earlier_turns


@dataclass(frozen=True, slots=True)
class _SubjectVerdict:
    """All that the rule says of one trace or session, once the new scores are stored."""

    job: Job
    failures: list[StoredScore]
    kept: bool  # it passed, and is in the regression set's share
    rank: int
    scored_trace_ids: set[str]  # a session's case can be on any turn that was once its last


def record_cases(
    store: Store,
    cache: TraceCache,
    grouping: Grouping,
    live: LiveRule,
    base_url: str,
    scored: list[tuple[Job, StoredScore]],
) -> None:
    """Add, replace or withdraw the cases of newly scored targets.

    Call this before storing the scores. A crash between the two repeats both, and this is safe to repeat.
    """
    rule = live.source.rule
    if not rule.dataset and not rule.regression_dataset:
        return
    verdicts = _subject_verdicts(store, live, scored)
    issues = _issues_with_room(store, grouping, rule, verdicts) if rule.cases_per_issue else None

    def is_case(each: _SubjectVerdict) -> bool:
        return bool(each.failures and rule.dataset) and (issues is None or each.job.target.trace.trace_id in issues)

    wanted = [each.job.target for each in verdicts if each.kept or is_case(each)]
    turns = {target.trace.trace_id: target.earlier for target in wanted}
    if not needs_earlier_turns(rule.level, live.info.parameters):
        turns = {**earlier_turns(StoredTraces(store, rule.project, cache), [target.trace for target in wanted])}

    contributions: dict[str, list[RuleContribution]] = defaultdict(list)
    for each in verdicts:
        trace = each.job.target.trace
        earlier = turns.get(trace.trace_id, ())
        for dataset in filter(None, {rule.dataset, rule.regression_dataset}):
            belongs = (is_case(each) and dataset == rule.dataset) or (each.kept and dataset == rule.regression_dataset)
            cases = [case_of_trace(trace, each.failures, earlier, base_url)] if belongs else []
            veto = bool(each.failures) and dataset != rule.dataset
            issue = issues.get(trace.trace_id) if issues else None
            contributions[dataset].append(
                RuleContribution(rule.name, trace.trace_id, each.rank, cases, earlier, veto, issue)
            )
            if rule.level == "session":  # its case moves on to its latest trace
                former = {*each.scored_trace_ids, *(turn.trace_id for turn in each.job.target.earlier)}
                contributions[dataset] += [
                    RuleContribution(rule.name, id, each.rank) for id in former - {trace.trace_id}
                ]
    for dataset, of_dataset in contributions.items():
        record_contributions(store, rule.project, dataset, of_dataset)


def _issues_with_room(store: Store, grouping: Grouping, rule: Rule, verdicts: list[_SubjectVerdict]) -> dict[str, str]:
    """Return the issue of each failed trace that is to be a case, as its issue has fewer than `cases_per_issue`."""
    failed = {each.job.target.trace.trace_id: each for each in verdicts if each.failures}
    if not failed:
        return {}
    firsts = []
    for each in failed.values():
        trace = each.job.target.trace
        found = occurrences_in(Evidence(trace.service, trace.name, trace, detect(trace, ERRORS), scores=each.failures))
        firsts.append(next((one for one in found if not one.detector), found[0]))
    held, issues = cases_by_issue(store, rule.project, str(rule.dataset), rule.name), {}
    for trace_id, found_one in zip(failed, grouping.assign(rule.project, firsts), strict=True):
        cases = held.setdefault(found_one.issue, set())
        if case_id(trace_id) in cases or len(cases) < (rule.cases_per_issue or 0):
            cases.add(case_id(trace_id))
            issues[trace_id] = found_one.issue
    return issues


def _subject_verdicts(store: Store, live: LiveRule, scored: list[tuple[Job, StoredScore]]) -> list[_SubjectVerdict]:
    """Return the verdict on each subject whose cases may change.

    An error or a skip for want of budget says nothing about the agent, so the target's result before it still holds.
    """
    rule = live.source.rule
    jobs = {score.subject: job for job, score in scored if score.is_conclusive}
    # A trace's other spans may have been scored a moment ago, or not be among those that a backfill retries.
    stored = [] if rule.level == "trace" else score_history(store, live.stored, list(jobs))
    old, new = _by_subject(stored), _by_subject(score for _, score in scored)
    verdicts = []
    for subject, job in jobs.items():
        history, target = old[subject] + new[subject], job.due
        failures = _failures(history)
        undecided = not all(score.is_conclusive for score in _latest(history))
        if undecided and not failures and not _failures(old[subject]):
            continue
        passed = {score.outcome for score in _latest(history)} - {"skipped"} == {"pass"} and not undecided
        drawn = target.selected_by == "hash" and target.draw < target.probability * rule.regression_share
        # The spans that a rule looks at can pass in a trace that crashed.
        kept = bool(rule.regression_dataset) and drawn and passed and not agent_view(job.target.trace).error
        rank = max(score.scored_ns for score in history)
        verdicts.append(_SubjectVerdict(job, failures, kept, rank, {score.trace_id for score in history}))
    return verdicts


def _by_subject(scores: Iterable[StoredScore]) -> dict[str, list[StoredScore]]:
    found = defaultdict(list)
    for score in scores:
        found[score.subject].append(score)
    return found


def _latest(history: Iterable[StoredScore]) -> list[StoredScore]:
    """Return the last score of each target of one subject."""
    return list({score.span_id: score for score in history}.values())


def _failures(history: Iterable[StoredScore]) -> list[StoredScore]:
    latest = _latest(score for score in history if score.is_conclusive)
    return sorted((score for score in latest if score.outcome == "fail"), key=lambda score: score.span_id or "")
