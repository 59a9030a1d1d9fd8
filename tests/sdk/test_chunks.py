"""A streamed answer is recorded as its text, whatever form its pieces take."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloop
from spanloop._chunks import joined

PIECES = ["We guar", "antee", " délivery", " in ", "42", " days."]
ANSWER = "".join(PIECES)


def openai_chunk(text):
    return {"id": "c1", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": text}}]}


FORMS = {
    "text": lambda text: text,
    "bytes": str.encode,
    "openai": openai_chunk,
    "responses": lambda text: {"type": "response.output_text.delta", "delta": text},
    "anthropic": lambda text: {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
    "gemini": lambda text: {"candidates": [{"content": {"parts": [{"text": "hm", "thought": True}, {"text": text}]}}]},
    "bedrock": lambda text: {"contentBlockDelta": {"delta": {"text": text}}},
    "langchain": lambda text: {"type": "AIMessageChunk", "content": [{"type": "text", "text": text}]},
    "langgraph": lambda text: ({"type": "AIMessageChunk", "content": text}, {"langgraph_node": "model"}),
    "own dicts": lambda text: {"type": "token", "content": text},
    "events": lambda text: f"data: {text}\n\n",
    "named events": lambda text: f"event: token\r\ndata: {json.dumps(text)}\r\n\r\n".encode(),
    "events of chunks": lambda text: f"data: {json.dumps(openai_chunk(text))}\n\n",
    "events of own shape": lambda text: f"data: {json.dumps({'content': text})}\n\n",
    "events to be encoded": lambda text: {"event": "message", "data": text},
    "lines": lambda text: json.dumps({"model": "m", "done": False, "message": {"content": text}}) + "\n",
}


@spanloop.agent
def answer(items):
    yield from items


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_joined_and_reaches_the_caller_unchanged(spans, form):
    items = [FORMS[form](piece) for piece in PIECES]
    assert list(answer(items)) == items
    assert spans[0].output == ANSWER and "spanloop.output.cut" not in spans[0].attributes


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=6), min_size=1, max_size=6), st.lists(st.integers(0, 400)), st.booleans())
def test_it_makes_no_difference_where_the_bytes_are_split(pieces, cuts, as_events):
    frames = [f"data: {json.dumps(openai_chunk(text), ensure_ascii=False)}\n\n" for text in ["A", *pieces]]
    data = (": ping\n\n" + "".join(frames) + "data: [DONE]\n\n" if as_events else "A" + "".join(pieces)).encode()
    edges = [0, *sorted(cuts), None]
    assert joined([data[a:b] for a, b in zip(edges, edges[1:], strict=False)], 10_000) == "A" + "".join(pieces)  # noqa: RUF007


def test_a_long_answer_is_whole_though_its_chunks_would_not_fit(spans):
    list(answer(openai_chunk("word ") for _ in range(10_000)))
    assert spans[0].output == "word " * 10_000 and "spanloop.output.cut" not in spans[0].attributes


def test_what_came_beside_the_text_is_kept_apart(spans):
    list(answer(['event: sources\ndata: ["faq"]\n\n', "data: Yes.\n\n"]))
    assert spans[0].output == "Yes."
    assert json.loads(spans[0].attributes["spanloop.output.events"]) == [{"event": "sources", "data": ["faq"]}]


@pytest.mark.parametrize(
    ("items", "output"),
    [
        ([{"text": "first hit"}, {"text": "second hit"}], None),
        (["step", {"rows": 2}], None),
        ([{"choices": [{"delta": {"tool_calls": [{"id": "c"}]}}]}], None),
        (["data", ": none was found."], "data: none was found."),
        (["data: two rows\nand more\n\n", "End."], "data: two rows\nand more\n\nEnd."),
        (['{"text"', ': "a JSON answer"}\n'], '{"text": "a JSON answer"}\n'),
    ],
)
def test_what_is_not_an_answer_in_pieces_stays_as_it_was(spans, items, output):
    list(answer(items))
    assert spans[0].output == (output or items)


def test_a_tools_items_are_not_joined(spans):
    list(spanloop.tool(lambda: (piece for piece in PIECES))())
    assert spans[0].output == PIECES
