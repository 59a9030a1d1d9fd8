"""What real libraries sent, against what the scripted model and the application logged."""

import random

import pytest

from spanloop_evals._data.values import text_of
from spanloop_evals._traces.reading import read_trace
from tests.evals.recorded import EXPECTED, as_a_list_page_fetches, traces_in

FIGURES = ("llm_calls", "input_tokens", "output_tokens", "cached_input_tokens", "session_id", "user_id")


@pytest.fixture(params=EXPECTED)
def recording(request):
    folder, expected = EXPECTED[request.param]
    return traces_in(folder)[expected["trace_id"]], {k: v for k, v in expected.items() if v is not None}


def test_matches_what_happened(recording):
    spans, expected = recording
    trace = read_trace(spans)
    calls = [span for span in trace.spans if span.kind == "llm"]
    requested = {c.id: c for span in calls for message in span.output_messages for c in message.tool_calls}
    found = {name: getattr(trace, name) for name in FIGURES} | {
        "span_count": len(trace.spans),
        "has_error": trace.error_spans > 0,
        "root_error": trace.error is not None,
        "tool_calls": [{"name": c.name, "arguments": c.arguments, "error": bool(c.error)} for c in trace.tool_calls],
        "requested_tool_calls": [{"name": c.name, "arguments": c.arguments} for c in requested.values()],
        "retrieved_documents": len(trace.documents),
    }
    assert {k: found[k] for k in found.keys() & expected} == {k: expected[k] for k in found.keys() & expected}
    assert {span.model.removeprefix("openai/") for span in calls} == {expected["model"]}
    assert trace.cost_usd > 0 and trace.calls_without_cost == 0
    assert trace.session_id == expected.get("session_id")


def test_question_and_answer_are_plain(recording):
    spans, expected = recording
    trace = read_trace(spans)
    question = "请查询订单 A-1042 的发货情况 (where is my order?)"
    assert trace.input in (question, {"question": question})
    assert trace.output == expected.get("output_contains")
    listed = read_trace(as_a_list_page_fetches(spans, trace))
    assert (listed.input, listed.output) == (trace.input, trace.output)


def test_tools_and_messages_have_one_shape(recording):
    trace = read_trace(recording[0])
    for call in trace.tool_calls:
        assert call.id
        if call.error:
            assert "Traceback" not in call.error and len(call.error) < 200
        else:
            assert call.result == {"order_id": "A-1042", "status": "pending_shipment"}
    for messages in filter(None, (span.input_messages for span in trace.spans if span.kind == "llm")):
        assert [m.role for m in messages] in (["system", "user"], ["system", "user", "assistant", "tool"])
        assert "order-support agent" in messages[0].content
        if len(messages) == 4:
            assert messages[2].tool_calls[0].arguments == {"order_id": "A-1042"}
            assert messages[3].tool_call_id == messages[2].tool_calls[0].id
            assert text_of(messages[3].content)


def test_order_and_repeats_make_no_difference(recording):
    spans = recording[0]
    assert read_trace(random.Random(1).sample(spans * 3, len(spans) * 3)) == read_trace(spans)
