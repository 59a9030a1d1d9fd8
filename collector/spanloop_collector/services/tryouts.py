"""Trying a rule in the pages: on what, at what cost, and how its verdicts stand against people's labels.

A verdict is kept under its evaluator's version, so nothing is paid for twice. What is in the holdout is judged only for
a calibration, and is never listed.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from spanloop_collector.services.stored_traces import StoredTraces
from spanloop_collector.store.admin.edits import list_edits
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.review.calibrations import put_calibration
from spanloop_collector.store.review.labels import StoredLabel, list_labels
from spanloop_collector.store.rules.tryouts import TriedVerdict, list_verdicts
from spanloop_collector.store.rules.versions import SECOND_NS
from spanloop_collector.store.traces.filters import TraceFilter
from spanloop_collector.store.traces.listing import find_trace_ids
from spanloop_evals._calibration import (
    Agreement,
    Label,
    Labelled,
    calibrate,
    consensus,
    item_of,
    labelled_item,
    labelled_targets,
)
from spanloop_evals._config import EvaluatorInfo, Rule
from spanloop_evals._data import preview
from spanloop_evals._evaluation import EvaluationTarget, Evaluator, Result, Subject
from spanloop_evals._experiments import narrowing, targets_among
from spanloop_evals._judge import expected_cost
from spanloop_evals._statistics import in_holdout
from spanloop_evals._traces import Span, Trace

Choice = Literal["recent", "known", "calibration"]  # "known" is what has been labelled, or tried with any version

RECENT = 20
MAX_LABELS = 2000  # the newest

_SEARCHED = 1000
_PRICED = 5  # so many targets are read for an estimate
_SILENT_NS = 600 * SECOND_NS  # then a tryout's collector is taken to have stopped


class Cost(NamedTuple):
    verdicts: int  # at most
    tokens: int
    usd: float | None


class Progress(NamedTuple):
    is_running: bool = False
    is_calibration: bool = False
    problem: str | None = None


class Tryout:
    """One version of a rule, with the verdicts and labels that the store had when this object was made."""

    def __init__(self, store: Store, rule: Rule, info: EvaluatorInfo) -> None:
        self._store, self._rule, self._info = store, rule, info
        # This is read first, so that a tryout which is said to be done has all of its verdicts here.
        self._last_events = list_edits(store, rule.project, "tryout", rule.name)[-1:]
        self.verdicts = list_verdicts(store, rule.project, rule.name)
        self.labels = [
            each for each in list_labels(store, rule.project, MAX_LABELS, rule=rule.name) if each.passed is not None
        ]
        self._done = {item for item, each in self.of_version(info.version).items() if each.outcome != "error"}

    def of_version(self, version: str) -> dict[str, TriedVerdict]:
        return {each.item: each for each in self.verdicts if each.version == version}

    def targets(self, choice: Choice) -> Iterator[EvaluationTarget]:
        """Yield what is chosen and has no verdict from this version yet. One trace or session is read at a time."""
        source, rule, parameters = StoredTraces(self._store, self._rule.project), self._rule, self._info.parameters
        if choice == "recent":
            ids = find_trace_ids(self._store, rule.project, TraceFilter.model_validate(narrowing(rule)), _SEARCHED)
            ids = [id for id in ids if rule.level == "session" or not (in_holdout(id) or id in self._done)]
            found = targets_among(source, rule, parameters, ids)
        else:
            found = (
                each for _, each in labelled_targets(source, self._wanted(choice), rule.level, parameters, Counter())
            )
        return islice(self._new(found, choice), RECENT if choice == "recent" else None)

    def cost(self, choice: Choice, evaluator: Evaluator | None) -> Cost:
        """Estimate what `targets` would cost from the first few, without asking a model."""
        first = islice(self.targets(choice), _PRICED)
        costs = [expected_cost(evaluator, each.subject()) if evaluator else (0, None) for each in first]
        count = len(costs) if len(costs) < _PRICED else RECENT if choice == "recent" else len(self._wanted(choice))
        prices, scale = [usd for _, usd in costs if usd is not None], count / max(len(costs), 1)
        tokens = round(sum(tokens for tokens, _ in costs) * scale)
        return Cost(count, tokens, sum(prices) * scale if len(prices) == len(costs) else None)

    def marks(self) -> dict[str, Labelled]:
        """Return people's verdict on each item outside the holdout: the majority's."""
        votes = (labelled_item(each, *_item(each), Subject()) for each in self.labels)
        return {each.id: each for each in consensus(votes)[0] if not in_holdout(each.unit)}

    def agreement(self, versions: Sequence[str]) -> list[Agreement]:
        """Return each version's agreement with people, on the items that all of the versions have judged."""
        each = [self.of_version(version) for version in versions]
        shared = [item for id, item in self.marks().items() if all(_is_verdict(own.get(id)) for own in each)]
        return [
            calibrate(self._info.name, version, [(item, self._result(own[item.id])) for item in shared]).development
            for version, own in zip(versions, each, strict=True)
        ]

    def store_calibration(self) -> bool:
        """Calibrate this version on the verdicts that it has given, and tell whether there were any."""
        source, rule = StoredTraces(self._store, self._rule.project), self._rule
        found = labelled_targets(source, self.labels, rule.level, (), Counter())
        items, _ = consensus(labelled_item(label, *item_of(target), _outline(target)) for label, target in found)
        own = self.of_version(self._info.version)
        results = [(item, self._result(own[item.id])) for item in items if item.id in own]
        calibration = calibrate(self._info.name, self._info.version, results)
        if calibration.overall.n:
            put_calibration(self._store, rule.project, calibration, rule.name)
        return bool(calibration.overall.n)

    def progress(self) -> Progress:
        if not self._last_events:
            return Progress()
        (last,) = self._last_events
        is_calibration = last.body["choice"] == "calibration"
        if "problem" in last.body:
            return Progress(False, is_calibration, last.body["problem"])
        if time.time_ns() - max([last.at_ns, *(each.at_ns for each in self.verdicts)]) > _SILENT_NS:
            return Progress(False, is_calibration, "the collector stopped before it was done")
        return Progress(True, is_calibration)

    def _wanted(self, choice: Choice) -> list[Label]:
        tried = [
            Label(trace_id=each.trace_id, span_id=each.span_id or None, session_id=each.session_id or None, passed=True)
            for each in self.verdicts
        ]
        found = {_item(each): each for each in [*self.labels, *(tried if choice == "known" else ())]}
        return [
            each
            for (id, unit), each in found.items()
            if id not in self._done and (choice != "known" or not in_holdout(unit))
        ]

    def _new(self, targets: Iterator[EvaluationTarget], choice: Choice) -> Iterator[EvaluationTarget]:
        seen = set(self._done)
        for target in targets:
            id, unit = item_of(target)
            if id not in seen and (choice == "calibration" or not in_holdout(unit)):
                seen.add(id)
                yield target

    def _result(self, verdict: TriedVerdict) -> Result:
        said = {"outcome": verdict.outcome, "reason": verdict.reason, "details": {"cost_usd": verdict.cost_usd}}
        return Result(evaluator=self._info.name, version=verdict.version, **said)  # type: ignore[arg-type]


def verdict_of(target: EvaluationTarget, result: Result, cost_usd: float | None) -> TriedVerdict:
    item, unit = item_of(target)
    return TriedVerdict(
        version=result.version,
        item=item,
        unit=unit,
        trace_id=target.trace.trace_id,
        span_id=target.span.span_id if target.span else "",
        session_id=unit if target.level == "session" else "",
        earlier_ids=[turn.trace_id for turn in target.earlier],
        at_ns=time.time_ns(),
        outcome=result.outcome,
        reason=result.reason or "",
        cost_usd=cost_usd,
    )


def _item(label: Label | StoredLabel) -> tuple[str, str]:
    unit = label.session_id or label.trace_id
    return f"{unit}/{label.span_id}" if label.span_id else unit, unit


def _is_verdict(verdict: TriedVerdict | None) -> bool:
    return verdict is not None and verdict.outcome in ("pass", "fail")


def _outline(target: EvaluationTarget) -> Subject:
    """Return only what a calibration keeps of a target, since thousands of whole traces would not fit in memory."""
    id, span = target.trace.trace_id, target.span
    output = preview((span or target.trace).output)
    return Subject(output=output, trace=Trace(trace_id=id), span=span and Span(trace_id=id, span_id=span.span_id))
