"""What the pages say, over HTTP."""

import json
import subprocess
import sys
import time
from urllib.parse import urljoin, urlsplit

from spanloop_collector.store.rules.alerts import Incident, put_incident
from spanloop_collector.web import sessions, traces
from spanloop_collector.web.assets import PLOTLY_URL
from spanloop_evals._calibration.agreement import calibrate
from spanloop_evals._calibration.labelled import Labelled
from spanloop_evals._evaluation.runner import Result
from tests.collector.online.rig import agent, rule, scores, send, write_config
from tests.collector.web.samples import MARKUP, Visitor, chat, send_markup, send_turn
from tests.evals.runs import run_of
from tests.harness import SHARED_DATA, needs_shared_data, new_trace_id, span
from tests.scripted_model import ScriptedModel

SECTIONS = ["/", "/traces", "/sessions", "/rules", "/datasets", "/experiments", "/ab"]


def crawl(visitor):
    """One page of each path and set of query keys that links lead to."""
    pending, seen = [*SECTIONS, "/experiments/compare?base=before&new=after"], set()
    while pending:
        url = pending.pop()
        parts = urlsplit(url)
        keys = {pair.partition("=")[0] for pair in parts.query.split("&")}
        shape = (parts.path, parts.query if "span" in keys else frozenset(keys & {"id", "base", "version"}))
        if shape not in seen and "/" + parts.path.split("/")[1] in SECTIONS and not parts.path.endswith("download"):
            seen.add(shape)
            page = visitor.get(url)
            yield url, page
            pending += [urljoin(url, found["href"]) for tag, found in page.elements if tag == "a" and "href" in found]


def test_users_text_stays_text_on_every_page_that_a_link_leads_to(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, rule("good", dataset="failures", guardrail=True)))
    send_markup(api)
    scores(api, "good", 1)
    showing = 0
    for url, page in crawl(Visitor(api)):
        assert page.status == 200, url
        assert "script-src 'self';" in page.reply.headers["content-security-policy"]
        for tag, attributes in page.elements:
            assert attributes.get("id") != "intruder" and "style" not in attributes, url
            assert tag != "script" or attributes["src"].startswith("/static/"), url
        showing += "<img id=intruder" in page.text
    assert showing >= 18


def test_an_empty_install_says_how_to_begin(api):
    pages = {path: Visitor(api).get(path) for path in SECTIONS}
    assert {page.status for page in pages.values()} == {200}
    assert f'import spanloop spanloop.init(service="my-agent", endpoint="{api.url}")' in pages["/"].text


def test_each_point_of_a_chart_leads_to_the_traces_that_it_counts(api):
    failed = send_turn(api, error="boom", ago=7200)
    for ago in (7200, 3000, 10):
        send_turn(api, ago=ago)
    send_turn(api, attributes={"spanloop.origin": "experiment"})
    visitor = Visitor(api)
    page = visitor.get("/")
    assert "Ended in an error 25% 1 of 4 · 4.6% to 69.9%" in page.text
    traffic, errors = (json.loads(chart)["series"][0]["points"] for chart in page.values("data-chart")[:2])
    assert sum(point["value"] for point in traffic) == 4
    assert [len(visitor.get(point["url"]).rows) for point in traffic] == [point["value"] for point in traffic]
    assert visitor.get(errors[0]["url"]).rows == [f"/traces/{failed}"]
    assert "0 of 2" in visitor.get("/", period="1h").text


def test_old_traces_are_in_sight_and_unknown_figures_are_not_zero(api):
    trace_id = new_trace_id()
    api.send(agent(trace_id, start_ns=1_600_000_000 * 10**9))
    visitor = Visitor(api)
    assert "Traces 1 tokens unknown" in visitor.get("/").text
    assert "Model cost unknown" in visitor.get("/").text
    assert "Tokens unknown Cost unknown" in visitor.get(f"/traces/{trace_id}").text
    api.send(chat(trace_id, 2, "a", "b"), chat(trace_id, 3, "a", "b", model="home-made"))
    assert "Cost at least $" in visitor.get(f"/traces/{trace_id}").text


def test_the_list_is_filtered_searched_and_paged_by_its_address(api):
    chinese = send_turn(api, "我的订单在哪里？", service="shop", ago=60)
    api.send(*(agent(new_trace_id()) for _ in range(50)))
    trial = send_turn(api, attributes={"spanloop.origin": "experiment"})
    visitor = Visitor(api)
    assert visitor.get("/traces", q=" 订单 ", status="").rows == [f"/traces/{chinese}"]
    assert visitor.get("/traces", service="shop").rows == [f"/traces/{chinese}"]
    assert visitor.get("/traces", origin="experiment").rows == [f"/traces/{trial}"]
    assert "No trace matches" in visitor.get("/traces", q="订单", status="error").text
    assert visitor.get(visitor.get("/traces").values("href", rel="next")[0]).rows == [f"/traces/{chinese}"]
    assert visitor.get("/traces", q=trial.upper()).reply.url.path == f"/traces/{trial}"


def test_a_waterfall_hides_plumbing_and_pages_the_rest(api, monkeypatch):
    trace_id = send_turn(api)
    api.send(*(span(trace_id, number, 1, "GET") for number in range(10, 20)))
    visitor, path = Visitor(api), f"/traces/{trace_id}"
    assert len(visitor.get(path).values("aria-level")) == 3
    assert len(visitor.get(path, every=1).values("aria-level")) == 13
    monkeypatch.setattr(traces, "ROWS_PER_PAGE", 5)
    hidden_one = visitor.get(path, span=f"{19:016x}")
    assert hidden_one.values("href", **{"aria-selected": "true"}) == [f"?span={19:016x}&every=1"]
    assert "11 to 13 of 13" in hidden_one.text


def test_a_graphs_state_reads_as_a_conversation_and_odd_spans_still_open(api):
    trace_id = new_trace_id()
    state = json.dumps({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]})
    far = span(trace_id, 2, 3, "", {"input.value": "[" * 5000, "code.file.path": 7}, start_ns=2**64 - 2, ms=0)
    far.events.add(time_unix_nano=2**64 - 1)
    api.send(
        span(trace_id, 1, 99, "graph", {"openinference.span.kind": "CHAIN", "output.value": state}, start_ns=0),
        far,
        span(trace_id, 3, 2, "backwards", {"bytes": b"\xff", "nan": float("nan")}, ms=-5),
    )
    visitor = Visitor(api)
    pages = [visitor.get(f"/traces/{trace_id}", span=f"{number:016x}") for number in (1, 2, 3)]
    assert "User Hi Assistant Hello" in pages[0].text and "outermost span has not arrived" in pages[0].text
    extremes = [visitor.get("/", **times) for times in ({"since": "9999-12-31"}, {"until": "0001-01-01"}, {})]
    assert {page.status for page in [*pages, *extremes, visitor.get("/traces")]} == {200}


def test_a_judges_reasons_and_prompt_are_beside_the_trace(start_collector, tmp_path):
    with ScriptedModel('{"reasoning": "It was curt.", "verdict": "fail"}') as model:
        judge = f'[judges.polite]\ncriteria = "The reply is courteous."\nmodel = "m"\nbase_url = "{model.base_url}"'
        api = start_collector(config=write_config(tmp_path, judge, rule("polite", "polite")))
        trace_id = send_turn(api)
        scores(api, "polite", 1)
    text = Visitor(api).get(f"/traces/{trace_id}").text
    assert "Fail polite" in text and "It was curt. What the judge was asked" in text and "is courteous" in text


def test_a_session_reads_in_order_and_its_figures_cover_all_of_it(api, monkeypatch):
    for ago, question in ((20, "second"), (30, "first"), (10, "third")):
        send_turn(api, f"the {question} question", session="a/../b", ago=ago)
    send_turn(api, "a replay", session="a/../b", attributes={"spanloop.origin": "experiment"})
    send_turn(api, "alone")
    visitor = Visitor(api)
    listed = visitor.get("/sessions", q="third")
    assert "a/../b test the first question 3 $" in listed.text
    monkeypatch.setattr(sessions, "TURNS_PER_PAGE", 2)
    text = visitor.get("/sessions", id="a/../b").text
    assert text.index("first question") < text.index("get_order") < text.index("second question")
    last = visitor.get(listed.rows[0]).text  # it opens at the turn that was found
    assert "third question" in last and "Turn 3" in last and "a replay" not in last


def test_a_rules_page_accounts_for_its_traffic_and_shows_its_calibration(start_collector, tmp_path):
    rules = rule("good", guardrail=True, daily_budget=1000), rule("never", sample=0.0)
    api = start_collector(config=write_config(tmp_path, *rules))
    # They began long before they arrived, and a rule goes by their arrival.
    bad, *_ = send(api, "bad news", "fine", "fine", "fine", start_ns=time.time_ns() - 2 * 86_400 * 10**9)
    score = scores(api, "good", 4)[0]
    visitor = Visitor(api)
    assert "75% 4 scores · 30.1% to 95.4% 4 4 0 3 1 0 0" in visitor.get("/rules").text
    assert "never Not sampled" in visitor.get(f"/traces/{bad}").text
    (point,) = json.loads(visitor.get("/").values("data-chart")[0])["series"][0]["points"]
    behind = visitor.get(point["url"])
    assert (point["value"], len(behind.rows), behind.rows[0]) == (0.75, 4, f"/traces/{bad}")
    assert "4 of 1,000" in behind.text and "has not been calibrated" in behind.text
    assert visitor.get("/rules/good", outcome="fail").rows == [f"/traces/{bad}"]

    names = {"evaluator": score["evaluator"], "version": score["version"]}
    judged = [
        (
            Labelled(id=str(n), unit=str(n), label=n % 2 == 0, note=MARKUP),
            Result(**names, outcome="pass", reason="looks fine"),
        )
        for n in range(20)
    ]
    api.post("/calibrations", calibrate(*names.values(), judged).model_dump(mode="json"), rule="good")
    incident = {"incident_id": "1", "kind": "cost", "rule": "", "service": "", "example_ids": [bad], "opened_ns": 1}
    put_incident(api.store, Incident(project="default", summary="The cost has doubled", **incident))
    text = visitor.get("/rules/good").text
    assert "All 50% 20 labels" in text and "Labelled bad 10 0" in text and f"{MARKUP} Pass looks fine" in text
    assert "The cost has doubled" in visitor.get("/rules").text


def test_editing_a_case_makes_a_version_and_a_mistake_loses_no_typing(api):
    cases = [
        {"id": "a", "input": "q", "expected": {"tools": ["get_order"]}},
        {"id": "b", "input": "q", "expected": "x"},
    ]
    first = api.post("/datasets/golden/cases", {"cases": cases})["dataset"]["version"]
    visitor = Visitor(api)

    def save(id, seen=None, **fields):
        path = f"/datasets/golden/case?id={id}"
        return visitor.submit(path, seen=seen or visitor.get(path).values("value", name="seen")[0], **fields)

    for others, why in (("{tools", "not valid JSON"), ("[1]", "must be a JSON object"), ('{"n": NaN}', "")):
        refused = save("a", answer="my long answer", others=others)
        assert refused.status == 422 and why in refused.text and "my long answer" in refused.text
    assert "changed while you were editing" in save("a", seen="stale", answer="mine").text
    assert api.get("/datasets/golden")["version"] == first

    assert "Saved as version" in save("a", answer="已发货\r\nsoon", others='{"tools": []}').text
    save("b", answer="still plain text")
    expected = [case["expected"] for case in api.get("/datasets/golden/cases")["items"]]
    assert expected == [{"answer": "已发货\nsoon", "tools": []}, "still plain text"]
    visitor.submit("/datasets/golden/remove?id=b")
    assert "1 changed, 0 added, 1 removed" in visitor.get("/datasets/golden/diff", old=first).text
    old = visitor.http.get("/datasets/golden/download", params={"version": first})
    assert [json.loads(line)["expected"] for line in old.text.splitlines()] == [case["expected"] for case in cases]
    assert "已发货" in visitor.http.get("/datasets/golden/download?format=csv").text


def test_two_runs_are_shown_with_the_gates_verdict_and_the_broken_cases_first(api):
    api.post("/runs", run_of([*"F" * 12, "P"], run_id="before").to_json())
    api.post("/runs", run_of([*"P" * 12, "F"], run_id="after").to_json())
    visitor = Visitor(api)
    assert "92.3% 12 of 13 cases ·" in visitor.get("/experiments/runs/after").text
    compared = visitor.get("/experiments/compare", base="before", new="after")
    assert "Improved" in compared.text and "12 fixed · 1 broken" in compared.text
    assert compared.rows[0] == "/experiments/runs/after/case?id=c12&base=before"
    assert len(visitor.get("/experiments/compare", base="before", new="after", status="fixed").rows) == 12
    assert "Regressed" in visitor.get("/experiments/compare", base="after", new="before").text


def test_a_run_offers_the_one_before_it_on_its_dataset_as_its_base(api):
    for day, (run_id, dataset) in enumerate([("a", "d"), ("b", "d"), ("other", "e"), ("c", "d"), ("last", "d")], 1):
        api.post("/runs", run_of(["P"], run_id=run_id, dataset=dataset, started_at=f"2025-01-0{day}").to_json())
    for run_id, base in (("c", "b"), ("last", "c"), ("a", "b")):
        assert f'<option value="{base}" selected>' in api.http.get(f"/experiments/runs/{run_id}").text


def test_an_ab_test_shows_each_arm_against_the_control(api):
    def user(n, arm):
        variants = {"spanloop.variants": json.dumps({"prompt": [arm, f"{arm}{n}", {"control": 0.5, "new": 0.5}]})}
        return agent(new_trace_id(), attributes=variants, error="boom" if arm == "new" and n < 20 else None)

    api.send(*(user(n, arm) for n in range(40) for arm in ("control", "new")))
    visitor = Visitor(api)
    text = visitor.get(visitor.get("/ab").rows[0]).text
    assert "new Worse 50% over 40 traces, from 40 units · 35.2% to 64.8% +50.0 points" in text
    assert "Better" in visitor.get("/ab", id="prompt", control="new").text


def test_plotly_is_served_packed_and_cached_and_never_imported(api):
    reply = api.http.get(PLOTLY_URL)
    assert "plotly.js" in reply.text[:100] and reply.num_bytes_downloaded < len(reply.content) / 2
    assert "immutable" in reply.headers["cache-control"]
    assert api.http.get(PLOTLY_URL, headers={"accept-encoding": "identity"}).content == reply.content
    check = "import sys, spanloop_collector.web.site; sys.exit('plotly' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@needs_shared_data
def test_public_agent_traces_all_open(api):
    for path in (SHARED_DATA / "traces").glob("*/*.otlp.json"):
        api.http.post("/v1/traces", content=path.read_bytes(), headers={"content-type": "application/json"})
    visitor = Visitor(api)
    rows = visitor.get("/traces").rows
    assert len(rows) > 10
    assert {visitor.get(row).status for row in [*rows, *visitor.get("/sessions").rows]} == {200}
