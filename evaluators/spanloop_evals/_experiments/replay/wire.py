"""A recorded reply as a model's API sends it: OpenAI's chat completions and Responses, and Anthropic's messages."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from spanloop_evals._cases import RecordedReply
from spanloop_evals._data import as_dict, dig, text_of

Json = dict[str, Any]


class HttpReply(NamedTuple):
    status: int
    content_type: str
    body: bytes


def api_of(path: str) -> str | None:
    """Return the name of the model API that a path belongs to, or None."""
    return next((name for name in _APIS if path.rstrip("/").endswith(name)), None)


def encode(api: str, request: Json, reply: RecordedReply) -> HttpReply:
    whole_of, events_of = _APIS[api]
    whole = {"id": f"replay_{secrets.token_hex(12)}", "model": request.get("model"), **whole_of(request, reply)}
    if not request.get("stream"):
        return HttpReply(200, "application/json", json.dumps(whole).encode())
    frames = [_frame(event) for event in events_of(request, whole)]
    if api == "/chat/completions":
        frames.append("data: [DONE]\n\n")
    return HttpReply(200, "text/event-stream", "".join(frames).encode())


def _frame(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def refusal(message: str) -> HttpReply:
    """Return an error that no client retries."""
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    return HttpReply(400, "application/json", json.dumps(error).encode())


def _calls(reply: RecordedReply) -> Iterator[tuple[Any, Any, Any]]:
    for call in reply.tool_calls:
        yield call.get("id") or f"call_{secrets.token_hex(8)}", call.get("name"), call.get("arguments") or {}


def _tokens(reply: RecordedReply, sent: str, received: str) -> Json:
    counts = reply.input_tokens or 0, reply.output_tokens or 0
    return {sent: counts[0], received: counts[1], "total_tokens": sum(counts)}


def _chat(request: Json, reply: RecordedReply) -> Json:
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": text_of(arguments)}}
        for id, name, arguments in _calls(reply)
    ]
    message = {"role": "assistant", "content": reply.content, **({"tool_calls": calls} if calls else {})}
    return {
        "object": "chat.completion",
        "created": int(time.time()),
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": _tokens(reply, "prompt_tokens", "completion_tokens"),
    }


def _chat_events(request: Json, whole: Json) -> Iterator[Json]:
    head, (choice,) = whole | {"object": "chat.completion.chunk", "usage": None}, whole["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": at, **call} for at, call in enumerate(delta["tool_calls"])]
    yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if dig(request, "stream_options", "include_usage"):
        yield head | {"choices": [], "usage": whole["usage"]}


def _response(request: Json, reply: RecordedReply) -> Json:
    output: list[Json] = []
    if reply.content is not None:
        text = {"type": "output_text", "text": reply.content, "annotations": []}
        output.append({"type": "message", "id": f"msg_{secrets.token_hex(8)}", "role": "assistant", "content": [text]})
    for id, name, arguments in _calls(reply):
        output.append({"type": "function_call", "call_id": id, "name": name, "arguments": text_of(arguments)})
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "instructions": request.get("instructions"),
        "tools": request.get("tools", []),
        "tool_choice": request.get("tool_choice", "auto"),
        "parallel_tool_calls": True,
        "output": [item | {"status": "completed"} for item in output],
        "usage": _tokens(reply, "input_tokens", "output_tokens") | details,
    }


def _response_events(request: Json, whole: Json) -> Iterator[Json]:
    events: list[Json] = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
    ]
    for at, item in enumerate(whole["output"]):
        place = {"output_index": at, "item_id": item.get("id")}
        is_text = item["type"] == "message"
        begun = {**item, "content": []} if is_text else {**item, "arguments": ""}
        events.append({"type": "response.output_item.added", "output_index": at, "item": begun})
        if is_text:
            part, place["content_index"] = item["content"][0], 0
            events += [
                {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
                {"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []},
                {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []},
                {"type": "response.content_part.done", **place, "part": part},
            ]
        else:
            events.append({"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]})
        events.append({"type": "response.output_item.done", "output_index": at, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return (event | {"sequence_number": at} for at, event in enumerate(events))


def _message(request: Json, reply: RecordedReply) -> Json:
    content: list[Json] = [{"type": "text", "text": reply.content}] if reply.content else []
    content += [
        {"type": "tool_use", "id": id, "name": name, "input": as_dict(given)} for id, name, given in _calls(reply)
    ]
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": reply.input_tokens or 0, "output_tokens": reply.output_tokens or 0},
    }


def _message_events(request: Json, whole: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for at, block in enumerate(whole["content"]):
        if block["type"] == "text":
            begun, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            begun, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": text_of(block["input"])}
        yield {"type": "content_block_start", "index": at, "content_block": begun}
        yield {"type": "content_block_delta", "index": at, "delta": delta}
        yield {"type": "content_block_stop", "index": at}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
    yield {"type": "message_stop"}


_APIS: dict[str, tuple[Callable[[Json, RecordedReply], Json], Callable[[Json, Json], Iterator[Json]]]] = {
    "/chat/completions": (_chat, _chat_events),
    "/responses": (_response, _response_events),
    "/v1/messages": (_message, _message_events),
}
