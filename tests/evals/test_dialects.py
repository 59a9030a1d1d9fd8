"""What the recordings do not show: our own SDK, other providers' shapes, and runs of several agents."""

import pytest

import spanloop
from spanloop_evals._traces.dialects.messages import request_messages, response_messages
from spanloop_evals._traces.model import Attachment, Document, Message, ToolCall
from spanloop_evals._traces.reading import read_facts, read_trace
from tests.evals.recorded import event, raw, traced


def chat(question, answer):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": [{"role": "user", "content": question}],
        "gen_ai.output.messages": [{"role": "assistant", "content": answer}],
    }


@spanloop.tool(read_only=True)
def echo(value):
    return value


@spanloop.retriever
def search(query):
    return [{"id": "d1", "text": "Ships in two days.", "score": 0.9, "url": "faq"}]


@spanloop.llm
def ask(prompt):
    spanloop.current_span().set_model("gpt-4o-mini")
    spanloop.current_span().set_usage(input_tokens=100, output_tokens=10, cached_input_tokens=40)
    return "A draft."


@spanloop.agent
def agent(messages, fail=False):
    search("shipping")
    ask("Write a draft.")
    if fail:
        raise RuntimeError("down")
    return echo(messages)


@pytest.mark.parametrize(
    "value", [None, "42", '{"a": 1}', {"output": 1}, [{"text": "x"}], [{"role": "user", "content": "Hi"}]]
)
def test_our_sdks_values_are_never_interpreted(value):
    trace = traced(agent, value)
    assert (trace.input, trace.output) == ({"messages": value}, value)
    assert [(c.name, c.arguments, c.result, c.read_only) for c in trace.tool_calls] == [
        ("echo", {"value": value}, value, True)
    ]


def test_our_sdks_kinds_usage_and_context():
    with spanloop.context(session_id="s1", user_id="u1", tags=["vip"], metadata={"prompt": "v7"}):
        trace = traced(agent, "Hi")
    assert [span.kind for span in trace.spans] == ["agent", "retriever", "llm", "tool"]
    assert (trace.session_id, trace.user_id, trace.tags, trace.metadata) == ("s1", "u1", ["vip"], {"prompt": "v7"})
    assert trace.documents == [Document("Ships in two days.", "d1", 0.9, {"url": "faq"})]
    assert trace.cost_usd == pytest.approx((60 * 0.15 + 40 * 0.075 + 10 * 0.6) / 1e6)
    assert (trace.spans[2].input, trace.spans[2].output) == ({"prompt": "Write a draft."}, "A draft.")


def test_a_crashed_agent_has_no_answer_even_inside_a_request_that_survived():
    def request():
        with spanloop.span("POST /chat"), pytest.raises(RuntimeError):
            agent("Hi", fail=True)

    trace = traced(request)
    assert (trace.input, trace.output, trace.error) == ({"messages": "Hi", "fail": True}, None, None)
    assert trace.spans[1].error == "RuntimeError: down"


def test_the_answer_comes_from_the_agent_that_finished():
    first = {"openinference.span.kind": "AGENT", "input.value": "Refund?", "output.value": "Passing you on."}
    spans = [
        raw("root"),
        raw("triage", "root", first, millis=1),
        raw("x", "triage", chat("Refund?", "Passing you on.")),
    ]
    spans += [
        raw("billing", "root", {"openinference.span.kind": "AGENT"}),
        raw("y", "billing", chat("Go", "Refunded.")),
    ]
    trace = read_trace(spans)
    assert (trace.input, trace.output) == ("Refund?", "Refunded.")


def test_the_question_is_the_latest_turn():
    history = [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in TURNS]
    pydantic = {"pydantic_ai.all_messages": history, "pydantic_ai.new_message_index": 2, "final_result": "Yes."}
    for attributes in (
        {"gen_ai.operation.name": "invoke_agent"} | pydantic,
        {"input.value": {"messages": history[:3]}, "output.value": {"messages": history}},
    ):
        trace = read_trace([raw("a", None, attributes)])
        assert (trace.input, trace.output) == ("Shipped?", "Yes.")


TURNS = [("user", "Hi"), ("assistant", "Hello."), ("user", "Shipped?"), ("assistant", "Yes.")]


@pytest.mark.parametrize(
    "output", [{"answer": "Yes", "confidence": 1}, {"role": "admin", "content": "x"}, [{"type": "user", "id": 1}]]
)
def test_a_structured_answer_stays_whole(output):
    assert read_trace([raw("a", None, {"output.value": output})]).output == output


ARGUMENTS = {"id": "A"}
REQUESTS = {
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": {}}, {"type": "text", "text": "Where?"}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "tool_use", "id": "c1", "name": "find", "input": ARGUMENTS},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Here"}]},
        ],
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Where?"}]},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "find", "arguments": '{"id": "A"}'},
            {"type": "function_call_output", "call_id": "c1", "output": "Here"},
        ],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Where?"}]},
            {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "find", "args": ARGUMENTS}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": "Here"}}]},
        ],
    },
    "bedrock": {
        "system": [{"text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"text": "Where?"}]},
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "find", "input": ARGUMENTS}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "Here"}]}}]},
        ],
    },
    "langchain": [
        [
            ["system", "Be brief."],
            {"type": "constructor", "kwargs": {"type": "human", "content": "Where?"}},
            {"type": "ai", "content": "", "tool_calls": [{"id": "c1", "name": "find", "args": ARGUMENTS}]},
            {"type": "tool", "data": {"content": "Here", "tool_call_id": "c1"}},
        ]
    ],
}


@pytest.mark.parametrize("provider", REQUESTS)
def test_every_providers_request_reads_the_same(provider):
    assert request_messages(REQUESTS[provider]) == [
        Message("system", "Be brief."),
        Message("user", "Where?", attachments=[Attachment("image")] if provider == "anthropic" else []),
        Message("assistant", None, [ToolCall("find", ARGUMENTS, "c1")]),
        Message("tool", "Here", tool_call_id="c1"),
    ]


@pytest.mark.parametrize(
    "response",
    [
        "No.",
        {"choices": [{"text": "No."}]},
        {"choices": [{"message": {"role": "assistant", "content": None, "refusal": "No."}}]},
        {"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "No."}]}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "No."}]}}]},
        {"output": {"message": {"role": "assistant", "content": [{"text": "No."}]}}},
    ],
)
def test_every_providers_response_reads_the_same(response):
    assert response_messages(response) == [Message("assistant", "No.")]


def test_the_oldest_conventions_put_content_in_events():
    events = [
        event("gen_ai.content.prompt", {"gen_ai.prompt": [{"role": "user", "content": "Where?"}]}),
        event("gen_ai.content.completion", {"gen_ai.completion": [{"role": "assistant", "content": "Here."}]}),
    ]
    trace = read_trace([raw("a", None, {"gen_ai.request.model": "gpt-4o"}, events=events)])
    assert (trace.input, trace.output, trace.llm_calls) == ("Where?", "Here.", 1)


def test_parallel_calls_logged_as_bare_values_get_their_own_arguments():
    calls = [{"id": f"c{n}", "name": "find", "arguments": {"id": n}} for n in "AB"]
    asked = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": [{"role": "assistant", "tool_calls": calls}]}
    ran = [raw(n, "r", {"openinference.span.kind": "TOOL", "input.value": n}, name="find") for n in "BA"]
    trace = read_trace([raw("x", "r", asked), *ran])
    assert [(call.id, call.arguments) for call in trace.tool_calls] == [("cB", {"id": "B"}), ("cA", {"id": "A"})]


def test_a_tool_seen_by_two_instrumentors_ran_once_and_a_recursive_one_twice():
    tool = {"gen_ai.tool.name": "find"}
    ours = tool | {"spanloop.tool.read_only": True}
    twice_seen = read_trace([raw("a", None, tool, scope="pydantic-ai"), raw("b", "a", ours, scope="spanloop")])
    assert [call.read_only for call in twice_seen.tool_calls] == [True]
    assert len(read_trace([raw("a", None, tool), raw("b", "a", tool)]).tool_calls) == 2


def test_only_the_outer_retrievers_documents_reached_the_agent():
    def retrieval(*texts):
        return {"langfuse.observation.type": "retriever", "langfuse.observation.output": list(texts)}

    trace = read_trace(
        [raw("rerank", None, retrieval("b")), raw("step", "rerank"), raw("wide", "step", retrieval("a", "b"))]
    )
    assert trace.documents == [Document("b")]


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "m"}, "other"),
        ({"gen_ai.operation.name": "plan"}, "step"),
        ({"openinference.span.kind": "llm"}, "llm"),
        ({"gen_ai.operation.name": "chat", "logfire.msg": "x", "logfire.span_type": "pending_span"}, "other"),
        ({"gen_ai.tool.name": "(merged tools)", "gcp.vertex.agent.tool_call_args": "N/A"}, "step"),
        ({"http.request.method": "GET"}, "other"),
    ],
)
def test_kinds(attributes, kind):
    assert read_facts(raw("a", None, attributes)).kind == kind


def test_an_answer_with_an_id_is_no_response_id():
    llm = {"openinference.span.kind": "LLM", "llm.token_count.prompt": 5, "output.value": {"id": "order-1042-of-2026"}}
    assert read_trace([raw("a", "r", llm), raw("b", "r", llm)]).input_tokens == 10
