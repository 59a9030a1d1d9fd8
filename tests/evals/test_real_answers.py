"""What checks and judges see of an agent that takes a history, streams its answer, or returns an unread object."""

import json

import pytest
from mcp.types import CallToolResult, TextContent
from openai.types.chat import ChatCompletionChunk
from starlette.responses import JSONResponse, StreamingResponse

import spanloop
from spanloop_evals import Case, checks, judge, run_experiment
from spanloop_evals._cases import case_from_trace
from spanloop_evals._traces.reading import read_trace
from tests.evals.recorded import raw, traced
from tests.scripted_model import Reply, ScriptedModel, verdict

PIECES = ["We guar", "antee", " delivery."]
EARLIER = [{"role": "user", "content": "Hello there."}, {"role": "assistant", "content": "How can I help?"}]
ASKED = {"role": "user", "content": "When will it ship?"}


def chunks():
    for piece in PIECES:
        choices = [{"index": 0, "delta": {"content": piece}}]
        yield ChatCompletionChunk(id="c1", object="chat.completion.chunk", created=1, model="m", choices=choices)


@pytest.mark.parametrize("decorate", [spanloop.agent, lambda task: task], ids=["decorated", "plain"])
@pytest.mark.parametrize(
    "stream",
    [
        chunks,
        lambda: (piece.encode() for piece in PIECES),
        lambda: StreamingResponse(f"data: {piece}\n\n" for piece in PIECES),
    ],
    ids=["chunks", "bytes", "events"],
)
def test_a_check_sees_a_word_that_was_split_between_chunks(stream, decorate):
    task = decorate(lambda question: stream())
    assert run_experiment([Case(input="When?")], task, [checks.forbidden_text("guarantee")]).outcomes["fail"] == 1


def test_chunks_that_were_stored_as_a_list_are_joined_when_they_are_read():
    stored = {"spanloop.input": "1", "spanloop.output": [chunk.model_dump() for chunk in chunks()]}
    assert read_trace([raw("agent", None, stored)]).output == "We guarantee delivery."


@pytest.mark.parametrize(
    "arguments",
    [
        {"messages": [*EARLIER, ASKED]},
        {"messages": [["user", "Hello there."], ["ai", "Yes?"], ["user", ASKED["content"]]], "model": "small"},
        {"request": {"messages": [*EARLIER, ASKED], "stream": True}},
        {"message": ASKED["content"], "history": EARLIER},
        {"message": ASKED["content"], "history": []},
    ],
)
def test_the_question_is_this_turns_and_the_input_stays_exact(arguments):
    returned = {"messages": [*EARLIER, ASKED, {"role": "assistant", "content": "Today."}]}
    trace = traced(spanloop.agent(lambda **_: returned), **arguments)
    assert (trace.question, trace.answer) == (ASKED["content"], "Today.")
    assert (trace.input, trace.output) == (arguments, returned)


@pytest.fixture
def model():
    with ScriptedModel(lambda request: verdict(True)) as scripted:
        yield scripted


def polite(model, name="m"):
    return judge("polite", criteria="It is polite.", model=name, base_url=model.base_url, api_key="x")


def test_a_judge_is_given_this_turns_question_apart_from_the_history_and_no_image_data(model):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 90_000}}
    asked = {"role": "user", "content": [image, {"type": "text", "text": "What is the total?"}]}
    run_experiment([Case(input={"messages": [*EARLIER, asked]})], lambda messages: "Nine.", [polite(model)])
    before, _, question = model.requests[0].prompt.partition("<input-")
    assert "Hello there." in before and "Hello" not in question and len(before + question) < 3000
    assert "What is the total?\n[image: image/png]" in question


@pytest.mark.parametrize("returned", [lambda: JSONResponse({"answer": "Today."}), lambda: (JSONResponse({}), 200)])
def test_no_evaluator_passes_on_a_placeholder(model, returned):
    evaluators = [polite(model), checks.forbidden_text("guarantee"), lambda output: True]
    report = run_experiment([Case(input="When?")], spanloop.agent(lambda question: returned()), evaluators)
    results = report.run.trials[0].results
    assert {result.outcome for result in results} == {"skipped"} and not model.requests
    assert all("<starlette.responses.JSONResponse>" in result.reason for result in results)


def test_a_judges_reasoning_tokens_are_counted_where_only_the_total_has_them():
    message = {"content": json.dumps({"reasoning": "Fine.", "verdict": "pass"})}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 620}
    with ScriptedModel(Reply(body={"choices": [{"message": message}], "usage": usage})) as model:
        report = run_experiment([Case(input="When?")], lambda question: "Today.", [polite(model, "gemini-2.5-flash")])
    assert report.run.trials[0].results[0].details["output_tokens"] == 520


def test_a_tool_that_returns_an_mcp_error_has_failed_and_is_replayed_as_it_returned():
    @spanloop.tool(read_only=True)
    def verify(user) -> CallToolResult:
        return CallToolResult(content=[TextContent(type="text", text="unknown user")], is_error=True)

    @spanloop.agent
    def answer(question):
        return verify("u1").is_error

    trace = traced(answer, "Refund me.")
    assert (trace.tool_calls[0].error, trace.error_spans, trace.error) == ("unknown user", 1, None)
    assert run_experiment([case_from_trace(trace)], answer, [lambda output: output], replay=True).passed
