"""People's labels, and how far a judge agrees with them."""

from spanloop_evals._calibration.agreement import Calibration, Finding, calibrate, correct
from spanloop_evals._calibration.collector_labels import stored_labels
from spanloop_evals._calibration.document import calibration_document
from spanloop_evals._calibration.label_files import LabelFile
from spanloop_evals._calibration.labelled import Labelled, consensus, judge_all
from spanloop_evals._calibration.labels import MAX_LABELS_A_REQUEST, Label, LabelKey, Name, Selection, SpanId, TraceId

__all__ = [
    "MAX_LABELS_A_REQUEST",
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
    "judge_all",
    "stored_labels",
]
