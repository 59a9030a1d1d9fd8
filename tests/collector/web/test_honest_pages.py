"""What the pages say is true, forms lose nothing, and a conversation can be read."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanloop_collector.web.markdown import rendered
from tests.collector.online.rig import agent, cases, rule, scores, send, tool, write_config
from tests.collector.web.samples import Page, Visitor
from tests.harness import new_trace_id, span, wait_for

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def vote(api, trace_id, passed, comment=""):
    said = {"trace_id": trace_id, "passed": passed, "comment": comment}
    api.send(
        span(
            new_trace_id(),
            name="feedback",
            attributes={f"spanloop.feedback.{key}": value for key, value in said.items()},
        )
    )


def noted(api, *notes):
    api.post("/labels", {"labels": [{"trace_id": send(api, "no")[0], "passed": False, "note": each} for each in notes]})
    return [each["note_id"] for each in api.get("/notes")["items"]]


def test_a_form_that_arrives_twice_is_carried_out_once(api):
    visitor, notes = Visitor(api), noted(api, "rude")
    fields = {"csrf_token": visitor.get("/issues").values("value", name="csrf_token")[0], "form_id": "shown-once"}

    def post(_):
        return visitor.http.post("/causes", data=fields | {"name": "Tone", "note": notes}, follow_redirects=False)

    with ThreadPoolExecutor(4) as pool:
        assert {"Grouped%201%20note" in each.headers["set-cookie"] for each in pool.map(post, range(4))} == {True}
    assert len(api.get("/causes")["items"]) == 1


def test_a_stale_page_undoes_nobodys_work(api):
    visitor, (first, second) = Visitor(api), noted(api, "rude", "curt")
    id = api.post("/causes", {"name": "Tone", "severity": 2, "note_ids": [first]})["cause_id"]
    api.http.patch(f"/api/v1/issues/{id}", json={"severity": 4})
    page = visitor.submit(f"/causes/{id}", name="Manners", severity=2, was_name="Tone", was_severity=2)
    assert "Changed its name." in page.text and "Changed its severity." in page.text
    assert "1 note had been grouped meanwhile" in visitor.submit("/causes", name="Other", note=[first, second]).text
    assert [(each["title"], each["severity"], each["notes"]) for each in api.get("/issues")["items"]] == [
        ("Manners", 4, 1),
        ("Other", 2, 1),
    ]

    api.post("/datasets/golden/cases", {"cases": [{"id": "a", "input": "Hi"}]})
    api.http.delete("/api/v1/datasets/golden/cases/a")
    page = visitor.submit("/datasets/golden/case?id=a", seen="x", answer="My careful words")
    assert "someone has removed this case" in page.text and "My careful words" in page.text


def test_skipping_a_random_draw_leaves_a_label_as_it_was_chosen(api):
    visitor, (trace_id,) = Visitor(api), send(api, "fine")
    visitor.submit("/review/author", author="ana")
    visitor.submit(f"/review/{trace_id}", verdict="fail", note="wrong")
    visitor.submit(f"/review/{trace_id}?queue=random", note="wrong", selected_by="random", probability=1)
    assert api.get("/labels")["items"][0]["selected_by"] == "manual"
    assert visitor.get("/labels").rows == [f"/review/{trace_id}?about=overall"]


def test_the_overview_follows_its_filter_and_counts_failed_steps(api):
    recovered, visitor = new_trace_id(), Visitor(api)
    api.send(agent(recovered), tool(recovered, 2, error="Timeout"), agent(new_trace_id()), service="shop")
    send(api, "x", service="silent", start_ns=1_700_000_000 * 10**9)
    assert "Went on after a failed step 50% 1 of 2" in visitor.get("/", service="shop").text
    assert "Newest trace: 2023-11-14" in visitor.get("/", service="silent").text
    page = visitor.get("/traces", utm_source="mail", sevrice="shop")
    assert page.status == 200 and "no filter called sevrice, so" in page.text


def test_a_rate_over_changing_samples_is_called_weighted(start_collector, tmp_path):
    api = start_collector(config=write_config(tmp_path, rule("good", sample=0.999999)))
    send(api, "bad")
    scores(api, "good", 1)
    assert "weighted" not in Visitor(api).get("/rules").text
    write_config(tmp_path, rule("good"))
    wait_for(lambda: api.get("/rules/good")["sample"] == 1)
    send(api, "fine")
    scores(api, "good", 2)
    assert all("weighted, from 2 scores" in Visitor(api).get(path).text for path in ("/", "/rules", "/rules/good"))


def test_a_deleted_trace_says_so(api):
    visitor, (trace_id,) = Visitor(api), send(api, "fine", attributes={"user.id": "bo"})
    old = api.post("/datasets/kept/traces", {"trace_ids": [trace_id]})["dataset"]["version"]
    api.post("/deletions", {"user_id": "bo"})
    assert "This trace was deleted" in visitor.get(f"/traces/{trace_id}").text
    assert "deleted" not in visitor.get(f"/traces/{new_trace_id()}").text
    assert "Its trace was deleted" in visitor.get("/datasets/kept/case", id=f"trace-{trace_id}").text
    api.post("/deletions", {"user_id": "bo", "purge_cases": True})
    assert visitor.get("/datasets/kept/diff", old=old).status == 200


def test_a_dataset_is_made_filled_searched_renamed_and_archived(api):
    visitor, (disliked, _) = Visitor(api), send(api, "Soon.", "Tomorrow.")
    vote(api, disliked, False, "too vague")
    assert "Created the dataset my-cases" in visitor.submit("/new-dataset", name=" my cases").text
    assert visitor.submit("/new-dataset", name="my-cases").status == 409
    visitor.submit(
        "/datasets/my-cases/add", question="退款要多久？", parameter="question", answer="Three days", tags="a, b"
    )
    assert "Added 1 case." in visitor.submit("/traces/dataset?feedback=down", dataset="my cases", limit=50).text
    assert "too vague" in visitor.get("/datasets/my-cases", outcome="fail").text
    page = visitor.get("/datasets/my-cases", q="退款")
    download = next(link for link in page.values("href") if "format=jsonl" in link)
    assert (len(page.rows), json.loads(visitor.get(download).reply.text)["tags"]) == (1, ["a", "b"])

    history = api.get("/datasets/my-cases/versions")["items"]
    visitor.submit("/datasets/my-cases/rename", to="golden")
    assert api.get("/datasets/golden/versions")["items"] == [each | {"name": "golden"} for each in history]
    visitor.submit("/datasets/golden/add", question="One more")
    assert (len(cases(api, "golden")), len(cases(api, "my-cases")), visitor.get("/datasets").rows) == (
        3,
        2,
        ["/datasets/golden"],
    )
    assert visitor.submit("/datasets/golden/archive", archived=True).rows == []
    assert visitor.submit("/datasets/golden/archive", archived=False).rows == ["/datasets/golden"]
    api.post("/deletions", {"trace_ids": [disliked], "purge_cases": True})
    assert (len(cases(api, "golden")), len(cases(api, "my-cases"))) == (2, 1)


def test_an_upload_shows_its_columns_first_and_unknown_ones_can_be_placed(api):
    visitor = Visitor(api)
    token = visitor.submit("/new-dataset", name="golden").values("value", name="csrf_token")[0]

    def upload(text, **fields):
        files = {"file": ("Fälle.csv", text.encode())}
        return Page(visitor.http.post("/datasets/golden/upload", data={"csrf_token": token, **fields}, files=files))

    sheet = "Kundenfrage;Antwort\nWo ist A?;Unterwegs\n"
    assert "Kundenfrage Wo ist A?" in upload(sheet).text
    placed = {"column": ["Kundenfrage", "Antwort"], "field": ["input.question", "expected.answer"]}
    assert "Add 1 case" in upload(sheet, **placed).text and cases(api, "golden") == []
    upload(sheet, **placed, confirmed=True)
    assert [(each["input"], each["expected"]) for each in cases(api, "golden")] == [
        ({"question": "Wo ist A?"}, {"answer": "Unterwegs"})
    ]


def test_a_conversation_shows_each_turns_own_question_image_and_feedback(api):
    first, second, visitor = new_trace_id(), new_trace_id(), Visitor(api)
    photo = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    history = [{"role": "user", "content": [{"type": "text", "text": "It came broken."}, photo]}]
    later = [*history, *[{"role": "assistant", "content": "Sorry."}, {"role": "user", "content": "Refund it."}] * 3]
    for id, messages in ((first, history), (second, later)):
        called = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}
        asked = {"spanloop.input": json.dumps({"messages": messages})}
        api.send(agent(id, "**Done**, at once.", "chat-1", asked), span(id, 2, 1, "chat", called))
    vote(api, second, False, "still waiting")
    page = visitor.get("/sessions", id="chat-1")
    (image,) = [each for each in page.values("src") if "/images/" in each]
    assert first in image and visitor.get(image).reply.content == base64.b64decode(PNG)
    assert page.text.count("It came broken.") == 1 and "Thumbs down still waiting" in page.text
    assert "<strong>Done</strong>" in page.reply.text and "Raw text **Done**" in page.text
    assert "New since the model's last reply User Refund it." in visitor.get(f"/traces/{second}/spans/{2:016x}").text
    listed = visitor.get("/sessions", q="Refund")
    assert "1 thumb down" in listed.text
    assert visitor.http.get(listed.rows[0], follow_redirects=False).headers["location"].endswith(f"#turn-{second}")


@pytest.mark.parametrize(
    "text",
    [
        "**a** <script>alert(1)</script> <img src=x onerror=alert(1)>",
        "![leak](https://example.com/?secret) **a**",
        "[a](javascript:alert(1)) [b](/sign-out) [c](data:text/html,x)",
        '[a](https://example.com/"onmouseover="alert(1))',
        "| a |\n|--:|\n| b |",
    ],
)
def test_markdown_can_neither_run_nor_fetch(text):
    page = Page(type("Reply", (), {"text": str(rendered(text)), "status_code": 200}))
    assert {tag for tag, _ in page.elements} <= {
        "p",
        "strong",
        "a",
        "span",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert {name for _, found in page.elements for name in found} <= {"href", "rel", "class"}
    assert all(link.startswith("https://") for link in page.values("href"))


def test_a_trace_shows_who_handed_over_to_whom(api):
    id, now = new_trace_id(), 1_700_000_000 * 10**9

    def working(number, parent, name, at_ms, ms):
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return span(id, number, parent, name, attributes, start_ns=now + at_ms * 10**6, ms=ms)

    api.send(
        span(id, start_ns=now, ms=90),
        working(2, 1, "triage", 0, 20),
        working(3, 1, "billing", 20, 60),
        working(4, 3, "tax", 30, 10),
    )
    assert "triage handed over to billing billing called tax" in Visitor(api).get(f"/traces/{id}").text
