"""A rule's pass rate, estimated from the scores of sampled traffic.

The estimate is unbiased when, wherever a rate is assumed, every subject whose draw is under that rate has a score.
Live sampling guarantees this at the rate in force. A backfill guarantees it at its own rate, but only as far as it
has come. Beyond that point its rate would count the failures that `on_error` took without the passes around them.
"""

from __future__ import annotations

from pydantic import BaseModel

from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.rules.figures import Coverage, count_values, count_verdicts
from spanloop_collector.store.rules.versions import SECOND_NS, RuleVersion, backfills, progress, watermark
from spanloop_evals._statistics import Distribution, Estimate, Tally, distribution, pass_rate


class RatePoint(BaseModel):
    start_ns: int
    version: str
    pass_rate: Estimate


def tallies(store: Store, rule: RuleVersion, since_ns: int, until_ns: int) -> list[Tally]:
    """Return the verdicts of the evaluator's present version on what was first received in a range."""
    return count_verdicts(store, rule, _backfilled(store, rule), since_ns, until_ns, 0).get((0, rule.version), [])


def rule_numbers(store: Store, rule: RuleVersion, since_ns: int, until_ns: int) -> Distribution | None:
    """Estimate how the evaluator's values are spread over all traffic, from the same scores as its pass rate."""
    return distribution(*count_values(store, rule, _backfilled(store, rule), since_ns, until_ns))


def rate_series(store: Store, rule: RuleVersion, since_ns: int, until_ns: int, bucket_seconds: int) -> list[RatePoint]:
    """Return a point for each bucket and evaluator version that has verdicts. Buckets count from the Unix epoch."""
    found = count_verdicts(store, rule, _backfilled(store, rule), since_ns, until_ns, bucket_seconds * SECOND_NS)
    return [RatePoint(start_ns=ns, version=version, pass_rate=pass_rate(rows)) for (ns, version), rows in found.items()]


def _backfilled(store: Store, rule: RuleVersion) -> list[Coverage]:
    """Return how far each backfill has come in all of its shards, whether it is running, done or cancelled."""
    sampling = [each for each in backfills(store, rule) if not each.errors_only]
    reports = progress(store, rule.project) if sampling else []
    found = []
    for each in sampling:
        reached_ns = watermark(reports, rule.rule, each.backfill_id)
        # A backfill leaves out what had not settled when it was asked for.
        settled_by_ns = each.created_ns if reached_ns >= each.until_ns else max(reached_ns - 1, 0)
        found.append(Coverage(each.backfill_id, each.version, each.sample, each.since_ns, each.until_ns, settled_by_ns))
    return found
