"""A run as JUnit XML: a test for each case, which passes if all of its trials did."""

from __future__ import annotations

import re
from collections import Counter
from xml.etree import ElementTree

from spanloop_evals._experiments.figures import count_passes, explaining_trial
from spanloop_evals._experiments.reports import Report

_ELEMENTS = {"fail": "failure", "skipped": "skipped", "error": "error", "unreplayable": "error"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    title = report.name or report.dataset or "spanloop"
    suite = ElementTree.SubElement(root, "testsuite", name=title)
    properties = ElementTree.SubElement(suite, "properties")
    evaluators = {f"evaluator.{one.name}": one.version for one in report.evaluators}
    for name, value in {"run_id": report.run_id, **report.versions, **evaluators}.items():
        ElementTree.SubElement(properties, "property", name=name, value=value)
    for id, slots in report.run.by_case().items():
        seconds = sum(trial.duration_ms or 0 for trial in slots if trial) / 1000
        test = ElementTree.SubElement(suite, "testcase", classname=title, name=id, time=f"{seconds:.3f}")
        if None in slots:
            ElementTree.SubElement(test, "error", message="a trial did not run")
        elif explaining := explaining_trial(slots):
            element = ElementTree.SubElement(
                test, _ELEMENTS[explaining.outcome], message=explaining.reason or explaining.outcome
            )
            each = [
                f"trial {trial.index + 1}: {trial.outcome}: {trial.reason}" for trial in slots if trial and trial.reason
            ]
            element.text = "\n".join([f"{count_passes(slots)} of {len(slots)} trials passed", *each])
    if not report.passed and suite.find("testcase/failure") is None and suite.find("testcase/error") is None:
        # Or a run that scored nothing would show green.
        test = ElementTree.SubElement(suite, "testcase", classname=title, name="the run")
        ElementTree.SubElement(test, "error", message="; ".join(report.problems))
    counts = Counter(element.tag for element in suite.iter())
    for name, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(name, str(counts[tag]))
    ElementTree.indent(root)
    text = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
