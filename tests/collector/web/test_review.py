"""The review queues, and the labels that they make."""

import pytest

from spanloop_collector.store.review.queues import next_to_review
from spanloop_collector.store.traces.filters import TraceFilter
from tests.collector.online.rig import agent, id_drawing, rule, scores, send, tool, write_config
from tests.collector.web.samples import MARKUP, Visitor, keyed_collector, send_markup, send_turn
from tests.harness import Api, new_trace_id, span
from tests.scripted_model import ScriptedModel, verdict


def reviewer(api, name="安娜"):
    visitor = Visitor(api)
    visitor.submit("/review/author", author=name)
    return visitor


def action(page):
    return next(iter(page.values("action", id="label")), None)


def shown(page):
    return action(page) and action(page).split("/")[2][:32]


def answer(visitor, page, **fields):
    hidden = {name: value for name in ("selected_by", "probability") for value in page.values("value", name=name)}
    return visitor.submit(action(page), **hidden, **fields)


def work_through(visitor, **query):
    page, seen = visitor.get("/review", **query), []
    while shown(page):
        seen.append(shown(page))
        page = answer(visitor, answer(visitor, page, verdict="pass"))
    assert "Nothing left to review" in page.text
    return seen


def test_a_random_label_has_its_author_and_chance_and_the_verdict_comes_after_it(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, rule("good", sample=0.5, on_error=True), rule("other")))
    sampled = [id_drawing(0, 0.5) for _ in range(4)]
    api.send(*(agent(id, "bad") for id in sampled), agent(id_drawing(0.5, 1), "bad", error="taken for its error"))
    scores(api, "good", 5), scores(api, "other", 5)
    visitor = reviewer(api)

    blind = visitor.get("/review", about="good")
    assert "4 of 4 in this queue" in blind.text and "it said" not in blind.reply.text
    assert "badge" not in blind.reply.text and shown(visitor.get("/review", about="good")) == shown(blind)
    noted = answer(visitor, blind, note="only a note")
    assert shown(noted) != shown(blind)
    assert "it said" not in visitor.get(action(blind)).reply.text

    assert len(api.get("/labels")["items"]) == 1
    answer(visitor, blind, note="")
    assert api.get("/labels")["items"] == []

    told = answer(visitor, blind, verdict="pass")
    assert told.text.count("it said bad") == 1 and "disagrees with you" in told.text
    assert "it said" not in reviewer(api, "bo").get(action(blind)).reply.text
    assert "3 of 4" in answer(visitor, told, note="fine\r\nby me").text
    (label,) = api.get("/labels")["items"]
    wanted = {"author": "安娜", "rule": "good", "passed": True, "note": "fine\nby me", "selected_by": "random"}
    assert wanted.items() <= label.items() and label["probability"] == 0.5 / 4

    assert sorted([shown(blind), *work_through(visitor, about="good")]) == sorted(sampled)
    calibration = api.cli("calibrate", "good", cwd=tmp_path)
    assert calibration.returncode == 0, calibration.stderr
    assert api.get("/calibrations")["items"][0]["overall"]["n"] == 4


def test_failures_and_filters_claim_no_chance_and_do_not_thin_the_random_sample(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, rule("good")))
    fine, failed, disliked = (send(api, output)[0] for output in ("refund", "bad", "fine"))
    (crashed,) = send(api, "fine", error="boom")
    send(api, "bad", attributes={"spanloop.origin": "experiment"})
    thumb = {"spanloop.feedback.trace_id": disliked, "spanloop.feedback.passed": False}
    api.send(span(new_trace_id(), attributes=thumb))
    scores(api, "good", 4)
    visitor = reviewer(api)

    def selections():
        return {each["trace_id"]: (each["selected_by"], each["probability"]) for each in api.get("/labels")["items"]}

    assert work_through(visitor, queue="failures") == [crashed, disliked, failed]
    assert work_through(visitor, q="refund") == [fine]
    assert selections() == {fine: ("filter", None), **dict.fromkeys([crashed, disliked, failed], ("failures", None))}
    assert "it said" not in visitor.get("/review").reply.text
    assert len(work_through(visitor, queue="random")) == 4
    answer(visitor, visitor.get(f"/review/{fine}"), verdict="fail")
    assert set(selections().values()) == {("random", 0.25)}
    assert visitor.get("/review", queue="random", q="refund").status == 400


def test_a_span_or_session_rule_is_labelled_at_its_own_level(start_collector, tmp_path):
    rules = rule("calls", level="span", where={"kind": "tool"}), rule("talk", "evals:short_session", level="session")
    api = start_collector(config=write_config(tmp_path, *rules))
    first, last = new_trace_id(), new_trace_id()
    api.send(agent(first, "opening words", "s/1"), tool(first, 2), tool(first, 3), agent(last, "goodbye", "s/1"))
    scores(api, "calls", 2), scores(api, "talk", 1)
    visitor = reviewer(api)
    assert "opening words" in visitor.get("/review", about="talk").text
    assert (work_through(visitor, about="calls"), work_through(visitor, about="talk")) == ([first] * 2, [last])
    targets = {(label["span_id"], label["session_id"]) for label in api.get("/labels")["items"]}
    assert targets == {(f"{2:016x}", None), (f"{3:016x}", None), (None, "s/1")}


def test_a_judges_criteria_are_shown_and_its_reasons_are_not(start_collector, tmp_path):
    with ScriptedModel(verdict(False, "Too curt.")) as model:
        judge = f'[judges.polite]\ncriteria = "It says please."\nmodel = "m"\nbase_url = "{model.base_url}"'
        api = start_collector(config=write_config(tmp_path, judge, rule("tone", "polite")))
        send(api, "No.")
        scores(api, "tone", 1)
    visitor = reviewer(api)
    blind = visitor.get("/review", about="tone")
    assert "It passes when: It says please." in blind.text and "curt" not in blind.reply.text
    assert "Too curt." in answer(visitor, blind, verdict="fail").text


def test_the_page_shows_the_earlier_turns_of_the_same_agent_in_production(module_api):
    send_turn(module_api, "opening question", session="chat", ago=40)
    send_turn(module_api, "asked in a trial", session="chat", ago=30, attributes={"spanloop.origin": "experiment"})
    send_turn(module_api, "give it a title", session="chat", ago=20, attributes={"gen_ai.agent.name": "make_title"})
    reviewed = send_turn(module_api, "follow-up", session="chat", ago=10)
    send_turn(module_api, "asked afterwards", session="chat")
    text = reviewer(module_api).get(f"/review/{reviewed}").text
    questions = ["opening question", "asked in a trial", "give it a title", "follow-up", "asked afterwards"]
    assert [question for question in questions if question in text] == ["opening question", "follow-up"]


def test_every_trace_is_as_likely_to_be_drawn(module_api):
    from scipy.stats import chisquare

    ids = [f"{number:032x}" for number in range(1, 5)]
    module_api.send(*map(agent, ids), service="drawn")
    where = TraceFilter(service="drawn")
    options = {"criterion": "overall", "scored": False}
    drawn = [
        next_to_review(module_api.store, "default", "random", where, author=str(author), **options).trace_id
        for author in range(40)
    ]
    assert chisquare([drawn.count(id) for id in ids]).pvalue > 0.01


@pytest.mark.parametrize("scope", ["read", "write"])
def test_a_key_names_the_author_and_must_allow_writing(start_collector, scope):
    api, make_key = keyed_collector(start_collector)
    send_turn(Api(api.url, make_key("ingest", project="bank")))
    trace_id, visitor = send_turn(Api(api.url, make_key("ingest"))), Visitor(api)
    visitor.submit("/sign-in", key=make_key(scope))
    page = visitor.get("/review")
    assert "1 of 1" in page.text and ("Reviewing as ana" in page.text) == (scope == "write")
    assert visitor.submit(f"/review/{trace_id}", verdict="pass").status == (200 if scope == "write" else 403)


def test_bad_answers_are_refused_and_text_stays_text(module_api):
    trace_id = send_markup(module_api)
    path = f"/review/{trace_id}"
    assert "needs its author" in Visitor(module_api).submit(path, verdict="pass").text
    visitor = reviewer(module_api, MARKUP)
    for fields in ({"verdict": "maybe"}, {"note": "x" * 20_001}, {"verdict": "pass", "probability": "2"}):
        assert visitor.submit(path, **fields).status == 422
    assert visitor.submit(f"/review/{'0' * 32}", verdict="pass").status == 404
    assert visitor.get(path, span="nope").status == 404
    assert module_api.get("/labels")["items"] == []
    for page in (visitor.submit(path, verdict="fail", note=MARKUP), visitor.get("/review", about=MARKUP, tag=MARKUP)):
        assert MARKUP in page.text and "intruder" not in page.values("id")
