"""`spanloop rules try`: a rule run in this process on a collector's recent traces, with nothing saved."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from spanloop_evals._client import CollectorTraces
from spanloop_evals._config import Rule, describe_evaluator
from spanloop_evals._evaluation import EvaluationTarget, Evaluator, Result, evaluate, needs_earlier_turns
from spanloop_evals._traces import Trace, TraceSource, earlier_turns, session_turns

MAX_TRACES_SEARCHED = 2000  # for the targets to try a rule on


async def try_rule(rule: Rule, evaluator: Evaluator, targets: Sequence[EvaluationTarget]) -> list[Result]:
    """Evaluate the targets in this process, within the rule's deadline, concurrency and rate."""
    slots, timeout = asyncio.Semaphore(rule.concurrency), describe_evaluator(rule, evaluator).timeout_seconds

    async def result_of(place: int, target: EvaluationTarget) -> Result:
        await asyncio.sleep(place * 60 / rule.max_per_minute if rule.max_per_minute else 0)
        async with slots:
            return await evaluate(evaluator, target.subject(evaluator.parameters), timeout_seconds=timeout)

    return await asyncio.gather(*(result_of(place, target) for place, target in enumerate(targets)))


def recent_targets(source: CollectorTraces, rule: Rule, parameters: Collection[str]) -> Iterator[EvaluationTarget]:
    """Yield what the rule would judge at a sample of 1, newest first."""
    items = islice(source.client.items("/traces", 100, **narrowing(rule)), MAX_TRACES_SEARCHED)
    return targets_among(source, rule, parameters, (item["trace_id"] for item in items))


def targets_among(
    source: TraceSource, rule: Rule, parameters: Collection[str], trace_ids: Iterable[str]
) -> Iterator[EvaluationTarget]:
    """Yield what the rule would judge of these traces, or of their sessions."""
    sessions_seen = set()
    for trace in (trace for id in trace_ids for trace in source.traces([id]).values()):
        if rule.level != "session":
            yield from _targets_in_trace(source, rule, trace, parameters)
        elif (session_id := trace.session_id) and session_id not in sessions_seen:
            sessions_seen.add(session_id)
            ids = source.session_trace_ids([session_id], None)[session_id]
            turns = session_turns(source, [session_id]).get(session_id)
            if turns and rule.where.matches_traces(list(source.traces(ids).values())):
                yield EvaluationTarget("session", turns[-1], turns[:-1])


def _targets_in_trace(
    source: TraceSource, rule: Rule, trace: Trace, parameters: Collection[str]
) -> Iterator[EvaluationTarget]:
    earlier = earlier_turns(source, [trace])[trace.trace_id] if needs_earlier_turns(rule.level, parameters) else []
    if rule.level == "span":
        yield from (EvaluationTarget("span", trace, earlier, span) for span in rule.where.select_spans(trace))
    elif rule.where.matches_traces([trace]):
        yield EvaluationTarget("trace", trace, earlier)


def narrowing(rule: Rule) -> dict[str, str]:
    """Return a filter that some trace of each target meets, so that few others are fetched."""
    conditions = rule.where.conditions
    if rule.level == "span":
        conditions = [(key, value) for key, value in conditions if key not in ("service", "version", "name", "kind")]
    elif rule.level == "session":  # each key may hold in a different trace
        conditions = conditions[:1]
    return {**dict(conditions), "origin": "production"}
