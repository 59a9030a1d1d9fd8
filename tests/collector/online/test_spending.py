"""What a judge may cost: a daily budget in dollars, and a backfill that is called off."""

import threading
import time

import pytest

from spanloop_collector.online.plan import read_plan
from spanloop_collector.settings import StartupError
from spanloop_collector.store.rules import scan
from spanloop_collector.store.rules.versions import DAY_NS
from tests.collector.online.rig import FAST, agent, crashed, id_drawing, judge, rule, scores, send, write_config
from tests.harness import new_trace_id, wait_for
from tests.scripted_model import ScriptedModel, verdict

KNOWN = "gpt-4o"  # to the built-in price list, at far less than the price below
QUARTER = {"input": 2500.0, "output": 0.0}  # of a dollar, for the scripted model's 100 input tokens
PRICES = "".join(f'[prices."{model}"]\ninput = 2500.0\noutput = 0.0\n' for model in ("priced", KNOWN))
IN_PYTHON = """
from spanloop_evals import judge

def asking(model, **options):
    return judge("polite", criteria="The reply is polite.", model=model, base_url={url!r}, **options)

unpriced, priced, known = map(asking, ("unpriced", "priced", {known!r}))
own = asking("unpriced", price={quarter})
own_wins = asking("dear", price={quarter})
"""
JUDGES = ("in-toml", "in-toml-own-price", "mine:priced", "mine:known", "mine:own", "mine:own_wins")


@pytest.fixture
def model(tmp_path):
    with ScriptedModel() as model:
        (tmp_path / "mine.py").write_text(IN_PYTHON.format(url=model.base_url, known=KNOWN, quarter=QUARTER))
        yield model


@pytest.mark.parametrize("evaluator", JUDGES)
def test_a_budget_in_dollars_stops_the_judge_wherever_its_price_is_given(tmp_path, start_collector, model, evaluator):
    if DAY_NS - time.time_ns() % DAY_NS < 120 * 10**9:
        pytest.skip("the budget's day is about to end")
    config = write_config(
        tmp_path,
        PRICES + "[prices.dear]\ninput = 9000.0\noutput = 9000.0",
        judge(model, "in-toml", model="priced"),
        judge(model, "in-toml-own-price", model="unpriced", price=QUARTER),
        rule("thrifty", evaluator, daily_budget_usd=0.7, concurrency=1),
    )
    api = start_collector(intervals=FAST, config=config)
    send(api, *["fine"] * 8)

    found = sorted((score["outcome"], score["cost_usd"]) for score in scores(api, "thrifty", 8))
    assert found == [("pass", pytest.approx(0.25))] * 3 + [("skipped", None)] * 5
    assert len(model.requests) == 3
    wait_for(lambda: api.get("/rules/thrifty")["rate"] == 0)
    status = api.get("/rules/thrifty")
    assert (status["budget"]["evaluations"], status["budget"]["cost_usd"]) == (3, pytest.approx(0.75))
    assert status["last_error"] is None


def test_a_crash_costs_nothing_and_is_not_taken_for_an_unpriced_model(tmp_path, start_collector, model):
    tables = PRICES, judge(model, model="priced"), rule("thrifty", "polite", daily_budget_usd=10**6)
    api = start_collector(intervals=FAST, config=write_config(tmp_path, *tables))
    api.send(crashed(new_trace_id()))
    assert [(score["outcome"], score["cost_usd"]) for score in scores(api, "thrifty", 1)] == [("fail", None)]
    send(api, "fine")  # a warning about the first would be stored before this is scored
    scores(api, "thrifty", 2)
    assert api.get("/rules/thrifty")["last_error"] is None


@pytest.mark.parametrize("evaluator", ["in-toml", "mine:unpriced"])
def test_a_budget_in_dollars_is_refused_where_nothing_could_be_counted(tmp_path, model, evaluator):
    tables = judge(model, "in-toml", model="unpriced"), rule("thrifty", evaluator, daily_budget_usd=1)
    with pytest.raises(StartupError, match=r'needs the price of the model: add \[prices."unpriced"\]'):
        read_plan(write_config(tmp_path, *tables), threading.Event())


def test_a_cancelled_backfill_keeps_its_scores_and_makes_no_more(tmp_path, start_collector, model):
    config = write_config(tmp_path, judge(model), rule("polite", "polite", sample=0.5, concurrency=1))
    api = start_collector(intervals=FAST, config=config)

    def live_trace_is_scored():
        api.send(agent(id := id_drawing(0, 0.5), "live"))
        scores(api, "polite", 1, trace_id=id)

    api.send(*(agent(id_drawing(0.5, 1), "past") for _ in range(20)))
    live_trace_is_scored()
    go_on = threading.Event()
    model.script(lambda _: go_on.wait() and verdict(True))
    try:
        started = api.post("/rules/polite/backfills", {"since": 0, "sample": 1})
        path = f"/api/v1/rules/polite/backfills/{started['backfill_id']}"
        assert (started["state"], started["remaining"]) == ("running", 20)
        wait_for(lambda: model.requests)
        assert api.http.delete(path).json()["state"] == "cancelled"
        cancelled_ns = scan.last_activity(api.store, scan.LastActivity()).backfill_ns
        wait_for(lambda: api.collector.components.online._shared.activity.backfill_ns == cancelled_ns)
    finally:
        go_on.set()

    for _ in range(2):  # a backfill that went on would get a page between these
        live_trace_is_scored()
    in_hand = 4
    assert sum("past" in request.prompt for request in model.requests) == in_hand
    assert len(scores(api, "polite")) == in_hand + 3
    status = api.http.get(path).json()
    assert (status["state"], status["remaining"]) == ("cancelled", 20 - in_hand)
    assert api.http.delete(path).json() == status
    assert api.http.delete(f"{path}0").status_code == 404

    again = api.post("/rules/polite/backfills", {"since": 0, "sample": 1})
    path = f"/api/v1/rules/polite/backfills/{again['backfill_id']}"
    wait_for(lambda: api.http.get(path).json()["state"] == "done")
    assert sum("past" in request.prompt for request in model.requests) == 20
    assert api.http.delete(path).json()["state"] == "done"


def test_live_traffic_does_not_wait_for_a_backfill_under_a_rate_limit(tmp_path, start_collector):
    api = start_collector(intervals=FAST, config=write_config(tmp_path, rule("slow", sample=0.5, max_per_minute=120)))
    api.send(*(agent(id_drawing(0.5, 1), "past") for _ in range(200)), agent(id_drawing(0, 0.5), "live"))
    scores(api, "slow", 1)
    started = api.post("/rules/slow/backfills", {"since": 0, "sample": 1})
    path = f"/rules/slow/backfills/{started['backfill_id']}"
    wait_for(lambda: api.get(path)["remaining"] < 200)

    api.send(agent(id := id_drawing(0, 0.5), "live"))
    scores(api, "slow", 1, trace_id=id)
    assert api.get(path)["remaining"] > 100
