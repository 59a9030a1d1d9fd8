"""Review: what a person's answer does to their label, what they see beside it, and the rates that labels correct."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ValidationError

from spanloop_collector.services.errors import Invalid, NotFound
from spanloop_collector.store.engine.connection import Store
from spanloop_collector.store.review.calibrations import calibration_for
from spanloop_collector.store.review.labels import StoredLabel, labels_of, put_labels, remove_label
from spanloop_collector.store.traces.scores import StoredScore, scores_of_traces
from spanloop_evals._calibration import Label, LabelKey, Selection, correct
from spanloop_evals._data import first_problem
from spanloop_evals._judge import BUILT_IN, Question, Rubric
from spanloop_evals._statistics import Correction, Estimate

OVERALL = "overall"  # the criterion of a label that is about no rule


class Answer(BaseModel):
    """What a person said of a trace, and how the trace was chosen for them."""

    verdict: Literal["pass", "fail"] | None = None  # without one, the person saves the note and moves on
    note: str = ""
    selected_by: Selection = "manual"
    probability: float | None = None


def find_label(store: Store, project: str, key: LabelKey) -> StoredLabel | None:
    """Return the current label with this target, rule and author."""
    labels = labels_of(store, project, [key.trace_id]).get(key.trace_id, [])
    return next((label for label in labels if all(getattr(label, name) == value for name, value in key)), None)


def withdraw_label(store: Store, project: str, key: LabelKey) -> None:
    if find_label(store, project, key) is None:
        raise NotFound("there is no such label; give its trace_id, span_id, session_id, rule and author")
    remove_label(store, project, key)


def save_answer(store: Store, project: str, key: LabelKey, answer: Answer, by_key: str) -> Label | None:
    """Store an answer as its author's label, and return the label.

    An answer with no verdict keeps the earlier verdict. If that leaves neither a verdict nor a note, there is no label.
    """
    earlier = find_label(store, project, key)
    passed = earlier.passed if earlier else None
    if answer.verdict:
        passed = answer.verdict == "pass"
    note = answer.note.replace("\r\n", "\n").strip()
    if passed is None and not note:
        if earlier:
            remove_label(store, project, earlier)
        return None
    # Changing a verdict does not change how its trace was chosen; judging it after a random draw does.
    is_drawn = answer.selected_by == "random" and answer.verdict is not None
    how = earlier if earlier and earlier.passed is not None and not is_drawn else answer
    said = {"passed": passed, "note": note or None, "selected_by": how.selected_by, "probability": how.probability}
    try:
        label = Label.model_validate(dict(key) | said)
    except ValidationError as error:
        raise Invalid(first_problem(error)) from None
    put_labels(store, project, [label], by_key)
    return label


def scores_beside(store: Store, project: str, key: LabelKey) -> list[StoredScore]:
    """Return the scores that answer the same question as a label. For an overall label, that is all of the trace's."""
    found = scores_of_traces(store, project, [key.trace_id], details=True).get(key.trace_id, [])
    return [score for score in found if key.rule == OVERALL or (score.rule, score.span_id) == (key.rule, key.span_id)]


def corrected(store: Store, project: str, rule: str, evaluator: str, version: str, judged: Estimate) -> Correction:
    """Return a rule's pass rate corrected for the errors of the version that judged it, or a note that says why not."""
    return correct(judged, calibration_for(store, project, rule, evaluator, version), version)


def criteria_text(rubric: Rubric) -> str:
    """Return the question that a judge answers, so that a person who calibrates it can answer the same one."""
    asked: list[Rubric | Question] = [BUILT_IN[rubric.builtin], rubric] if rubric.builtin else [rubric]
    lines = [f"It passes when: {each.criteria}" for each in asked if each.criteria]
    return "\n".join(lines + [f"It fails when: {each.fail_criteria}" for each in asked if each.fail_criteria])
