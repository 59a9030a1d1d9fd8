"""The whole job in Chromium, with no terminal; and the pages with a real proxy and a real spreadsheet program."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.collector.online.rig import agent, cases, judge, rule, scores, send, tool, write_config
from tests.collector.web.test_rule_editor import ids, strict_when_asked
from tests.harness import free_port, new_trace_id, wait_for
from tests.scripted_model import Reply, ScriptedModel


def click(page, name, **options):
    with page.expect_navigation():
        page.get_by_role("button", name=name, **options).first.click()


def test_a_judge_is_written_tried_marked_and_turned_on(page, start_collector, tmp_path):
    with ScriptedModel(strict_when_asked) as model:
        api = start_collector(config=write_config(tmp_path, judge(model)))
        api.send(*(agent(id, output) for id, output in zip(ids(2), ("curt", "curt again"), strict=True)))
        page.goto(f"{api.url}/rules")
        page.get_by_role("link", name="New rule").click()
        page.get_by_role("link", name="In your own words").click()
        page.get_by_label("Name", exact=True).fill("kind?")
        page.get_by_label("It passes when").fill("The reply is kind.")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("alert")).to_contain_text("a name starts with a letter")
        expect(page.get_by_label("It passes when")).to_have_value("The reply is kind.")
        page.get_by_label("Name", exact=True).fill("kind")
        with page.expect_navigation():
            page.get_by_role("button", name="Save").dblclick()

        click(page, "Try it on recent traffic")
        page.get_by_label("It fails when").fill("It is curt.")  # typed while the verdicts come
        expect(page.get_by_role("button", name="Wrong")).to_have_count(2)
        expect(page.get_by_text("Judging…")).to_have_count(0)
        click(page, "Save as a new version")
        click(page, "Try it on what was tried")
        expect(page.get_by_text("2 verdicts flipped")).to_be_visible()
        expect(page.get_by_text("Judging…")).to_have_count(0)
        click(page, "Right")
        expect(page.get_by_role("region", name="Agreement").get_by_role("row").last).to_contain_text("100%")

        page.get_by_label("Percent of the traffic").fill("100")
        click(page, "Turn it on")
        page.get_by_role("button", name="Count the cost").click()
        expect(page.get_by_text("2 verdicts to make")).to_be_visible()
        click(page, "Go ahead")
        assert [each["outcome"] for each in scores(api, "kind", 2)] == ["fail", "fail"]
        click(page, "Calibrate")
        expect(page.get_by_text("This version against 1 label")).to_be_visible()


def test_review_loses_no_note_and_a_verdict_can_be_changed_by_keyboard(page, api):
    send(api, "first"), send(api, "second")
    page.context.add_cookies([{"name": "spanloop_author", "value": "ana", "url": api.url}])
    page.goto(f"{api.url}/review?queue=filter")
    page.keyboard.press("f")
    page.keyboard.type("wrong")
    for keys in (["Enter"], ["b"], ["p", "Enter"]):
        with page.expect_event("load"):
            for key in keys:
                page.keyboard.press(key)
    page.get_by_label("Note").fill("half a thought")
    page.get_by_role("link", name="Traces").click()
    wait_for(lambda: len(api.get("/labels")["items"]) == 2)
    assert [(each["passed"], each["note"]) for each in api.get("/labels")["items"]] == [
        (None, "half a thought"),
        (True, "wrong"),
    ]


def test_every_page_fits_a_phone_and_a_tap_shows_its_span(page, start_collector, tmp_path):
    api, id = start_collector(config=write_config(tmp_path, rule("good", dataset="failures"))), new_trace_id()
    api.send(agent(id, "bad", "chat-1", {"spanloop.variants": '{"prompt": ["current", "u"]}'}), tool(id, 2))
    issue = wait_for(lambda: api.get("/issues")["items"])[0]["id"]
    page.set_viewport_size({"width": 375, "height": 667})
    lists = "/ /issues /traces /sessions /spans /rules /new-rule /review /labels /datasets /experiments /ab"
    details = f"/issues/{issue} /sessions?id=chat-1 /rules/good /new-rule?start=length /datasets/failures"
    for path in f"{lists} {details} /datasets/failures/add /ab?id=prompt /traces/{id}".split():
        assert page.goto(api.url + path).status == 200, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path
    page.get_by_role("treeitem", name="get_order").click()
    expect(
        page.get_by_role("region", name="The chosen span").get_by_role("heading", name="get_order")
    ).to_be_in_viewport()
    page.goto(f"{api.url}/rules")
    expect(page.get_by_text("Working", exact=True)).to_be_in_viewport(ratio=1)


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
@pytest.mark.parametrize(
    ("link", "format"), [("Excel", "xlsx"), ("CSV", "xlsx"), ("CSV", "csv:Text - txt - csv (StarCalc):59,34,76")]
)
def test_a_dataset_comes_back_whole_from_a_spreadsheet_program(page, api, tmp_path, link, format):
    questions = ["=1+1", "'=1", "退款要多久？", 'He said "no",\nthen left', "-5 degrees?", "2026-01-02"]
    if link == "Excel":  # in a CSV file, the program takes these for numbers
        questions += ["007", "1.50", "12345678901234567890", "TRUE"]
    given = [
        {"id": f"c{n}", "input": {"question": text}, "expected": {"answer": text, "tools": ["a"]}, "tags": ["x"]}
        for n, text in enumerate(questions)
    ]
    api.post("/datasets/golden/cases", {"cases": given})
    page.goto(f"{api.url}/datasets/golden")
    with page.expect_download() as download:
        page.get_by_role("link", name=link).click()
    download.value.save_as(file := tmp_path / download.value.suggested_filename)
    options = [f"-env:UserInstallation={tmp_path.as_uri()}/profile", "--headless", "--outdir", "saved"]
    options += ["--infilter=CSV:44,34,76"] if link == "CSV" else []
    subprocess.run(["soffice", "--convert-to", format, *options, file], cwd=tmp_path, check=True)

    page.goto(f"{api.url}/datasets")
    page.get_by_label("Name of a new dataset").fill("back again")
    click(page, "New dataset")
    page.get_by_label("File", exact=True).set_input_files(next((tmp_path / "saved").iterdir()))
    click(page, f"Add {len(given)} cases")
    assert cases(api, "back-again") == cases(api, "golden")


NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log {folder}/error.log; events {{}}
http {{
  access_log off; client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
  fastcgi_temp_path {folder}/a; uwsgi_temp_path {folder}/b; scgi_temp_path {folder}/c;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate {folder}/cert.pem; ssl_certificate_key {folder}/key.pem;
    location / {{ proxy_pass {upstream}; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto https; }}
  }}
}}
"""


@contextmanager
def behind_nginx(api, folder):
    port, certificate = (
        free_port(),
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem",
    )
    subprocess.run(["openssl", *certificate.split()], cwd=folder, check=True, capture_output=True)
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, upstream=api.url))
    with subprocess.Popen(["nginx", "-e", folder / "error.log", "-c", folder / "nginx.conf"]) as process:
        try:
            wait_for((folder / "nginx.pid").exists)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_signing_in_behind_an_https_proxy_until_the_key_is_revoked(browser, api, tmp_path):
    send(api, "A private answer")
    key = api.post("/keys", {"scopes": ["write"], "name": "support-team"})
    api.http.headers["authorization"] = f"Bearer {api.post('/keys', {'scopes': ['admin']})['secret']}"
    api.collector.components.authenticator.keys_required = True
    with behind_nginx(api, tmp_path) as url, browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"{url}/datasets")
        page.get_by_label("API key").fill(key["secret"])
        click(page, "Sign in")
        assert page.url == f"{url}/datasets" and {cookie["secure"] for cookie in context.cookies()} == {True}
        page.get_by_label("Name of a new dataset").fill("golden")
        click(page, "New dataset")
        page.get_by_label("Question", exact=True).fill("Typed for a long time")
        listing = context.new_page()
        listing.goto(f"{url}/traces")
        expect(listing.get_by_text("A private answer")).to_be_visible()

        api.http.delete(f"/api/v1/keys/{key['key_id']}").raise_for_status()
        expect(listing.get_by_label("API key")).to_be_visible()
        page.get_by_role("button", name="Add the case").click()
        expect(page.get_by_role("alert")).to_contain_text("sign in again in another tab")
        expect(page.get_by_label("Question", exact=True)).to_have_value("Typed for a long time")


PRICED = """
import openai, spanloop

def answer(question):
    messages = [{"role": "user", "content": question}]
    reply = openai.OpenAI().chat.completions.create(model="house-model", messages=messages)
    return reply.choices[0].message.content
"""


def test_a_run_with_prices_shows_its_cost_and_what_was_expected(page, api, tmp_path):
    write_config(tmp_path, "[prices.house-model]\ninput = 1000\noutput = 5000")
    (tmp_path / "priced.py").write_text(PRICED)
    case = {"id": "two-turns", "input": "Hello", "turns": ["Where is it?"], "expected": {"answer": "In Oslo"}}
    (tmp_path / "cases.jsonl").write_text(json.dumps(case))
    with ScriptedModel(Reply("In Bergen", usage=(100, 20))) as model:
        env = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "none"}
        flags = "--task=priced:answer", "--evaluator=checks.expected_answer", "--json"
        report = json.loads(api.cli("run", "cases.jsonl", *flags, cwd=tmp_path, env=env, fresh=True).stdout)
    page.goto(f"{api.url}/experiments/runs/{report['run_id']}")
    expect(page.locator(".tiles")).to_contain_text("$0.4000")
    page.get_by_role("link", name="Where is it?").click()
    expect(page.get_by_text("In Oslo", exact=True)).to_be_visible()
