"""People's labels, and how far a judge agrees with them."""

from spanloop_evals._calibration.agreement import Agreement, Calibration, Finding, calibrate, correct
from spanloop_evals._calibration.collector_labels import item_of, labelled_item, labelled_targets, stored_labels
from spanloop_evals._calibration.document import calibration_document
from spanloop_evals._calibration.label_files import LabelFile
from spanloop_evals._calibration.labelled import Labelled, consensus, judge_all
from spanloop_evals._calibration.labels import MAX_LABELS_A_REQUEST, Label, LabelKey, Name, Selection, SpanId, TraceId

__all__ = [
    "MAX_LABELS_A_REQUEST",
    "Agreement",
    "Calibration",
    "Finding",
    "Label",
    "LabelFile",
    "LabelKey",
    "Labelled",
    "Name",
    "Selection",
    "SpanId",
    "TraceId",
    "calibrate",
    "calibration_document",
    "consensus",
    "correct",
    "item_of",
    "judge_all",
    "labelled_item",
    "labelled_targets",
    "stored_labels",
]
