"""Experiments and pytest use the rules, judges and prices of spanloop.toml."""

import sys

import pytest

import spanloop
from spanloop_evals import check, checks, compare, judge, run_experiment
from tests.scripted_model import ScriptedModel, verdict

CASE = {"input": "Hello"}
PRICES = "prices.ours = { input = 1000, output = 0 }\n"


@spanloop.llm(model="ours")
def ask(question):
    spanloop.current_span().set_usage(input_tokens=2000, output_tokens=0)
    return "Go away."


@spanloop.agent
def answer(question):
    ask(question)
    return "Hi."


def is_greeting(output):
    return output == "Hi."


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path / "spanloop.toml"


def test_a_model_that_only_the_config_prices_can_fail_a_guardrail_and_a_limit(config):
    config.write_text(PRICES)
    report = run_experiment([{**CASE, "limits": {"cost_usd": 1}}], answer, checks.max_cost(1, guardrail=True))
    assert (report.cost.total_usd, report.guardrail_failures) == (2, 1)
    assert [result.outcome for result in report.run.trials[0].results] == ["fail", "fail"]
    assert compare(report, report).verdict == "blocked"


def test_a_judge_is_taken_by_name_and_every_judge_is_costed_at_the_configs_prices(config, tmp_path):
    with ScriptedModel(verdict(False, "Too curt.")) as model:
        (elsewhere := tmp_path / "other.toml").write_text(
            f'{PRICES}judges.polite = {{ criteria = "Polite.", model = "ours", base_url = "{model.base_url}" }}'
        )
        with pytest.raises(AssertionError, match=r"polite: Too curt\."):
            check(CASE, answer, "polite", config=elsewhere)
        own = judge("own", criteria="Polite.", model="ours", base_url=model.base_url)
        report = run_experiment([CASE], answer, ["judges.polite", own], config=elsewhere)
    assert report.cost.judges_usd == pytest.approx(0.2)


def test_a_function_that_a_rule_names_is_given_that_rules_spans(config):
    assert check(CASE, answer, is_greeting).passed
    config.write_text(
        f'rules = [{{ name = "r", evaluator = "{__name__}:is_greeting", level = "span", where.kind = "llm" }}]'
    )
    assert run_experiment([CASE], answer, is_greeting).outcomes["fail"] == 1
    assert check(CASE, answer, is_greeting, scopes={"is_greeting": {"level": "trace"}}).passed


def test_a_name_that_leads_nowhere_is_refused(config):
    with pytest.raises(ValueError, match=r"there is no spanloop\.toml to look up 'polite' in"):
        check(CASE, answer, "polite")
    config.write_text('rules = [{ name = "json", evaluator = "valid_json" }]')
    with pytest.raises(ValueError, match="has no rule 'polite'; it has json"):
        check(CASE, answer, "polite")


def test_a_broken_config_stops_only_a_run_that_asks_for_it(config, caplog):
    config.write_text("rules = [")
    assert run_experiment([CASE], answer, is_greeting).passed
    assert "the prices are not used, since spanloop.toml is not valid TOML" in caplog.text
    for options in ({"evaluators": "json"}, {"evaluators": is_greeting, "config": config}):
        with pytest.raises(ValueError, match="is not valid TOML"):
            run_experiment([CASE], answer, **options)
