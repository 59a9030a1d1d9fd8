"""The real model clients and a real agent framework, against scripted servers."""

import asyncio
import json

import pytest

import spanloop
from tests.scripted_model import Reply, ScriptedModel, refusal
from tests.sdk.sink import run

QUESTION = [{"role": "user", "content": "Where is order A?"}]
KEY = "canary-model-key"


@pytest.fixture
def openai():
    pytest.importorskip("openinference.instrumentation.openai")
    return pytest.importorskip("openai")


@pytest.fixture
def model():
    with ScriptedModel("It is pending.") as scripted:
        yield scripted


def anthropic_reply(request):
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
    text, usage = {"type": "text", "text": "It is pending."}, {"input_tokens": 100, "output_tokens": 20}
    if not request.body.get("stream"):
        return Reply(body={**message, "content": [text], "usage": usage})
    events = [
        {"type": "message_start", "message": {**message, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {**text, "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {**text, "type": "text_delta"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Reply(body=body.encode(), headers={"content-type": "text/event-stream"})


def check_model_calls(sink, count):
    assert spanloop.flush(30)
    calls = [span for span in sink.spans() if span.attributes.get("openinference.span.kind") == "LLM"]
    assert len(calls) == count and KEY.encode() not in sink.bytes()
    for call in calls:
        assert (call.parent_id, call.attributes["user.id"]) == (sink.span("request").span_id, "u")
        assert [call.attributes[f"llm.token_count.{side}"] for side in ("prompt", "completion")] == [100, 20]
        assert "order A" in call.attributes["input.value"] and "It is pending." in call.attributes["output.value"]


def test_two_lines_trace_a_client_imported_afterwards(openai, model, sink, tmp_path):
    program = f"""
        spanloop.init()
        import openai
        openai.OpenAI(base_url={model.base_url!r}, api_key="k").chat.completions.create(model="m", messages={QUESTION})
    """
    assert run(program, sink.url, tmp_path).stderr == ""
    assert [span.attributes["llm.model_name"] for span in sink.spans()] == ["m"]


def test_openai_sync_and_async_streamed_or_not(openai, model, sink):
    settings, call = {"base_url": model.base_url, "api_key": KEY}, {"model": "m", "messages": QUESTION}
    streamed = {**call, "stream": True, "stream_options": {"include_usage": True}}

    async def ask():
        async with openai.AsyncOpenAI(**settings) as client:
            await client.chat.completions.create(**call)
            return [chunk async for chunk in await client.chat.completions.create(**streamed)]

    spanloop.init(endpoint=sink.url)
    with spanloop.context(user_id="u"), spanloop.span("request"), openai.OpenAI(**settings) as client:
        client.chat.completions.create(**call)
        assert len(list(client.chat.completions.create(**streamed))) == len(asyncio.run(ask())) == 3
    check_model_calls(sink, 4)


def test_anthropic_sync_and_async_streamed_or_not(model, sink):
    pytest.importorskip("openinference.instrumentation.anthropic")
    anthropic = pytest.importorskip("anthropic")
    model.script(anthropic_reply)
    settings = {"base_url": model.base_url.removesuffix("/v1"), "api_key": KEY}
    call = {"model": "m", "max_tokens": 50, "messages": QUESTION}

    async def ask():
        async with anthropic.AsyncAnthropic(**settings) as client:
            await client.messages.create(**call)
            return [event async for event in await client.messages.create(**call, stream=True)]

    spanloop.init(endpoint=sink.url)
    with spanloop.context(user_id="u"), spanloop.span("request"), anthropic.Anthropic(**settings) as client:
        client.messages.create(**call)
        assert len(list(client.messages.create(**call, stream=True))) == len(asyncio.run(ask())) == 6
        with client.messages.stream(**call) as stream:
            assert "".join(stream.text_stream) == "It is pending."
    check_model_calls(sink, 5)


def test_a_returned_client_stream_is_the_same_object_and_is_followed(openai, model, spans):
    made = []

    @spanloop.agent
    def answer(client):
        made.append(client.chat.completions.create(model="m", messages=QUESTION, stream=True))
        return made[0]

    with openai.OpenAI(base_url=model.base_url, api_key=KEY) as client:
        stream = answer(client)
        assert stream is made[0] and not spans
        assert next(iter(stream)).choices[0].delta.content == "It is pending."
        list(stream)
    (agent,) = [span for span in spans if span.name == "invoke_agent answer"]
    assert agent.input == {"client": "<openai.OpenAI>"}
    assert agent.output == "It is pending."


def test_a_returned_anthropic_stream_is_followed(model, spans):
    anthropic = pytest.importorskip("anthropic")
    model.script(anthropic_reply)
    with anthropic.Anthropic(base_url=model.base_url.removesuffix("/v1"), api_key=KEY) as client:
        ask = spanloop.step(client.messages.create, name="ask")
        events = [event.type for event in ask(model="m", max_tokens=50, messages=QUESTION, stream=True)]
    (step,) = [span for span in spans if span.name == "ask"]
    assert step.output == "It is pending." and len(events) == 6


def test_capture_off_and_errors_with_a_real_client(openai, model, sink):
    model.script("It is pending.", refusal(401, "Where is order A? is not allowed"))
    spanloop.init(endpoint=sink.url, capture=False)
    with openai.OpenAI(base_url=model.base_url, api_key=KEY) as client:
        client.chat.completions.create(model="m", messages=QUESTION)
        with pytest.raises(openai.AuthenticationError):
            client.chat.completions.create(model="m", messages=QUESTION)
    assert spanloop.flush(30) and b"order A" not in sink.bytes() and b"pending" not in sink.bytes()
    answered, refused = sink.spans()
    assert (answered.attributes["llm.token_count.prompt"], answered.attributes["llm.model_name"]) == (100, "m")
    assert refused.proto.status.code == 2


def test_pydantic_ai_joins_the_trace_and_sees_the_same_tool(openai, model, sink):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def get_order(order_id: "str", verbose: bool = False) -> str:
        """Look an order up.

        Args:
            order_id: As printed on the receipt.
        """
        return "pending"

    async def ask(tool):
        model.script(Reply(tool_calls=[("get_order", {"order_id": "A"})]), "It is pending.")
        async with openai.AsyncOpenAI(base_url=model.base_url, api_key=KEY) as client:
            agent = pydantic_ai.Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)), tools=[tool])
            agent.instrument = True
            assert (await agent.run("Where is order A?")).output == "It is pending."
        return model.requests[0].body["tools"]

    plain_schema = asyncio.run(ask(get_order))
    spanloop.init(endpoint=sink.url)
    with spanloop.context(user_id="u", session_id="s"):
        assert asyncio.run(ask(spanloop.tool(get_order))) == plain_schema
    assert spanloop.flush(30)
    sent = sink.spans()
    assert {span.scope for span in sent} == {"pydantic-ai", "spanloop"}
    assert len({span.trace_id for span in sent}) == 1 and {span.attributes["user.id"] for span in sent} == {"u"}
    assert {span.attributes["gen_ai.conversation.id"] for span in sent} == {"s"}
