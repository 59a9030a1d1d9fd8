import itertools
import json
import random
from collections import Counter

import pytest
from scipy.stats import binomtest

from benchmarks.gate import verdict_rates
from spanloop_evals._experiments.comparisons import comparison_document
from spanloop_evals._experiments.gate import compare
from spanloop_evals._render.documents import markdown
from spanloop_evals._statistics.clustered import chance_of_gain, corrected_level, mean_interval
from spanloop_evals.stats import wilson_interval
from tests.evals.runs import result, run_of


def compared(*blocks, margin=0.05, **options):
    """Each block is a count, with the outcomes of those cases in the base run and in the new."""
    base, new = ([block[side] for block in blocks for _ in range(block[0])] for side in (1, 2))
    return compare(run_of(base, **options), run_of(new, **options), margin=margin)


@pytest.mark.parametrize(
    ("blocks", "verdict", "code"),
    [
        ([(6, "F", "P"), (4, "P", "P")], "improved", 0),
        ([(5, "F", "P"), (4, "P", "P")], "no_regression", 0),
        ([(6, "P", "F"), (90, "P", "P")], "regressed", 1),
        ([(2, "P", "F"), (18, "P", "P")], "inconclusive", 3),
        ([(20, "P", "P")], "inconclusive", 3),
        ([(80, "P", "P")], "no_regression", 0),
        ([(1, "F" * 50, "P" * 50), (9, "P" * 50, "P" * 50)], "inconclusive", 3),  # many trials are still one case
        ([(20, "P", "U"), (80, "P", "P")], "inconclusive", 3),
        ([(20, "P", "E"), (80, "P", "P")], "inconclusive", 3),
        ([(20, "P", "-"), (80, "P", "P")], "inconclusive", 3),
        ([(20, "U", "P"), (80, "P", "P")], "inconclusive", 3),
        ([(20, "F", "S"), (80, "P", "P")], "inconclusive", 3),
        ([(30, "F", "P"), (1, "P", "U")], "improved", 0),
        ([(30, "P", "F"), (1, "P", "E")], "regressed", 1),
        ([(200, "S", "S"), (5, "P", "P")], "inconclusive", 3),
    ],
)
def test_verdicts(blocks, verdict, code):
    comparison = compared(*blocks)
    assert (comparison.verdict, comparison.exit_code()) == (verdict, code)
    assert json.loads(json.dumps(comparison.to_json(), allow_nan=False))["verdict"] == verdict
    assert f"Verdict: {verdict}" in str(comparison)


def test_cases_are_sorted_by_how_they_moved():
    comparison = compared((3, "FF", "FP"), (2, "PP", "FF"), (4, "PF", "FP"), (1, "PP", "PU"))
    overall = comparison.overall
    assert (overall.fixed, overall.broken, overall.unchanged, overall.undecided) == (3, 2, 4, 1)
    assert overall.difference == pytest.approx(-0.1)
    assert overall.interval[0] < -0.1 < overall.interval[1]
    assert "| c3 | broken | 2/2 | 0/2 |" in markdown(comparison_document(comparison))


def test_flags_move_the_exit_codes():
    same, few, better = compared((80, "P", "P")), compared((5, "P", "P")), compared((9, "F", "P"))
    assert [c.exit_code(require_improved=True) for c in (same, few, better)] == [1, 3, 0]
    assert few.exit_code(allow_inconclusive=True) == 0
    assert compared((9, "P", "F")).exit_code(allow_inconclusive=True) == 1
    assert compared((9, "P", "E")).exit_code(allow_inconclusive=True) == 3
    assert compared().exit_code(allow_inconclusive=True) == 3


def test_a_guardrail_blocks_a_gain_even_in_a_case_that_is_not_paired():
    new = run_of(["P"] * 30 + ["F"])
    new.trials[-1].results = [result("F", guardrail=True)]
    comparison = compare(run_of(["F"] * 30), new)
    assert (comparison.verdict, comparison.guardrail_failures) == ("blocked", {"right": ["c30"]})


@pytest.mark.parametrize("letter", ["E", "U"])
def test_a_guardrail_without_a_sound_verdict_holds_back_a_gain(letter):
    new = run_of(["P"] * 30 + [letter])
    new.trials[-1].results = [result(letter, guardrail=True)]
    comparison = compare(run_of(["F"] * 31), new)
    assert comparison.verdict == "inconclusive" and "c30" in comparison.reason


def test_a_drop_in_one_group_outweighs_a_gain_overall():
    comparison = compared((10, "P", "F"), (70, "F", "P"), tags=lambda i: [f"g{i // 10}"])
    assert comparison.verdict == "regressed"
    assert [group.name for group in comparison.groups if group.regressed] == ["tag:g0"]


def test_unreplayable_trials_that_could_sink_a_group_hold_back_a_gain():
    assert compared((10, "P", "U"), (70, "F", "P"), tags=lambda i: [f"g{i // 10}"]).verdict == "inconclusive"


def test_differing_cases_are_named_and_left_out():
    base, new = run_of(["F"] * 9), run_of(["P"] * 8)
    new.cases[0].content_hash = "edited"
    comparison = compare(base, new)
    assert comparison.overall.cases == 7
    assert (comparison.mismatches.changed_cases, comparison.mismatches.only_in_base) == (["c0"], ["c8"])
    assert "content differs between the runs: c0" in str(comparison)


def test_another_evaluator_version_is_never_a_gain():
    comparison = compare(run_of(["F"] * 30), run_of(["P"] * 30, version="v2"))
    assert comparison.verdict == "inconclusive" and comparison.exit_code(allow_inconclusive=True) == 3
    assert comparison.mismatches.evaluators == {"right": ("v1", "v2")}


def test_unequal_trials_are_paired_up_to_the_smaller_number():
    comparison = compared((80, "P", "PPPF"))
    assert comparison.verdict == "no_regression" and "the first 1 of each" in comparison.notes[0]


def test_the_cases_asked_for_do_decide():
    needed = compared((20, "P", "P")).cases_needed
    assert compared((needed, "P", "P")).verdict == "no_regression"
    assert compared((int(needed * 0.85), "P", "P")).verdict == "inconclusive"
    assert compared((20, "P", "P"), margin=0.2).verdict == "no_regression"
    with pytest.raises(ValueError, match="between 0 and 1"):
        compared((20, "P", "P"), margin=5)


@pytest.mark.parametrize(("size", "trials", "groups"), [(16, 1, 0), (16, 4, 8), (120, 1, 8)])
def test_identical_agents_are_rarely_told_apart(size, trials, groups):
    rates = verdict_rates("coin", size, trials=trials, groups=groups, repeats=250)
    assert rates["regressed"] <= 0.05 and rates["improved"] <= 0.05


def test_a_real_drop_is_seen():
    assert verdict_rates("steady", 125, drop=0.1, repeats=40)["regressed"] >= 0.8


@pytest.mark.parametrize(("passed", "n"), [(0, 1), (1, 1), (3, 10), (10, 10), (84, 200)])
def test_the_interval_is_wilsons_on_single_trials(passed, n):
    assert mean_interval({1: passed, 0: n - passed}) == pytest.approx(wilson_interval(passed, n), abs=1e-8)


@pytest.mark.parametrize(("gains", "losses", "n"), [(0, 0, 50), (12, 2, 50), (0, 7, 30), (86, 150, 1600)])
def test_the_interval_is_tangos_on_paired_trials(gains, losses, n):
    for bound, sign in zip(mean_interval({1: gains, -1: losses, 0: n - gains - losses}, -1, 1), (1, -1), strict=True):
        b = -gains - losses + (2 * n - gains + losses) * bound
        loss_chance = ((b * b + 8 * n * losses * bound * (1 - bound)) ** 0.5 - b) / (4 * n)
        score = (gains - losses - n * bound) / (n * (2 * loss_chance + bound * (1 - bound))) ** 0.5
        assert score == pytest.approx(sign * 1.959964, abs=1e-4)


def test_the_interval_covers_a_rate_whose_trials_cluster():
    rng, covered = random.Random(1), 0
    for _ in range(500):
        chances = [rng.betavariate(0.8, 0.2) for _ in range(25)]
        low, high = mean_interval(Counter(sum(rng.random() < p for _ in range(5)) / 5 for p in chances))
        covered += low <= 0.8 <= high
    assert covered >= 0.93 * 500


def test_the_p_value_is_exact():
    assert chance_of_gain({1: 600, -1: 520, 0: 9}) == pytest.approx(binomtest(600, 1120, alternative="greater").pvalue)
    changes = [3, 3, -2, 1, 1, 1, -1, 2, 0]
    flips = list(itertools.product(*[(c, -c) for c in changes]))
    assert chance_of_gain(Counter(changes)) == pytest.approx(sum(sum(f) >= sum(changes) for f in flips) / len(flips))


def test_only_groups_that_could_be_significant_share_the_level():
    assert corrected_level(0.025, [20] * 8) == 0.025 / 8
    assert corrected_level(0.025, [20, 20, 1, 0, 2]) == 0.025 / 2


def test_a_tool_is_named_as_changed_only_if_both_runs_called_it_and_its_source_differs():
    def run(prompt, *tools):
        made = run_of(["P"])
        made.trials[0].prompts, made.trials[0].tool_versions = [prompt], list(tools)
        return made

    base = run("old", "look_up@1", "refund@1")
    assert list(compare(base, run("new", "look_up@1")).changed_versions) == ["prompt"]
    assert compare(base, run("old", "look_up@2", "escalate@1")).changed_versions == {
        "tools": ("look_up@1", "look_up@2")
    }
