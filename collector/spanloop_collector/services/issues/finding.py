"""What is wrong with a trace, from the detectors, its scores and its votes, and the issue of each finding."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from spanloop_collector.services.trace_cases import failure_of
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.review.causes import CauseChange, add_cause_change, cause_changes
from spanloop_collector.store.traces.feedback import StoredFeedback
from spanloop_collector.store.traces.findings import Occurrence, first_occurrences
from spanloop_collector.store.traces.scores import StoredScore
from spanloop_evals._cases import failure_signature, is_from_crash
from spanloop_evals._data import preview
from spanloop_evals._issues import DETECTORS, ERRORS, Finding, Grouper, Signature
from spanloop_evals._traces import Trace

_MESSAGE_CHARS = 400
_RELEARN_SECONDS = 5  # at most so often are other processes' issues read, and only when a failure is unknown
_GUARDRAIL_SEVERITY, _SCORE_SEVERITY = 4, 2


class Evidence(NamedTuple):
    service: str | None
    name: str  # the agent's
    trace: Trace | None  # None where it was not read
    detected: Sequence[Finding] = ()
    content_chance: float = 0  # of a trace having its content read
    scores: Sequence[StoredScore] = ()
    votes: Sequence[StoredFeedback] = ()


def occurrences_in(evidence: Evidence) -> list[Occurrence]:
    """Return a trace's failures, as yet without their issues. A failure that only follows from an error is left out."""
    found = [_detected(each, evidence) for each in evidence.detected]
    crash = next((each.message for each in evidence.detected if each.detector == "crash"), None)
    failed_spans = {each.span_id for each in evidence.detected if each.detector in ERRORS}
    spans = {span.span_id: span for span in evidence.trace.spans} if evidence.trace else {}
    for score in (score for score in evidence.scores if score.outcome == "fail"):
        failure = failure_of(score, spans.get(score.span_id or ""))
        if not score.guardrail and (is_from_crash(failure, crash) or (score.span_id and score.span_id in failed_spans)):
            continue
        if score.is_outside:
            # People's comments differ too much to tell issues apart.
            signature, chance = Signature.of("score", score.rule, evidence.service, "", score.category or ""), 1.0
        else:
            signature = failure_signature(failure, evidence.service)
            chance = (score.probability or 0) if score.selected_by == "hash" else 0
        severity = _GUARDRAIL_SEVERITY if score.guardrail else _SCORE_SEVERITY
        message = preview(score.reason or score.value, _MESSAGE_CHARS)
        found.append(Occurrence("", signature, "", score.span_id or "", message, severity, chance))
    if not crash and (down := [vote for vote in evidence.votes if not vote.passed]):
        found.append(_detected(Finding("thumbs_down", evidence.name, None, down[0].comment or ""), evidence))
    return found


def _detected(finding: Finding, evidence: Evidence) -> Occurrence:
    is_always_seen = finding.detector in (*ERRORS, "thumbs_down")
    return Occurrence(
        issue="",
        signature=finding.signature(evidence.service),
        detector=finding.detector,
        span_id=finding.span_id or "",
        message=preview(finding.message, _MESSAGE_CHARS),
        severity=DETECTORS[finding.detector].severity,
        chance=1 if is_always_seen else evidence.content_chance,
    )


class Grouping:
    """Gives failures their issues, for all the threads of one process.

    There is no lock between processes. The same pattern gets the same id in each, and where two have begun issues for
    patterns that are only alike, the next to read them merges the later into the earlier.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._groupers: dict[str, Grouper] = {}
        self._learnt_at: dict[str, float] = {}

    def assign(self, project: str, found: Sequence[Occurrence]) -> list[Occurrence]:
        with self._lock:
            grouper = self._groupers.setdefault(project, Grouper())
            is_due = time.monotonic() - self._learnt_at.get(project, -_RELEARN_SECONDS) >= _RELEARN_SECONDS
            may_be_others = self._store.location.is_shared or project not in self._learnt_at
            if is_due and may_be_others and not all(grouper.knows(each.signature) for each in found):
                grouper.learn((each.issue, each.signature) for each in first_occurrences(self._store, project))
                self._learnt_at[project] = time.monotonic()
            assigned = [grouper.assign(each.signature) for each in found]
            if grouper.merges:
                self._store_merges(project, grouper.merges)
                grouper.merges.clear()
            pairs = zip(found, assigned, strict=True)
            return [each._replace(issue=grouper.kept(id), signature=stored) for each, (id, stored) in pairs]

    def _store_merges(self, project: str, merges: list[tuple[str, str]]) -> None:
        merged = {change.cause_id for change in cause_changes(self._store, project) if change.merged_into}
        for id, into in merges:
            if id not in merged:
                add_cause_change(self._store, project, CauseChange(id, time.time_ns(), merged_into=into))
