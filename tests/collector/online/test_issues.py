"""Issues in a running collector: found, ranked, edited, made into cases, and shown to have stayed fixed."""

import json
import time

from tests.collector.online.rig import (
    QUICK,
    agent,
    cases,
    crashed,
    id_drawing,
    judge,
    rule,
    scores,
    send,
    tool,
    write_config,
)
from tests.harness import new_trace_id, serving, span, wait_for
from tests.scripted_model import ScriptedModel

EVERYTHING = "[issues]\nsample = 1\n"
AGENT = """
import spanloop

@spanloop.tool
def get_order(order_id):
    raise AssertionError("this is never run under replay")

def first(question):
    get_order("A")
    return "Your order has shipped."

def fixed(question):
    return "Sorry, I could not find it." if "Error" in get_order("A") else "Your order has shipped."
"""


def failing(api, message="Error: order A-1 was not found", answer="Sorry, it is unknown.", user="ann", **options):
    id = new_trace_id()
    asked = {"user.id": user, "spanloop.input": json.dumps({"question": f"Where is {id}?"})}
    api.send(tool(id, 2, result=message), agent(id, answer, attributes=asked), **options)
    return id


def issues(api, *traces, **query):
    """Return the issues, once they have these numbers of traces."""

    def listed():
        return api.get("/issues", **query)["items"]

    wait_for(lambda: [each["traces"] for each in listed()] == list(traces), 20)
    return listed()


def alerts(api):
    return sorted((each["kind"], each["rule"]) for each in api.get("/alerts")["items"])


def test_with_no_config_errors_are_seen_in_every_trace_and_content_in_a_sample(start_collector):
    api, (first, second, read, unread) = start_collector(), [id_drawing(low, low + 0.1) for low in (0.5, 0.5, 0, 0.5)]
    whole = {"spanloop.trace.spans": 2}
    error = "TimeoutError: no answer in {} s"
    api.send(tool(first, 2, error=error.format(3)), agent(first, "Sorry.", attributes=whole))
    api.send(tool(second, 2, error=error.format(40)), agent(second, error=error.format(40), attributes=whole))
    api.send(agent(read, ""), agent(unread, ""))
    wait_for(lambda: len(api.get("/issues")["items"]) == 2)
    empty, timeout = issues(api, 1, 2)
    assert (timeout["title"], timeout["severity"]) == ("get_order failed: TimeoutError: no answer in … s", 3)
    assert (sorted(timeout["found_by"]), timeout["share"]["value"]) == (["crash", "tool_error"], 0.5)
    assert empty["title"] == "answer gives an empty reply"
    assert {each["span_id"] for each in api.get(f"/issues/{timeout['id']}")["examples"]} == {f"{2:016x}"}
    assert {each["trace_id"] for each in api.get("/traces", issue=timeout["id"])["items"]} == {first, second}
    assert api.get("/rules")["items"] == api.get("/scores")["items"] == api.get("/causes")["items"] == []


def test_rules_scores_and_votes_are_issues_too_and_a_crash_is_only_one(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, EVERYTHING, rule("good"), "[scores.stars]\nfails_below = 3"))
    rated, disliked, *_ = send(api, "fine", "fine", "bad 1", "bad 22", "bad 333")
    api.send(*(crashed(new_trace_id()) for _ in range(4)))
    api.post("/scores", {"scores": [{"trace_id": rated, "name": "stars", "value": 1}]})
    vote = {"spanloop.feedback.trace_id": disliked, "spanloop.feedback.passed": False}
    api.send(span(new_trace_id(), name="feedback", attributes=vote))
    scores(api, "good", 9)
    found = {each["title"]: each["share"]["value"] * 9 for each in issues(api, 4, 3, 1, 1)}
    assert {title: round(traces, 6) for title, traces in found.items()} == {
        "answer failed: KeyError: …": 4,
        "The rule good fails: it said bad …": 3,
        "The score stars fails": 1,
        "Users give answer a thumbs-down": 1,
    }
    api.post("/scores", {"scores": [{"trace_id": rated, "name": "stars", "value": 5}]})
    issues(api, 4, 3, 1)


def test_an_issue_is_announced_once_then_resolved_and_announced_when_it_is_back(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path))
    for number in range(6):
        failing(api, f"Error: order A-{number} was not found", user=f"user {number % 2}")
    send(api, *["fine"] * 6)
    (issue,) = issues(api, 6)
    id = issue["id"]
    wait_for(lambda: alerts(api))
    assert (issue["users"], alerts(api)) == (2, [("new_issue", id)])

    assert "resolved, too early to tell" in api.cli("issues", "edit", id, "--status", "resolved").stdout
    send(api, *["fine"] * 20)
    wait_for(lambda: api.get(f"/issues/{id}")["since_resolved"]["traces"] == 20)
    assert "it has held: not seen in 20 traces where 10 were expected" in api.cli("issues", "show", id).stdout

    failing(api), failing(api)
    assert issues(api, 8, status="open")[0]["returned"] and "back again" in api.cli("issues").stdout
    narrow = api.cli("issues", env={"COLUMNS": "80"}, fresh=True).stdout
    assert {id, "status", "get_order", "back", "again"} <= set(narrow.split())
    wait_for(lambda: len(alerts(api)) > 1)
    failing(api, "Error: the card was declined")
    other = issues(api, 8, 1)[1]["id"]
    wait_for(lambda: len(alerts(api)) > 2)
    assert alerts(api) == sorted([("new_issue", id), ("new_issue", other), ("returned_issue", id)])


def test_history_has_issues_and_raises_no_alert(start_collector, tmp_path):
    api, old = start_collector(config=write_config(tmp_path)), new_trace_id()
    began_ns = time.time_ns() - 10 * 86_400 * 10**9
    api.send(agent(old, error="KeyError: 'a'", start_ns=began_ns))
    assert issues(api, 1)[0]["first_seen_ns"] == began_ns
    failing(api)
    wait_for(lambda: alerts(api))
    assert alerts(api) == [("new_issue", issues(api, 1, 1)[1]["id"])]


def test_found_issues_and_peoples_are_ranked_merged_and_ignored_alike(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path))
    failing(api), failing(api), failing(api, "Error: the card was declined")
    missing, declined = (each["id"] for each in issues(api, 2, 1))
    api.post("/labels", {"labels": [{"trace_id": send(api, "no")[0], "passed": False, "note": "rude"}]})
    notes = [each["note_id"] for each in api.get("/notes")["items"]]
    tone = api.post("/causes", {"name": "Tone", "severity": 3, "note_ids": notes})["cause_id"]
    assert [each["id"] for each in issues(api, 2, 1, 1)] == [missing, tone, declined]

    assert api.cli("issues", "edit", declined, "--merge-into", tone).returncode == 0
    assert api.cli("issues", "edit", missing, "--title", "Lost orders", "--status", "ignored").returncode == 0
    failing(api, "Error: the card was declined")
    assert [(each["title"], each["status"]) for each in issues(api, 3, 2)] == [
        ("Tone", "open"),
        ("Lost orders", "ignored"),
    ]
    assert api.get(f"/issues/{declined}")["id"] == tone
    for path in ("/", "/issues", "/issues?show=ignored", f"/issues/{tone}", f"/issues/{missing}", f"/causes/{tone}"):
        page = api.http.get(path, follow_redirects=True)
        assert (
            page.status_code == 200 and ("Lost orders" if "ignored" in path or missing in path else "Tone") in page.text
        )
    assert api.http.get("/api/v1/issues/0123456789ab").status_code == 404


def test_an_issue_keeps_its_id_through_a_restart(tmp_path):
    write_config(tmp_path)
    ids = set()
    for count, place in enumerate(("north", "south"), 1):
        with serving(tmp_path) as api:
            failing(api, f"Error: the warehouse in the {place} did not answer our request in time")
            ids.add(issues(api, count)[0]["id"])
    assert len(ids) == 1


def test_it_is_said_to_concentrate_only_beyond_chance(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path))
    for number in range(16):
        failing(api, version="2", environment=("eu", "us")[number % 2])
    failing(api, "Error: the card was declined", version="2")
    for version, count in (("1", 30), ("2", 4)):
        ids = [new_trace_id() for _ in range(count)]
        api.send(*(made for id in ids for made in (tool(id, 2), agent(id))), version=version, environment="eu")
        api.send(*(agent(new_trace_id()) for _ in ids), version=version, environment="us")
    common, rare = (api.get(f"/issues/{each['id']}")["concentrations"] for each in issues(api, 16, 1))
    assert ([(each["key"], each["value"], each["in_issue"]) for each in common], rare) == ([("version", "2", 1)], [])


def test_one_step_makes_cases_that_run_judges_and_the_gate_names_the_issue(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path))
    (tmp_path / "support.py").write_text(AGENT)
    for _ in range(12):
        failing(api, answer="Your order has shipped.")
    send(api, *["fine"] * 36)
    wait_for(lambda: [each["share"]["value"] for each in api.get("/issues")["items"]] == [0.25])
    (issue,) = issues(api, 12)
    assert api.cli("issues", "cases", issue["id"], "--dataset", "lost", "--limit", 8).returncode == 0
    assert len(cases(api, "lost")) == 8

    def run(version, *flags):
        return api.cli("run", "lost", f"--task=support:{version}", "--replay", *flags, cwd=tmp_path)

    first, fixed = run("first", "--out=first"), run("fixed", "--out=fixed")
    assert (first.returncode, fixed.returncode) == (1, 0), first.stderr
    verdict = api.cli("compare", "first", "fixed", cwd=tmp_path).stdout
    assert "improved" in verdict and "1 of 1 fixed in all of their cases, which was 25.0% of production" in verdict
    assert json.loads(run("fixed", "--per-issue=3", "--json").stdout)["cases"] == 3
    assert issue["title"] in api.cli("brief", "lost", cwd=tmp_path).stdout


def test_a_rule_keeps_only_so_many_cases_of_each_issue(start_collector, tmp_path):
    (tmp_path / "brief.py").write_text(
        "from spanloop_evals import Score\ngood = lambda output: Score(False, reason=output)"
    )
    api = start_collector(config=write_config(tmp_path, rule("good", "brief:good", dataset="few", cases_per_issue=3)))
    for count, batch in enumerate((range(2), range(2, 12))):
        send(api, *(f"bad date {number}" for number in batch), f"rude and dismissive tone, bad manners {count}")
        scores(api, "good", batch.stop + count + 1)
    issues(api, 12, 2)
    assert sorted(case["source"]["output"][:4] for case in cases(api, "few")) == [*["bad "] * 3, *["rude"] * 2]


def test_a_model_names_the_issues_of_rules(start_collector, tmp_path):
    with ScriptedModel(json.dumps({"titles": ["Bad news"]})) as model:
        api = start_collector(config=write_config(tmp_path, rule("good"), judge(model)))
        send(api, "bad 1", "bad 2")
        issues(api, 2)
        assert [api.post("/issues/names", {})["named"] for _ in range(2)] == [1, 0]
    assert issues(api, 2)[0]["title"] == "Bad news"


def test_a_deletion_takes_what_was_quoted_from_a_trace(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, online=QUICK))
    failing(api, "Error: canary has no account", user="bo"), failing(api), failing(api)
    issues(api, 2, 1)
    wait_for(lambda: len(alerts(api)) == 2)
    api.post("/deletions", {"user_id": "bo"})
    issues(api, 2)
    assert "canary" not in api.http.get("/issues").text + json.dumps(api.get("/alerts"))
    assert api.store.query("SELECT count() AS n FROM findings WHERE toString(found.message) LIKE '%canary%'") == [
        {"n": 0}
    ]
