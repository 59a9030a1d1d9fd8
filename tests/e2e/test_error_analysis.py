"""From reading traces to a dataset of one root cause, in Chromium."""

import json

from playwright.sync_api import expect

from tests.collector.online.rig import cases, rule, scores, write_config
from tests.collector.web.samples import send_turn
from tests.scripted_model import ScriptedModel


def press(page, key):
    """A key that leads to another page, whose scripts must be ready for the next."""
    with page.expect_event("load"):
        page.keyboard.press(key)


def test_a_queue_is_worked_by_keyboard(page, start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, rule("good")))
    for question in ("first", "second", "third"):
        send_turn(api, question, "A bad guess")
    scores(api, "good", 3)
    page.goto(f"{api.url}/review?queue=filter")
    page.get_by_label("Your name").fill("安娜")
    press(page, "Enter")
    trace, note = page.get_by_role("region", name="The trace"), page.get_by_label("Note")

    expect(trace).to_contain_text("third")
    assert "it said" not in page.content()
    expect(trace.get_by_text("pending_shipment")).to_be_visible()
    page.keyboard.press("e")
    expect(trace.get_by_text("pending_shipment")).to_be_hidden()
    page.keyboard.press("f")
    expect(page.get_by_role("region", name="The evaluators' verdicts")).to_contain_text("it said A bad guess")
    expect(note).to_be_focused()
    page.keyboard.type("spf 猜测")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("again")
    press(page, "Enter")

    expect(trace).to_contain_text("second")
    press(page, "s")
    expect(trace).to_contain_text("first")
    page.keyboard.press("n")
    page.keyboard.type("note first")
    page.keyboard.press("Enter")
    page.keyboard.press("f")
    expect(note).to_be_focused()
    press(page, "Enter")
    expect(page.get_by_role("link", name="Go back to the 1 skipped")).to_be_visible()
    press(page, "b")
    page.keyboard.press("p")
    expect(page.get_by_role("button", name="Next")).to_be_focused()
    press(page, "Enter")

    labels = [
        (each["author"], each["passed"], each["note"], each["selected_by"]) for each in api.get("/labels")["items"]
    ]
    assert labels == [("安娜", True, "note first", "filter"), ("安娜", False, "spf 猜测\nagain", "filter")]


def test_a_verdict_that_cannot_be_saved_says_so(page, api):
    trace_id = send_turn(api)
    page.context.add_cookies([{"name": "spanloop_author", "value": "ana", "url": api.url}])
    page.goto(f"{api.url}/review")
    api.post("/deletions", {"trace_ids": [trace_id]})
    page.keyboard.press("p")
    expect(page.get_by_text(f"there is no trace {trace_id}")).to_be_visible()


def test_notes_become_causes_and_a_cause_a_dataset(page, start_collector, tmp_path):
    suggestion = {"name": "Invented dates", "description": "No tool gave the date.", "severity": 3, "notes": [1, 2]}
    with ScriptedModel(f"```json\n{json.dumps({'groups': [suggestion]})}\n```") as model:
        judge = f'[judges.polite]\ncriteria = "Polite."\nmodel = "m"\nbase_url = "{model.base_url}"'
        api = start_collector(config=write_config(tmp_path, judge))
        notes = ("rude", "made up a date", "编造了日期")
        api.post("/labels", {"labels": [{"trace_id": send_turn(api), "passed": False, "note": each} for each in notes]})
        page.goto(f"{api.url}/causes")
        page.get_by_role("button", name="Suggest groups").click()
        suggested = page.get_by_role("form", name="Suggested: Invented dates")
        expect(suggested).to_contain_text("编造了日期")
    table = page.get_by_role("region", name="Issues")
    expect(table).to_have_count(0)
    with page.expect_navigation():
        suggested.get_by_role("button", name="Accept").click()
    for key in ("j", "j", "Space", "g"):
        page.keyboard.press(key)
    page.keyboard.type("Tone")
    press(page, "Enter")
    expect(table.get_by_role("link", name="Invented dates").or_(table.get_by_role("link", name="Tone"))).to_have_text(
        ["Invented dates", "Tone"]
    )

    table.get_by_role("link", name="Tone").click()
    page.get_by_label("Name", exact=True).fill("Rudeness")
    page.get_by_label("Severity").select_option("4")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("region", name="Draft rubric")).to_contain_text("[judges.rudeness]")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Merge").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Invented dates")
    expect(page.locator(".facts")).to_contain_text("Critical")
    page.get_by_role("button", name="Add to dataset").click()
    expect(page.get_by_role("status")).to_contain_text("Added 3 cases")
    assert {case["source"]["failures"][0]["reason"] for case in cases(api, "invented-dates")} == set(notes)
