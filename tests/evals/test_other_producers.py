"""Producers that have no reader of their own are read by general rules."""

import pytest

from spanloop_evals import checks
from spanloop_evals._data import parse, preview
from spanloop_evals._traces.dialects.messages import request_messages
from spanloop_evals._traces.model import Attachment
from spanloop_evals._traces.reading import read_trace
from tests.evals.recorded import raw

QUESTION, ANSWER = "Where is order B-7?", "It ships today."
ASKED = {"role": "user", "content": QUESTION}
WANTS_ORDER = {"role": "assistant", "tool_calls": [{"id": "c1", "name": "get_order", "arguments": {"order_id": "B-7"}}]}


def chat(span_id, sent, received, parent="run"):
    messages = {"gen_ai.input.messages": sent, "gen_ai.output.messages": [received]}
    return raw(span_id, parent, {"gen_ai.operation.name": "chat", **messages}, millis=0)


def answering():
    return chat("last", [ASKED], {"role": "assistant", "content": ANSWER})


def openinference(span_id, kind, given=None, returned=None, parent="run", name=None, **more):
    values = {"openinference.span.kind": kind, "input.value": given, "output.value": returned, **more}
    return raw(span_id, parent, {key: value for key, value in values.items() if value}, name=name)


@pytest.mark.parametrize(
    "arguments",
    [
        {"args": [], "kwargs": {"order_id": "B-7"}, "sanitize": True},
        {"kwargs": {"order_id": "B-7"}},
        "{'order_id': 'B-7'}",
    ],
)
@pytest.mark.parametrize(
    "result",
    [
        "{'late': False}",
        {"tool_name": "get_order", "raw_output": {"late": False}},
        {"type": "text", "text": '{"late": false}'},
    ],
)
def test_envelopes_and_reprs_are_taken_off_a_tool_call(arguments, result):
    (call,) = read_trace([openinference("tool", "TOOL", arguments, result, name="get_order")]).tool_calls
    assert (call.arguments, call.result) == ({"order_id": "B-7"}, {"late": False})


@pytest.mark.parametrize("named", [{"gen_ai.tool.call.id": "c1"}, {}])
def test_a_tool_span_with_no_content_takes_it_from_the_model_calls_around_it(named):
    told = {"role": "tool", "tool_call_id": "c1", "content": "{'late': True}"}
    spans = [
        chat("first", [ASKED], WANTS_ORDER),
        raw("tool", "run", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_order", **named}),
        chat("second", [ASKED, WANTS_ORDER, told], {"role": "assistant", "content": ANSWER}),
    ]
    (call,) = read_trace(spans).tool_calls
    assert (call.arguments, call.result) == ({"order_id": "B-7"}, {"late": True})


def test_a_span_with_a_model_and_flat_usage_is_a_model_call_and_one_that_names_a_tool_is_a_tool_call():
    usage = {"model": "claude-haiku-4-5", "input_tokens": 900, "output_tokens": 7, "cache_read_tokens": 300}
    tool = {
        "gen_ai.operation.name": "framework",
        "acme.tool.definition.name": "refund",
        "acme.chat.conversation.id": "s1",
    }
    trace = read_trace(
        [
            raw("run", None, {"user_prompt": QUESTION, "input_tokens": 5}),
            raw("tool", "run", tool | {"acme.tool.call.arguments": {"usd": 5}, "acme.tool.call.result": "done"}),
            raw("wait", "tool", {"span.type": "tool.blocked_on_user", "tool_name": "refund"}),
            raw("model", "run", usage | {"response.model_output": ANSWER}),
        ]
    )
    assert (trace.input, trace.output, trace.session_id) == (QUESTION, ANSWER, "s1")
    assert (trace.llm_calls, trace.input_tokens, trace.cached_input_tokens) == (1, 1200, 300) and trace.cost_usd
    assert [(call.name, call.arguments, call.result) for call in trace.tool_calls] == [("refund", {"usd": 5}, "done")]
    assert not checks.forbidden_tools(["refund"])(trace=trace)


def test_a_chain_that_is_exported_under_the_names_of_a_model_call():
    state = {"messages": [{"type": "human", "content": QUESTION}, {"type": "ai", "content": ANSWER}]}
    run = {"gen_ai.prompt": {"messages": [["user", QUESTION]]}, "gen_ai.completion": state}
    result = {"output": {"type": "tool", "tool_call_id": "c1", "content": '{"late": true}'}}
    tool = {"gen_ai.tool.name": "get_order", "gen_ai.prompt": {"order_id": "B-7"}, "gen_ai.completion": result}
    trace = read_trace(
        [
            raw("run", None, {"gen_ai.operation.name": "chain", "langsmith.metadata.thread_id": "s1", **run}),
            raw("tool", "run", {"gen_ai.operation.name": "execute_tool", **tool}),
        ]
    )
    assert (trace.input, trace.output, trace.session_id) == (QUESTION, ANSWER, "s1")
    assert (trace.tool_calls[0].arguments, trace.tool_calls[0].result) == ({"order_id": "B-7"}, {"late": True})


SETTINGS = {"agent": {f"option_{n}": n + 1 for n in range(20)}}


@pytest.mark.parametrize(
    ("given", "question"),
    [
        (SETTINGS, QUESTION),
        ({"ctx": "<flows.Context object at 0x7f02>", "event": "StartEvent()"}, QUESTION),
        ({"order": {"id": 7}}, None),
        ({**SETTINGS, "request": {"text": QUESTION}}, None),
    ],
)
@pytest.mark.parametrize("returned", ["StopEvent(result=Output(", {"raw": ANSWER, "json_dict": None, "usage": {}}])
def test_a_frameworks_own_objects_are_not_the_question_or_the_answer(given, question, returned):
    preparing = openinference("prepare", "LLM", {"tools": []}, name="Model._prepare_chat")
    trace = read_trace([openinference("run", "CHAIN", given, returned, parent=None), preparing, answering()])
    assert (trace.input, trace.output, trace.llm_calls) == (question or given, ANSWER, 1)


@pytest.mark.parametrize(("model", "output_tokens"), [("gemini-2.5-flash", 420), ("claude-haiku-4-5", 20)])
def test_reasoning_tokens_that_are_only_in_the_total_are_counted(model, output_tokens):
    counts = {"llm.token_count.prompt": 100, "llm.token_count.completion": 20, "llm.token_count.total": 520}
    trace = read_trace([openinference("model", "LLM", **counts, **{"llm.model_name": model})])
    assert (trace.input_tokens, trace.output_tokens) == (100, output_tokens)


@pytest.mark.parametrize(
    ("part", "attachment"),
    [
        ({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}, Attachment("image", "image/png")),
        ({"type": "input_image", "image_url": "<image/jpeg, 900 kB, left out>"}, Attachment("image", "image/jpeg")),
        ({"type": "image", "source": {"media_type": "image/gif", "data": "AAAA"}}, Attachment("image", "image/gif")),
        ({"type": "blob", "modality": "audio", "mime_type": "audio/wav"}, Attachment("audio", "audio/wav")),
        ({"inline_data": {"mime_type": "video/mp4", "data": "AAAA"}}, Attachment("video", "video/mp4")),
        ({"type": "file", "file": {"filename": "bill.pdf"}}, Attachment("file", None, "bill.pdf")),
    ],
)
def test_a_turn_that_is_only_an_attachment_is_still_the_question(part, attachment):
    sent = [ASKED, {"role": "assistant", "content": "Send a photo."}, {"role": "user", "content": [part]}]
    assert request_messages(sent)[-1].attachments == [attachment]
    assert read_trace([chat("model", sent, {"role": "assistant", "content": ANSWER})]).input == str(attachment)


@pytest.mark.parametrize(
    "parts",
    [
        [
            {
                "type": "server_tool_call",
                "id": "s1",
                "name": "web_search",
                "server_tool_call": {"type": "web_search", "query": "B-7"},
            },
            {"type": "server_tool_call_response", "id": "s1", "server_tool_call_response": ["a page"]},
        ],
        [
            {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "B-7"}},
            {"type": "web_search_tool_result", "tool_use_id": "s1", "content": ["a page"]},
        ],
        [{"type": "web_search_call", "id": "s1", "action": {"query": "B-7"}, "results": ["a page"]}],
    ],
)
def test_a_tool_that_the_provider_ran_is_a_tool_call(parts):
    trace = read_trace(
        [chat("model", [ASKED], {"role": "assistant", "parts": [*parts, {"type": "text", "content": ANSWER}]})]
    )
    (call,) = trace.tool_calls
    assert (call.name, call.arguments, call.result, call.hosted) == ("web_search", {"query": "B-7"}, ["a page"], True)
    assert trace.output == trace.spans[0].output == ANSWER


def test_what_a_person_reads_of_awkward_values():
    assert read_trace([chat("model", [ASKED], WANTS_ORDER)]).answer == 'Calls get_order({"order_id":"B-7"})'
    assert preview({"error": "no such order"}) == '{"error":"no such order"}'
    assert parse(f'{{"id": {2**70}, "at": {2**63}}}') == {"id": str(2**70), "at": 2**63}
