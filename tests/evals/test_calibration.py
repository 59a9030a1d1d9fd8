import asyncio
import json
import random

import pytest

from spanloop_evals import evaluator, stats
from spanloop_evals._calibration import agreement
from spanloop_evals._calibration.agreement import calibrate, correct
from spanloop_evals._calibration.label_files import LabelFile
from spanloop_evals._calibration.labelled import Labelled, consensus, judge_all
from spanloop_evals._data.tables import TableError
from spanloop_evals._evaluation.runner import EvaluatorError, Result
from spanloop_evals._evaluation.subjects import Subject
from spanloop_evals._statistics.holdout import in_holdout
from spanloop_evals._statistics.rates import Tally, pass_rate

JUDGED = pass_rate([Tally(1, 1, 1, 800), Tally(1, 1, 0, 200)])


def judged(name, label, outcome, **fields):
    item = Labelled(id=name, unit=fields.pop("unit", name), label=label, **fields)
    return item, Result(evaluator="j", version="1", outcome=outcome, reason=f"because {name}.")


def cells(tp, fn, fp, tn, prefix="", **fields):
    kinds = [(True, "pass")] * tp + [(True, "fail")] * fn + [(False, "pass")] * fp + [(False, "fail")] * tn
    return [judged(f"{prefix}{n}", *kind, **fields) for n, kind in enumerate(kinds)]


def test_the_figures_leave_errors_and_skips_out():
    rows = cells(40, 10, 5, 45)
    found = calibrate("j", "1", [*rows, judged("e", True, "error"), judged("s", False, "skipped")])
    overall = found.overall
    assert (found.labels, found.errors, found.skipped, overall.n) == (102, 1, 1, 100)
    assert list(overall.confusion.model_dump().values()) == [40, 10, 5, 45]
    assert (overall.agreement.value, overall.tpr.value, overall.tnr.value) == (0.85, 0.8, 0.9)
    assert (overall.tnr.low, overall.tnr.high) == pytest.approx(stats.wilson_interval(45, 50))
    pairs = [item.label for item, _ in rows], [result.outcome == "pass" for _, result in rows]
    assert overall.kappa.value == pytest.approx(stats.cohens_kappa(*pairs))


def test_the_holdout_is_counted_and_never_shown():
    found = calibrate("j", "1", cells(0, 20, 20, 0) + [judged(f"e{n}", True, "error") for n in range(20)])
    held = {str(n) for n in range(40) if in_holdout(str(n))}
    assert (found.holdout.n, found.development.n) == (len(held), 40 - len(held))
    assert {each.id for each in found.disagreements} == {str(n) for n in range(40)} - held
    assert not any(in_holdout(each.id) for each in found.unjudged)
    assert not any(f"because {name}." in found.model_dump_json() for name in held)


def test_kappa_is_undefined_without_variation_and_never_certain():
    assert calibrate("j", "1", cells(10, 0, 0, 0)).overall.kappa.value is None
    assert calibrate("j", "1", []).overall.agreement.value is None
    perfect = calibrate("j", "1", cells(5, 0, 0, 5)).overall.kappa
    assert perfect.value == 1 and perfect.low < 0.7


def test_kappas_interval_covers_the_truth(monkeypatch):
    monkeypatch.setattr(agreement, "_KAPPA_DRAWS", 400)
    rng, shares, covered = random.Random(0), [0.63, 0.07, 0.09, 0.21], []
    truth = (0.84 - (0.7 * 0.72 + 0.3 * 0.28)) / (1 - (0.7 * 0.72 + 0.3 * 0.28))
    for _ in range(300):
        drawn = rng.choices(range(4), shares, k=60)
        kappa = calibrate("j", "1", cells(*map(drawn.count, range(4)))).overall.kappa
        covered.append(kappa.low <= truth <= kappa.high)
    assert 0.92 <= sum(covered) / 300 < 0.99


def test_only_labels_that_stand_for_production_correct_a_rate():
    failures = cells(0, 10, 0, 40, "f", selected_by="failures", probability=0.5)
    passes = cells(45, 0, 5, 0, "p", selected_by="passes", probability=0.05)
    handpicked = cells(0, 30, 30, 0, "m")
    for rows in (handpicked, failures):
        assert "no randomly chosen" in correct(JUDGED, calibrate("j", "1", rows), "1").note
    both = calibrate("j", "1", failures + passes + handpicked)
    assert both.representative.tpr.value == pytest.approx(900 / 920)
    assert both.representative.tnr.value == pytest.approx(80 / 180)
    at_random = calibrate("j", "1", cells(90, 10, 10, 40, selected_by="random"))
    assert correct(JUDGED, at_random, "1").value == pytest.approx((0.8 + 0.8 - 1) / (0.9 + 0.8 - 1))


def test_a_calibration_belongs_to_one_version():
    rows = cells(90, 10, 10, 40, selected_by="random")
    assert "not been calibrated" in correct(JUDGED, calibrate("j", "1", rows), "2").note
    with pytest.raises(ValueError, match="one version"):
        calibrate("j", "2", rows)


def test_a_rubric_fitted_to_the_shown_labels_is_measured_on_the_holdout():
    right = {str(n): not in_holdout(str(n)) or n % 3 > 0 for n in range(300)}
    rows = [judged(n, True, "pass" if agrees else "fail", selected_by="random") for n, agrees in right.items()]
    found = calibrate("j", "1", rows)
    assert found.overfitted and found.representative == found.holdout


def test_the_majority_decides_and_a_tie_is_left_out():
    votes = [
        ("a", True, "manual"),
        ("a", False, "random"),
        ("a", True, "filter"),
        ("b", True, "manual"),
        ("b", False, "manual"),
    ]
    [item], ties = consensus(Labelled(id=name, unit=name, label=label, selected_by=how) for name, label, how in votes)
    assert (item.id, item.label, item.selected_by, ties) == ("a", True, "random", 1)


@pytest.mark.parametrize(("fault", "most"), [("blocked", 2), ("transient", 6)])
def test_a_judge_that_cannot_work_stops_early(fault, most):
    calls = []

    async def broken(output):
        calls.append(output)
        raise EvaluatorError("no way", fault=fault)

    items = [Labelled(id=str(n), unit=str(n), label=True, subject=Subject(output=n)) for n in range(100)]
    with pytest.raises(EvaluatorError, match="broken cannot judge: no way"):
        asyncio.run(judge_all(evaluator(broken), items, concurrency=2))
    assert len(calls) <= most


def read(tmp_path, name, text, **options):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return LabelFile(tmp_path / name, **options)


def test_a_spreadsheets_file_reads_as_the_clean_one(tmp_path):
    row = {"input": "Où?", "output": "007", "context": ["a", "b"], "passed": False, "probability": 0.05}
    clean, _ = read(tmp_path, "clean.jsonl", json.dumps(row)).texts()
    sheet = "\ufeffMarch review\r\n\r\nQuestion;Answer;Contexts;Is OK;Probability\r\n"
    sheet += 'Où?;007;"[""a"", ""b""]"; FAIL ;0,05\r\n;;;;\r\nq;later;;;\r\n'
    assert read(tmp_path, "sheet.csv", sheet, columns={"is ok": "passed"}).texts() == (clean, 1)
    assert [document.content for document in clean[0].subject.trace.documents] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("output,passed\nx,maybe", {}, "line 2: the label 'maybe' is not pass or fail"),
        ("output,faithful\nx,true", {}, "only in output, faithful; name the right one with --column COLUMN=passed"),
        ("output,label,verdict\nx,1,0", {}, "label and verdict could each be 'passed'"),
        ("output,passed\nx,1", {"columns": {"ok": "passed"}}, "nothing in a column 'ok'"),
        ("output,passed\nx,1", {"columns": {"passed": "ok"}}, "a column cannot be 'ok'"),
        ("output,passed,probability\nx,1,5", {}, "probability '5' is not"),
        ("output,passed,selected_by\nx,1,luck", {}, "not one of random"),
        ("id,output,passed\n1,x,1\n1,y,1", {}, "line 3: the id '1' was used before"),
        ("output,passed", {}, "has no rows"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, text, options, message):
    with pytest.raises(TableError, match=message):
        read(tmp_path, "labels.csv", text, **options).texts()
