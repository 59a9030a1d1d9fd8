"""Rules that are made in the pages: written, tried, marked, calibrated, turned on, and used in a run."""

import json

import pytest

from spanloop_collector.web import rule_form
from spanloop_evals._config import ConfigFile
from spanloop_evals._statistics import in_holdout
from tests.collector.online.rig import QUICK, agent, cases, judge, rule, scores, send, write_config
from tests.collector.web.samples import Visitor
from tests.harness import new_trace_id, serving, wait_for
from tests.scripted_model import ScriptedModel, refusal, verdict

RUBRIC = {"judge": "main", "criteria": "It is kind.", "sees": ["output"], "level": "trace"}
PRICE = {"input": 1000, "output": 1000}


def strict_when_asked(request):
    """Fail what is rude, and what is curt too once the rubric names that."""
    system, shown = (message["content"] for message in request.body["messages"])
    return verdict("rude" not in shown and not ("curt" in system and "curt" in shown), "As the rubric says.")


def ids(count, held_out=False):
    return [next(id for id in iter(new_trace_id, None) if in_holdout(id) == held_out) for _ in range(count)]


def settled(visitor, path):
    return wait_for(lambda: not (page := visitor.get(path)).values("data-live") and page)


@pytest.fixture
def model():
    with ScriptedModel(strict_when_asked) as scripted:
        yield scripted


@pytest.fixture
def judging(start_collector, tmp_path, model):
    return start_collector(config=write_config(tmp_path, judge(model, "main", price=PRICE), rule("of-the-file")))


def test_two_versions_are_tried_and_compared_and_the_holdout_stays_unseen(judging, model):
    api, visitor, edit = judging, Visitor(judging), "/rules/kind/edit"
    shown, (hidden,) = dict(zip(ids(4), ("rude", "curt", "lovely", "warm"), strict=True)), ids(1, held_out=True)
    api.send(*(agent(id, output) for id, output in {**shown, hidden: "secretly curt"}.items()))
    page = visitor.submit("/new-rule", name="kind", **RUBRIC)
    assert "Up to 4 verdicts: about" in page.text and "tokens, or $" in page.text and not model.requests

    visitor.submit("/rules/kind/try", version=1, choice="recent")
    page = settled(visitor, edit)
    assert page.text.count("As the rubric says.") == len(model.requests) == 4 and "secretly" not in page.text
    for id, output in shown.items():
        page = visitor.submit("/rules/kind/mark", trace_id=id, verdict="fail" if "u" in output else "pass", back=edit)
    assert "1 75% 4 labels" in page.text and "0.50" in page.text

    visitor.submit(edit, **RUBRIC | {"fail_criteria": "It is curt."})
    visitor.submit("/rules/kind/try", version=2, choice="known")
    page = settled(visitor, edit)
    assert "1 75% 4 labels" in page.text and "2 100% 4 labels" in page.text and "1 verdict flipped" in page.text
    assert [each["name"] for each in api.get("/rules")["items"]] == ["of-the-file"]
    assert api.get("/scores", rule="kind")["items"] == []

    api.post("/labels", {"labels": [{"trace_id": hidden, "rule": "kind", "passed": True}]})
    assert "Up to 1 verdict" in visitor.submit("/rules/kind/on", version=2, percent=100).text
    visitor.submit("/rules/kind/calibrate")
    page = settled(visitor, "/rules/kind")
    assert "All 80% 5 labels" in page.text and "Holdout 0% 1 label" in page.text and len(model.requests) == 9
    assert "secretly" not in page.text + visitor.get(edit).text and "stale" not in page.text
    api.post("/labels", {"labels": [{"trace_id": hidden, "rule": "kind", "passed": False}]})
    assert "This calibration is stale" in visitor.get("/rules/kind").text

    api.post("/deletions", {"trace_ids": list(shown)})
    assert {row["trace_id"] for row in api.store.query("SELECT trace_id FROM tryouts")} == {hidden}


def test_it_is_turned_on_paused_backfilled_downloaded_and_run(judging, model, tmp_path):
    api, visitor = judging, Visitor(judging)
    visitor.submit("/new-rule", name="kind", **RUBRIC)
    visitor.submit("/rules/kind/on", version=1, percent=100, daily_budget=50, dataset="unkind ones")
    send(api, "rude", "lovely")
    assert sorted(each["outcome"] for each in scores(api, "kind", 2)) == ["fail", "pass"]
    live = api.get("/rules/kind")

    visitor.submit("/rules/kind/edit", **RUBRIC | {"criteria": "A draft."})
    assert "Paused" in visitor.submit("/rules/kind/switch", state="paused").text
    (missed,) = send(api, "rude again")
    scores(api, "of-the-file", 3)
    assert (api.get("/rules/kind")["state"], api.get("/rules/kind")["version"]) == ("paused", live["version"])
    asked = {"what": "sample", "days": 1, "percent": 100}
    assert (
        "1 verdict to make, outside the daily budget. They would cost about $0.12"
        in visitor.submit("/rules/kind/backfills", **asked).text
    )
    visitor.submit("/rules/kind/backfills", **asked, confirmed=True)
    scores(api, "kind", 1, trace_id=missed)
    assert len(cases(api, "unkind-ones")) == 2

    (tmp_path / "downloaded.toml").write_bytes(visitor.get("/rules/kind/toml", version=2).reply.content)
    assert ConfigFile.open(tmp_path / "downloaded.toml").evaluator("kind").version == live["version"]
    (tmp_path / "mended.py").write_text("def answer(question):\n    return 'lovely'")
    ran = api.cli("run", "unkind-ones", "--task=mended:answer", "--rule=kind", "--json", cwd=tmp_path)
    assert (ran.returncode, json.loads(ran.stdout)["evaluators"][0]["version"]) == (0, live["version"]), ran.stderr


def test_a_check_needs_no_config_and_outlives_a_restart(tmp_path):
    with serving(tmp_path) as api:
        Visitor(api).submit(
            "/new-rule", name="no-promises", check="forbidden_text", **{"option.text": "123\nguarantee"}
        )
        Visitor(api).submit("/rules/no-promises/on", version=1, percent=100)
    with serving(tmp_path) as api:
        send(api, "We guarantee it.", attributes={"spanloop.trace.spans": 1})
        assert scores(api, "no-promises", 1)[0]["outcome"] == "fail"


def test_only_what_the_file_names_is_used_and_its_rules_are_read_only(judging, tmp_path):
    api, visitor = judging, Visitor(judging)
    for fields, said in [
        (RUBRIC | {"judge": "elsewhere"}, "spanloop.toml has no such table"),
        ({"check": "evals:good", "sees": "output"}, "check: a name starts"),
        ({"check": "matches_regex", "option.pattern": "("}, "matches_regex"),
        (RUBRIC | {"criteria": " "}, "a judge needs"),
        (RUBRIC | {"name": "of-the-file"}, "already called of-the-file"),
    ]:
        page = visitor.submit("/new-rule", **{"name": "new", **fields})
        assert page.status in (409, 422) and said in page.text and "What you typed" in page.text
    assert visitor.submit("/rules/of-the-file/switch", state="paused").status == 404

    visitor.submit("/new-rule", name="kind", base_url="http://127.0.0.1:9/v1", **RUBRIC)
    visitor.submit("/rules/kind/on", version=1, percent=5)
    assert "127.0.0.1" not in json.dumps(api.get("/rules/kind/definition"))
    write_config(tmp_path, online=QUICK)
    wait_for(lambda: api.get("/rules/kind")["state"] == "blocked")
    assert "[judges.main], and spanloop.toml has no such table" in visitor.get("/rules").text


def test_spending_needs_the_admin_scope_and_a_version_names_its_key(judging, model):
    key = judging.post("/keys", {"scopes": ["write"], "name": "support-team"})
    visitor = Visitor(judging)
    visitor.submit("/sign-in", key=key["secret"])
    visitor.submit("/review/author", author="Ana")
    assert (
        f"Ana, with the key support-team ({key['key_id']})" in visitor.submit("/new-rule", name="kind", **RUBRIC).text
    )
    (trace_id,) = send(judging, "rude")
    for path in ("try", "on", "calibrate", "backfills"):
        fields = {"version": 1, "choice": "recent", "percent": 5, "what": "sample", "days": 1}
        assert visitor.submit(f"/rules/kind/{path}", **fields).status == 403
    assert model.base_url not in visitor.get("/rules/kind/toml").reply.text and not model.requests
    visitor.submit(f"/review/{trace_id}", verdict="fail")
    assert [(each["author"], each["by_key"]) for each in judging.get("/labels")["items"]] == [
        ("Ana", f"support-team ({key['key_id']})")
    ]


def test_each_state_has_its_reason_and_a_recovery_shows(start_collector, tmp_path, model):
    tables = judge(model), rule("judged", "polite"), rule("frugal", daily_budget=2), rule("idle", sample=0.0)
    api = start_collector(config=write_config(tmp_path, *tables))

    def states():
        return [each["state"] for each in api.get("/rules")["items"]]

    model.script("No verdict here.")
    send(api, "a", "b", "c")
    wait_for(lambda: states() == ["out_of_budget", "paused", "failing"])
    assert "The judge's reply is not usable" in Visitor(api).get("/rules").text
    model.script(verdict(True))
    send(api, "d")
    wait_for(lambda: states()[2] == "working")
    assert "It is working now. Its last error" in Visitor(api).get("/rules/judged").text
    model.script(refusal(401))
    send(api, "e")
    wait_for(lambda: states()[2] == "blocked")


def test_every_way_to_start_has_a_form(judging):
    visitor = Visitor(judging)
    starts = [link for link in visitor.get("/new-rule").rows if "start=" in link]
    assert len(starts) > len(rule_form.CHECKS)
    assert all("Save, and go on to try it" in visitor.get(link).text for link in starts)
    send(judging, "bad", error="KeyError: 'order'")
    issue = wait_for(lambda: judging.get("/issues")["items"])[0]
    assert "crash ignored_error tool_error" in visitor.get("/new-rule", issue=issue["id"]).text
