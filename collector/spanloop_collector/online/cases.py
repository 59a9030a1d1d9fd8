"""What a rule's results mean for its datasets."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from spanloop_collector.online.jobs import Job
from spanloop_collector.online.plan import LiveRule
from spanloop_collector.services.datasets.from_rules import RuleContribution, record_contributions
from spanloop_collector.services.stored_traces import StoredTraces, TraceCache
from spanloop_collector.services.trace_cases import case_of_trace
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.results import scores_of_subjects
from spanloop_collector.store.traces.scores import StoredScore
from spanloop_evals._evaluation import needs_earlier_turns
from spanloop_evals._traces import earlier_turns


@dataclass(frozen=True, slots=True)
class _Standing:
    """All that the rule says of one trace or session, once the new scores are stored."""

    job: Job
    failures: list[StoredScore]
    kept: bool  # it passed, and is in the regression set's share
    rank: int


def record_cases(
    store: Store, cache: TraceCache, live: LiveRule, base_url: str, scored: list[tuple[Job, StoredScore]]
) -> None:
    """Call before storing the scores: a crash between the two repeats both, and this is safe to repeat."""
    rule = live.source.rule
    if not rule.dataset and not rule.regression_dataset:
        return
    standings = _standings(store, live, scored)
    wanted = [each.job.scene for each in standings if each.kept or (each.failures and rule.dataset)]
    turns = {scene.trace.trace_id: scene.earlier for scene in wanted}
    if not needs_earlier_turns(rule.level, live.identity.parameters):
        turns = {**earlier_turns(StoredTraces(store, rule.project, cache), [scene.trace for scene in wanted])}

    parts: dict[str, list[RuleContribution]] = defaultdict(list)
    for each in standings:
        trace, replaced = each.job.scene.trace, each.job.target["scored_trace_id"]
        earlier = turns.get(trace.trace_id, ())
        for dataset in filter(None, {rule.dataset, rule.regression_dataset}):
            belongs = (each.failures and dataset == rule.dataset) or (each.kept and dataset == rule.regression_dataset)
            cases = [case_of_trace(trace, each.failures, earlier, base_url)] if belongs else []
            veto = bool(each.failures) and dataset != rule.dataset
            parts[dataset].append(RuleContribution(rule.name, trace.trace_id, each.rank, cases, earlier, veto))
            if rule.level == "session":  # its case moves on to its latest trace
                former = {replaced, *(turn.trace_id for turn in each.job.scene.earlier)} - {"", trace.trace_id}
                parts[dataset] += [RuleContribution(rule.name, id, each.rank) for id in former]
    for dataset, its_parts in parts.items():
        record_contributions(store, rule.project, dataset, its_parts)


def _standings(store: Store, live: LiveRule, scored: list[tuple[Job, StoredScore]]) -> list[_Standing]:
    rule = live.source.rule
    jobs = {score.subject: job for job, score in scored}
    # A trace's other spans may have been scored a moment ago, or not be among those that a backfill retries.
    others = scores_of_subjects(store, live.stored, list(jobs)) if rule.level == "span" else []
    by_subject: dict[str, dict[str | None, StoredScore]] = defaultdict(dict)
    for score in [*others, *(score for _, score in scored)]:
        by_subject[score.subject][score.span_id] = score
    standings = []
    for subject, job in jobs.items():
        scores, target = by_subject[subject].values(), job.target
        outcomes = {score.outcome for score in scores} - {"skipped"}
        drawn = target["selected_by"] == "hash" and target["draw"] < target["probability"] * rule.regression_share
        failures = sorted((score for score in scores if score.outcome == "fail"), key=lambda score: score.span_id or "")
        kept = bool(rule.regression_dataset) and drawn and outcomes == {"pass"}
        standings.append(_Standing(job, failures, kept, max(score.scored_ns for score in scores)))
    return standings
