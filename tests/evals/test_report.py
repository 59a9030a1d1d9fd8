import itertools
import json
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import pytest

from spanloop_evals._experiments.figures import build_report
from spanloop_evals._experiments.junit_xml import junit
from spanloop_evals._experiments.reports import report_document
from spanloop_evals._experiments.runs import Trial, parse_run, read_run, write_run
from spanloop_evals._render.documents import markdown
from tests.evals.runs import result, run_of

TAU_BENCH = Path(__file__).parents[3] / "shared/data/tau-bench/gpt-4o-airline.json"


@pytest.mark.skipif(not TAU_BENCH.exists(), reason="the tau-bench trials are not beside the repository")
def test_tau_bench_gives_its_published_figures():
    tasks = {}
    for trial in sorted(json.loads(TAU_BENCH.read_text()), key=lambda trial: trial["trial"]):
        tasks[trial["task_id"]] = tasks.get(trial["task_id"], "") + ("P" if trial["reward"] else "F")
    figures = build_report(run_of(list(tasks.values())))
    assert [round(rate.rate, 3) for rate in figures.pass_hat_k.values()] == [0.420, 0.273, 0.220, 0.200]
    assert [round(rate.rate, 3) for rate in figures.pass_at_k.values()] == [0.420, 0.567, 0.660, 0.720]


def test_every_planned_trial_is_in_the_denominator():
    figures = build_report(run_of(["PF", "EU", "S-", "FP"], tags=lambda i: ["odd"] * (i % 2))).to_json()
    assert (figures["cases"], figures["trials"], figures["pass_rate"]) == (4, 8, 0.25)
    assert figures["outcomes"] == {"pass": 2, "fail": 2, "skipped": 1, "error": 1, "unreplayable": 1, "missing": 1}
    assert figures["first_attempt"]["rate"] == 0.25 and figures["pass_at_k"]["2"]["rate"] == 0.5
    assert [(group["name"], group["rate"], group["trials"]) for group in figures["groups"]] == [("tag:odd", 0.25, 4)]
    assert [case["id"] for case in figures["worst_cases"]] == ["c1", "c0", "c3", "c2"]


def test_repeating_the_same_outcome_does_not_narrow_the_interval():
    assert build_report(run_of(["P" * 9, "F" * 9] * 5)).interval == build_report(run_of(["P", "F"] * 5)).interval


@pytest.mark.parametrize(
    ("cases", "least", "problem"),
    [
        (["P", "S"], None, None),
        ([], None, "there are no cases"),
        (["S"], 0, "nothing was scored"),
        (["P", "E"], 0.1, "1 evaluator error"),
        (["P", "-"], 0.1, "1 trial did not run"),
        (["P", "U"], None, "1 trial could not be replayed"),
        (["P", "F"], 0.5, None),
        (["P", "F"], 0.6, "the pass rate is under 60.0%"),
    ],
)
def test_what_passes(cases, least, problem):
    figures = build_report(run_of(cases, min_pass_rate=least))
    assert (figures.passed, figures.problems) == (not problem, [problem] if problem else [])
    suite = ElementTree.fromstring(junit(figures))[0]
    assert not problem or int(suite.get("failures")) + int(suite.get("errors")) > 0


def test_a_guardrail_fails_the_run_whatever_the_rate():
    run = run_of(["P", "F"], min_pass_rate=0.1)
    run.trials[1].results = [result("F", guardrail=True)]
    assert build_report(run).problems == ["1 trial failed a guardrail"]


def test_a_retry_policy_is_the_mean_over_every_order_of_the_trials():
    run = run_of(["FPFP"])
    for trial, cost in zip(run.trials, [1, 2, 4, 8], strict=True):
        trial.cost_usd = cost
    for policy in build_report(run).retry_policies:
        spent = []
        for order in itertools.permutations(run.trials, policy.max_attempts):
            stop = next((i for i, trial in enumerate(order) if trial.outcome == "pass"), len(order))
            spent.append([trial.cost_usd for trial in order[: stop + 1]])
        assert policy.mean_cost_usd == pytest.approx(fmean(map(sum, spent)))
        assert policy.mean_attempts == pytest.approx(fmean(map(len, spent)))
    run.trials[0].cost_usd, run.trials[0].llm_calls = None, 1
    assert build_report(run).retry_policies[0].mean_cost_usd is None and build_report(run).cost.trials_without_cost == 1


def test_latency_percentiles_and_unknown_cost():
    run = run_of(["P"] * 100)
    for ms, trial in enumerate(run.trials, 1):
        trial.duration_ms = ms
    assert build_report(run).latency_ms == {"p50": 50, "p95": 95, "p99": 99, "max": 100}
    assert build_report(run).cost.total_usd is None


def test_a_reason_stays_text_in_every_format():
    run = run_of(["F"])
    run.trials[0].reason = "\x1b[2J[bold]a|b\n# <img src=x> ![i](u) @all ]]> \0"
    figures = build_report(run)
    assert "\x1b" not in str(figures) and "[bold]a|b" in str(figures)
    row = markdown(report_document(figures)).splitlines()[-1]
    assert r"a\|b \# \<img src=x\> !\[i\](u)" in row and "@all" not in row
    assert "<img src=x>" in ElementTree.fromstring(junit(figures)).find(".//failure").get("message")


def test_a_run_file_round_trips_and_survives_a_cut_at_any_byte_of_its_last_line(tmp_path):
    run, path = run_of(["PF"]), tmp_path / "run.jsonl"
    run.trials.append(Trial(case_id="c0", index=1, rerun=1, outcome="pass", output="订单"))
    write_run(run, path)
    assert read_run(path) == run == parse_run(run.to_json())
    assert (build_report(run).pass_rate, build_report(run).reruns) == (1, 1)
    data = path.read_bytes()
    for end in range(data.rindex(b"\n", 0, -1), len(data) - 1):
        path.write_bytes(data[:end])
        assert read_run(path).trials == run.trials[:2]
    path.write_text(json.dumps(run.to_json(), indent=2))
    assert read_run(path) == run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a run"),
        ('{"input": 1}\n{"input": 2}\n', "not a run"),
        ('{"format": 2, "run_id": "r"}', "format 2.*upgrade"),
        ('{"run_id": "r", "cases": 3}', "the report of a run"),
        ('{"run_id": "r", "cases": []}\n{oops\n{}\n', "line 2"),
        ('{"run_id": "r", "cases": []}\n{"case_id": "x", "outcome": "pass"}\n', "not among"),
    ],
)
def test_a_file_that_is_no_run_is_named(tmp_path, text, message):
    (tmp_path / "run.jsonl").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_run(tmp_path / "run.jsonl")


def test_skips_are_remarked_and_a_run_that_is_mostly_skipped_does_not_pass():
    mostly, few = build_report(run_of(["P", *"S" * 49])), build_report(run_of([*"P" * 49, "S"]))
    assert (mostly.passed, mostly.problems) == (False, ["49 of 50 trials were skipped, so most were not scored"])
    assert (few.passed, few.notes) == (True, ["Every evaluator skipped 1 trial, and a skip is not a pass: c49."])
    assert build_report(run_of(["P", *"S" * 49], min_pass_rate=0.02)).passed
