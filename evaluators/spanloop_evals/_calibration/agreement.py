"""How far one version of a judge agrees with people's labels."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, model_validator

from spanloop_evals._calibration.labelled import Labelled
from spanloop_evals._calibration.labels import Name, SpanId, TraceId
from spanloop_evals._data import preview
from spanloop_evals._evaluation import Outcome, Result
from spanloop_evals._statistics import (
    Correction,
    Estimate,
    Tally,
    corrected_rate,
    in_holdout,
    pass_rate,
    with_usual_probability,
)

_KAPPA_DRAWS = 2000


class _Judged(NamedTuple):
    item: Labelled
    result: Result
    probability: float = 1.0  # as these figures weigh it

    @property
    def verdict(self) -> bool | None:
        return {"pass": True, "fail": False}.get(self.result.outcome)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Confusion(_Record):
    """Counts of items. A positive is a pass, so a false positive is a bad output that the judge let through."""

    true_positive: int
    false_negative: int
    false_positive: int
    true_negative: int


class Agreement(_Record):
    n: int
    confusion: Confusion
    agreement: Estimate
    tpr: Estimate
    tnr: Estimate
    kappa: Estimate

    @model_validator(mode="after")
    def _rates_are_shares(self) -> Agreement:
        """Refuse impossible rates. A calibration can be posted to a collector, which then divides by them."""
        for rate in (self.agreement, self.tpr, self.tnr):
            if not 0 <= rate.low <= (rate.low if rate.value is None else rate.value) <= rate.high <= 1:
                raise ValueError("a rate lies within its interval, and that between 0 and 1")
        return self


class Finding(_Record):
    """An item on which the judge disagreed with the label, or gave no verdict."""

    id: str
    trace_id: TraceId | None
    span_id: SpanId | None
    output: str | None
    label: bool
    note: str | None
    outcome: Outcome
    reason: str | None


class Calibration(_Record):
    format: Literal[1] = 1
    evaluator: Name
    version: Name
    labels: int
    errors: int  # neither these nor the skipped are in any figure
    skipped: int
    cost_usd: float | None
    overall: Agreement
    development: Agreement
    holdout: Agreement
    representative: Agreement | None  # the labels that stand for production, weighted; the basis of a correction
    overfitted: bool  # the holdout is clearly worse, so `representative` is taken from it alone
    disagreements: list[Finding]  # never from the holdout
    unjudged: list[Finding]  # nor these


def calibrate(evaluator: str, version: str, results: Iterable[tuple[Labelled, Result]]) -> Calibration:
    rows = [_Judged(item, result) for item, result in results]
    if other := next((row.result.version for row in rows if row.result.version != version), None):
        raise ValueError(f"a calibration is of one version, {version}, but a verdict is from version {other}")
    outcomes = Counter(row.result.outcome for row in rows)
    costs = [cost for row in rows if isinstance(cost := row.result.details.get("cost_usd"), (int, float))]
    shown = [row for row in rows if not in_holdout(row.item.unit)]
    development, holdout = _agreement(shown), _agreement([row for row in rows if in_holdout(row.item.unit)])
    overfitted = holdout.agreement.high < development.agreement.low
    sample = [row for row in _representative(rows) if not overfitted or in_holdout(row.item.unit)]
    return Calibration(
        evaluator=evaluator,
        version=version,
        labels=len(rows),
        errors=outcomes["error"],
        skipped=outcomes["skipped"],
        cost_usd=sum(costs) if costs else None,
        overall=_agreement(rows),
        development=development,
        holdout=holdout,
        representative=_agreement(sample) if sample else None,
        overfitted=overfitted,
        disagreements=[_finding(row) for row in shown if row.verdict not in (None, row.item.label)],
        unjudged=[_finding(row) for row in shown if row.verdict is None],
    )


def correct(judged: Estimate, calibration: Calibration | None, version: str) -> Correction:
    """Correct a rate that this `version` of a judge found in production, where its calibration allows."""
    if calibration is None or calibration.version != version:
        return Correction(note="this version of the evaluator has not been calibrated")
    if calibration.representative is None:
        return Correction(note="the calibration has no randomly chosen labels, so it does not stand for production")
    return corrected_rate(judged, calibration.representative.tpr, calibration.representative.tnr)


def _representative(rows: Sequence[_Judged]) -> list[_Judged]:
    """Return the labels that stand for production.

    They were drawn at random from everything, or from failures and from passes with known chances on both sides.
    """
    sides = [row for row in rows if row.item.selected_by in ("failures", "passes") and row.item.probability]
    chosen = [row for row in rows if row.item.selected_by == "random"]
    chosen += sides if len({row.item.selected_by for row in sides}) == 2 else []
    probabilities = with_usual_probability([row.item.probability for row in chosen])
    return [row._replace(probability=probability) for row, probability in zip(chosen, probabilities, strict=True)]


def _agreement(rows: list[_Judged]) -> Agreement:
    cells = [
        [row for row in rows if (row.item.label, row.verdict) == cell]
        for cell in ((True, True), (True, False), (False, True), (False, False))
    ]
    agreement = _share_agreed([row for cell in cells for row in cell])
    return Agreement(
        n=agreement.n,
        confusion=Confusion(**dict(zip(Confusion.model_fields, map(len, cells), strict=True))),
        agreement=agreement,
        tpr=_share_agreed(cells[0] + cells[1]),
        tnr=_share_agreed(cells[2] + cells[3]),
        kappa=Estimate(*_kappa_with_interval(cells), agreement.n, agreement.effective_n),
    )


def _by_unit(rows: Iterable[_Judged]) -> list[tuple[float, list[_Judged]]]:
    units: dict[tuple[str, float], list[_Judged]] = defaultdict(list)
    for row in rows:
        units[row.item.unit, row.probability].append(row)
    return [(probability, members) for (_, probability), members in units.items()]


def _share_agreed(rows: list[_Judged]) -> Estimate:
    return pass_rate(
        Tally(probability, len(members), sum(row.verdict == row.item.label for row in members))
        for probability, members in _by_unit(rows)
    )


def _kappa_with_interval(cells: list[list[_Judged]]) -> tuple[float | None, float, float]:
    """Return Cohen's kappa, and the middle 95% of its posterior under Jeffreys' prior on the four cells.

    Unlike the bootstrap and the large-sample formula, this does not shrink to a point when all of a few items agree.
    """
    weights = [[len(members) / probability for probability, members in _by_unit(cell)] for cell in cells]
    totals = [sum(cell) for cell in weights]
    if (value := _kappa(*totals)) is None:
        return None, -1.0, 1.0
    everything = [weight for cell in weights for weight in cell]
    # A cell's total is a gamma variable whose shape is its effective count and whose scale is its typical weight.
    scales = [sum(w * w for w in cell or everything) / sum(cell or everything) for cell in weights]
    gamma = random.Random(0).gammavariate
    draws = sorted(
        _kappa(*(gamma(total / scale + 0.5, scale) for total, scale in zip(totals, scales, strict=True))) or 0.0
        for _ in range(_KAPPA_DRAWS)
    )
    tail = _KAPPA_DRAWS // 40
    return value, min(value, draws[tail - 1]), max(value, draws[-tail])


def _kappa(tp: float, fn: float, fp: float, tn: float) -> float | None:
    room_above_chance = (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)
    return 2 * (tp * tn - fn * fp) / room_above_chance if room_above_chance else None


def _finding(row: _Judged) -> Finding:
    subject = row.item.subject
    trace = subject.trace or (subject.session.traces[-1] if subject.session else None)
    return Finding(
        id=row.item.id,
        trace_id=(trace and trace.trace_id) or None,
        span_id=subject.span.span_id if subject.span else None,
        output=preview(subject.output) or None,
        label=row.item.label,
        note=row.item.note,
        outcome=row.result.outcome,
        reason=row.result.reason,
    )
