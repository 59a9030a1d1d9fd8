import pytest

import spanloop
from spanloop_evals import Case, Score, evaluator, run_experiment
from spanloop_evals._cases import dump_cases
from spanloop_evals._experiments.gate import compare

pytest_plugins = ["pytester"]

REFUNDS = {"capped": {"level": "span", "kind": "tool", "name": "refund"}}
OF_A_REFUND = {"evaluator": "capped", "span_kind": "tool", "span_name": "refund"}


@spanloop.tool
def refund(amount):
    return {"paid": amount}


@spanloop.agent
def pays(amounts):
    for amount in amounts:
        refund(amount)
    return "Done."


def capped(output):
    return "paid" not in output or output["paid"] <= 100  # passes anything but a refund's result


def traced(id, amounts, *failures, **fields):
    return Case(id=id, input={"amounts": amounts}, source={"trace_id": id, "failures": failures}, **fields)


MIXED = [
    traced("own", [500], OF_A_REFUND),
    traced("another-rules", [5, 500], {"evaluator": "polite"}),
    traced("passed", [5]),
    traced("no-refund", []),
]


def outcomes(cases, evaluators=capped, task=pays, **options):
    return {trial.case_id: trial.outcome for trial in run_experiment(cases, task, evaluators, **options).run.trials}


def test_an_evaluator_that_failed_a_span_in_one_case_judges_such_spans_in_all():
    assert outcomes(MIXED) == {"own": "fail", "another-rules": "fail", "passed": "pass", "no-refund": "skipped"}


def test_a_stated_scope_serves_cases_that_name_no_failure_and_wins_over_those_that_do():
    assert outcomes([traced("a", [500])], scopes=REFUNDS) == {"a": "fail"}
    assert outcomes(MIXED[:1], scopes={"capped": {"level": "trace"}}) == {"own": "pass"}


def test_a_span_scope_takes_the_agents_spans_and_never_the_runners():
    seen = []

    def looks(span):
        seen.append(span.name)
        return Score(True, details={"cost_usd": 0.25})

    report = run_experiment(
        [{"input": 1}], lambda n: [refund(n), refund(n)], evaluator(looks), scopes={"looks": {"level": "span"}}
    )
    assert seen == ["execute_tool refund"] * 2
    assert report.cost.judges_usd == 0.5 and "looks judged each span." in report.notes


def test_a_task_need_not_return_anything_to_an_evaluator_of_spans():
    def silent(amounts):
        pays(amounts)

    assert outcomes([traced("a", [5])], task=silent, scopes=REFUNDS) == {"a": "pass"}
    assert outcomes([traced("a", [5])], task=silent) == {"a": "fail"}


def test_a_session_scope_gives_every_turn_and_no_trace():
    def whole(input, session, trace=None):
        return (input, len(session.traces), trace) == ({"amounts": [2]}, 2, None)

    cases = [traced("a", [1], turns=[{"amounts": [2]}]), Case(id="b", input={"amounts": [1]}, turns=[{"amounts": [2]}])]
    assert outcomes(cases, whole, scopes={"whole": {"level": "session"}}) == {"a": "pass", "b": "pass"}
    assert outcomes(cases, whole) == {"a": "fail", "b": "fail"}


def test_a_tag_leaves_out_only_the_production_cases_that_the_rule_would_not_have_seen():
    cases = [traced("vip", [500], tags=["vip"]), traced("other", [500]), MIXED[0], Case(id="written", input=[500])]
    found = outcomes(cases, scopes={"capped": REFUNDS["capped"] | {"tag": "vip"}})
    assert found == {"vip": "fail", "other": "skipped", "own": "fail", "written": "fail"}


def test_runs_that_judged_different_things_are_not_compared():
    cases = [traced(str(number), [500]) for number in range(10)]
    base, new = (run_experiment(cases, pays, capped, scopes=scopes).run for scopes in (REFUNDS, None))
    comparison = compare(base, new)
    assert comparison.verdict == "inconclusive" and "on each tool span named refund" in str(comparison)


@pytest.mark.parametrize(
    ("scopes", "message"),
    [
        ({"caped": {}}, "the evaluators are capped"),
        ({"capped": {"name": "refund"}}, 'need the level "span"'),
        ({"capped": {"level": "span", "kind": "tools"}}, "the scope of capped: kind"),
        ({"capped": {"level": "session", "tag": "vip"}}, "cannot pick sessions"),
    ],
)
def test_a_mistaken_scope_is_refused(scopes, message):
    with pytest.raises(ValueError, match=message):
        run_experiment(MIXED, pays, capped, scopes=scopes)


def test_pytest_judges_a_case_as_a_run_of_its_whole_file_would(pytester):
    (pytester.path / "cases.jsonl").write_bytes(dump_cases([*MIXED, traced("chosen", [500], tags=["x"])]))
    pytester.makepyfile(
        """
        import pytest, spanloop
        from spanloop_evals import check

        @spanloop.tool
        def refund(amount):
            return amount

        def capped(output):
            return output == "Done." or output <= 100

        @pytest.mark.spanloop_dataset("cases.jsonl", tags="x")
        def test_agent(case):
            check(case, lambda amounts: refund(*amounts) and "Done.", capped)
        """
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*trial 1: fail: capped: fail"])
