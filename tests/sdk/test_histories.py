"""Long conversations, images and files, and what a framework passes beside a tool's arguments."""

import base64
import json
import random
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloop
from spanloop import _span
from spanloop._redaction import Redactor
from spanloop._values import snapshot

SYSTEM = {"role": "system", "content": "You help with orders."}


def conversation(turns, size=2000):
    said = [
        {"role": role, "content": f"{role} {n} " + "word " * (size // 5)}
        for n in range(turns)
        for role in ("user", "assistant")
    ]
    return [SYSTEM, *said, {"role": "user", "content": "Where is order A-7?"}]


def image(size):
    return "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(size)).decode()


@spanloop.agent
def chat(messages, locale="en"):
    return "Soon."


def test_a_long_history_keeps_its_system_prompt_and_its_newest_messages(spans):
    messages = conversation(100)
    chat(messages, "fr")
    first, gap, *newest = spans[0].input["messages"]
    assert (first, gap, newest) == (SYSTEM, "[CUT]", messages[-len(newest) :]) and len(newest) > 100
    assert spans[0].input["locale"] == "fr" and spans[0].attributes["spanloop.input.cut"]


def test_the_question_outlasts_the_tool_results_that_follow_it(spans):
    results = [{"role": "tool", "tool_call_id": str(n), "content": "row " * 20_000} for n in range(9)]
    chat([*conversation(1, size=10), *results])
    kept = spans[0].input["messages"]
    assert kept[:4] == [SYSTEM, "[CUT]", {"role": "user", "content": "Where is order A-7?"}, "[CUT]"]
    assert kept[4:] == results[-3:]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["user", "assistant", "tool"]), st.integers(0, 3000)), min_size=1, max_size=30)
)
def test_a_history_is_whole_if_it_fits_and_else_within_its_budget_and_in_order(shape):
    @dataclass
    class Said:
        role: str
        content: str

    messages = [Said("system", "s"), *(Said(role, f"{n:02} " + "w " * size) for n, (role, size) in enumerate(shape))]
    text, cut = snapshot(messages, 16_384)
    kept = [each for each in json.loads(text) if each != "[CUT]"]
    assert len(text) < 17_500 and kept[0]["content"] == "s" and kept[-1]["content"][:2] == f"{len(shape) - 1:02}"
    assert [each["content"][:2] for each in kept[1:]] == sorted(each["content"][:2] for each in kept[1:])
    assert cut == (kept != [vars(each) for each in messages])
    assert not cut or sum(len(each.content) + 50 for each in messages) > 16_384


def test_an_image_is_kept_whole_or_left_out_by_name(spans):
    def asking(url):
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is the total?"}]
        return [SYSTEM, {"role": "user", "content": parts}]

    chat(asking(image(90_000)))
    chat(asking(image(600_000)))
    assert spans[0].input["messages"] == asking(image(90_000)) and "spanloop.input.cut" not in spans[0].attributes
    assert spans[1].input["messages"] == asking("<image/png, 600 kB, left out>")


def test_redaction_does_not_spoil_an_image():
    by_chance = image(3000)[:2000] + "/AIza" + "b" * 35 + "AAAA"
    assert Redactor().text(by_chance, []) == by_chance
    assert "AIza" not in Redactor().text(f"{image(3000)} and the key AIza{'b' * 35}", [])[-60:]


@pytest.mark.parametrize("turns", [20, 100])
def test_set_messages_holds_the_history_once(spans, turns):
    call = {"id": "c1", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
    messages = [*conversation(turns), {"role": "assistant", "content": None, "tool_calls": [call]}]
    messages.append({"role": "tool", "tool_call_id": "c1", "content": "pending"})

    @spanloop.llm
    def complete(messages, temperature):
        spanloop.current_span().set_messages(input=messages)

    complete(messages, 0.5)
    assert "".join(map(str, spans[0].attributes.values())).count("Where is order A-7?") == 1
    assert spans[0].input["temperature"] == 0.5 and spans[0].input["messages"][-30:] == messages[-30:]
    assert (spans[0].input["messages"] == messages) == (turns == 20)


def test_a_message_that_was_clean_is_still_cleared_of_a_secret_that_a_later_span_names():
    redactor, said = Redactor(), [{"role": "user", "content": "Use the code open-sesame-42 for me. " * 200}]
    assert redactor.text(json.dumps(said), []) == json.dumps(said)
    assert "open-sesame" not in redactor.text(json.dumps({"password": "open-sesame-42", "messages": said}), [])
    leaking = json.dumps([*said, {"role": "tool", "content": "password=hunter2"}])
    assert "hunter2" not in redactor.text(leaking, []) + redactor.text(leaking, [])


def test_injected_and_excluded_arguments_are_left_out(spans):
    context = type("RunContext", (), {"__module__": "pydantic_ai._run_context"})()

    class InjectedState: ...

    @spanloop.tool(exclude=["request_id"])
    def get_order(ctx, order_id, state: Annotated[dict, InjectedState], config: "RunnableConfig", request_id):  # noqa: F821
        return "pending"

    get_order(context, "A", {"messages": []}, config={"run_id": 1}, request_id="r1")
    assert spans[0].input == {"order_id": "A"} and "spanloop.input.cut" not in spans[0].attributes
    with pytest.raises(TypeError, match="exclude names 'ordr'"):
        spanloop.tool(lambda order: None, exclude=["ordr"])


def test_a_field_that_is_hidden_from_repr_is_left_out(spans):
    @dataclass
    class Account:
        name: str
        pin: str = field(repr=False)

    chat(Account("Ada", "4321"))
    assert spans[0].input == {"messages": {"name": "Ada"}}


def test_calls_stay_in_order_on_a_clock_that_ticks_slowly(spans, monkeypatch):
    tick = _span.time_ns() + 15_600_000
    monkeypatch.setattr(_span, "time_ns", lambda: tick)
    with spanloop.span("request"):
        for number in range(40):
            chat([], number)
    in_order = sorted(spans, key=lambda span: (span.start_time, span.span_id))
    assert in_order[0].name == "request" and [span.input["locale"] for span in in_order[1:]] == list(range(40))
