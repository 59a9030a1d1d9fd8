"""A calibration as a person reads it."""

from __future__ import annotations

from collections.abc import Sequence

from spanloop_evals._calibration.agreement import Agreement, Calibration, Finding
from spanloop_evals._render import Summary, SummaryTable
from spanloop_evals._statistics import Estimate, too_weak


def calibration_document(calibration: Calibration, notes: Sequence[str] = ()) -> Summary:
    overall, representative = calibration.overall, calibration.representative
    parts = {"all": overall, "development": calibration.development, "holdout": calibration.holdout}
    if representative is not None and representative != overall:
        parts["for production (weighted)"] = representative
    matrix = overall.confusion
    cost = "" if calibration.cost_usd is None else f" Cost: ${calibration.cost_usd:.4f}."
    return Summary(
        f"{calibration.evaluator}, version {calibration.version}",
        [
            f"Labels: {calibration.labels}. Verdicts: {overall.n}. In no figure below: "
            f"{calibration.errors} judge errors, {calibration.skipped} skipped.{cost}"
        ],
        [
            SummaryTable(
                ["", "judged pass", "judged fail"],
                [
                    ["labelled pass", str(matrix.true_positive), str(matrix.false_negative)],
                    ["labelled fail", str(matrix.false_positive), str(matrix.true_negative)],
                ],
            ),
            SummaryTable(
                ["95% intervals", *parts],
                [list(row) for row in zip(_FIGURES, *map(_figures, parts.values()), strict=True)],
            ),
            SummaryTable(
                ["disagreement", "label", "output", "the judge's reason", "note"], _rows(calibration.disagreements)
            ),
            SummaryTable(["no verdict", "label", "output", "why", "note"], _rows(calibration.unjudged)),
        ],
        ["The holdout's examples are never shown, so tune the rubric on those above.", _use(calibration), *notes],
    )


_FIGURES = ("verdicts", "agreement", "true positive rate", "true negative rate", "Cohen's kappa")


def _figures(part: Agreement) -> list[str]:
    rates = [_estimate(rate, ".1%") for rate in (part.agreement, part.tpr, part.tnr)]
    return [str(part.n), *rates, _estimate(part.kappa, ".2f")]


def _estimate(estimate: Estimate, spec: str) -> str:
    if estimate.value is None:
        return "undefined"
    return f"{estimate.value:{spec}} ({estimate.low:{spec}} to {estimate.high:{spec}})"


def _rows(findings: list[Finding]) -> list[list[str]]:
    return [
        [each.id, "pass" if each.label else "fail", each.output or "", each.reason or "", each.note or ""]
        for each in findings
    ]


def _use(calibration: Calibration) -> str:
    overfitted = ""
    if calibration.overfitted:
        overfitted = "The holdout is clearly worse: the rubric may be fitted to the other labels. "
    if calibration.representative is None:
        return f"{overfitted}No label is marked as chosen at random, so this cannot correct a production pass rate."
    if why := too_weak(calibration.representative.tpr, calibration.representative.tnr):
        return f"{overfitted}This cannot correct a production pass rate: {why}."
    return f"{overfitted}This can correct a production pass rate for the judge's errors."
