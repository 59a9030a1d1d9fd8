"""Runs made from a table of outcomes, for tests of reports and the gate."""

from spanloop_evals._evaluation.runner import Result
from spanloop_evals._experiments.runs import Run, RunCase, RunEvaluator, Trial

OUTCOMES = {"P": "pass", "F": "fail", "S": "skipped", "E": "error", "U": "unreplayable"}


def run_of(cases, *, tags=lambda index: [], version="v1", run_id=None, **fields):
    """Each case is a string with a letter of OUTCOMES for each trial, or "-" for one that did not run."""
    return Run(
        run_id=run_id or f"run-{id(cases)}",
        trials_per_case=max(map(len, cases), default=1),
        evaluators=[RunEvaluator(name="right", version=version)],
        cases=[RunCase(id=f"c{i}", content_hash="same", tags=tags(i)) for i in range(len(cases))],
        trials=[
            Trial(case_id=f"c{i}", index=index, outcome=OUTCOMES[letter], results=[result(letter, version=version)])
            for i, letters in enumerate(cases)
            for index, letter in enumerate(letters)
            if letter != "-"
        ],
        **fields,
    )


def result(letter, *, version="v1", guardrail=False):
    outcome = "fail" if letter == "U" else OUTCOMES[letter]
    return Result(evaluator="right", version=version, outcome=outcome, guardrail=guardrail)
