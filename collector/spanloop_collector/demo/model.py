"""The agent's model: a scripted stand-in, unless SPANLOOP_DEMO_MODEL names a real OpenAI-compatible one."""

from __future__ import annotations

import json
import os
import re
from functools import cache
from typing import TYPE_CHECKING, Any

import spanloop
from spanloop_collector.demo import DemoError

if TYPE_CHECKING:
    from openai import OpenAI

Message = dict[str, Any]

STAND_IN = "scripted-stand-in"
WORDING = {
    "pending_shipment": "is still being prepared",
    "shipped": "has shipped",
    "delivered": "was delivered",
    "cancelled": "was cancelled",
}


@spanloop.llm
def chat(messages: list[Message], tools: list[Any]) -> Message:
    span, model = spanloop.current_span(), os.environ.get("SPANLOOP_DEMO_MODEL")
    if model:
        completion = _complete(model=model, messages=messages, tools=tools)
        reply: Message = completion.choices[0].message.model_dump(exclude_none=True)
        if usage := completion.usage:
            span.set_usage(input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)
    else:
        reply = _scripted(messages)
        span.set_usage(input_tokens=_words(messages), output_tokens=_words([reply]))
    span.set_model(model or STAND_IN)
    span.set_messages(input=messages, output=[reply])
    return reply


def _complete(**request: Any) -> Any:
    from openai import OpenAIError

    try:
        return _client().chat.completions.create(**request)
    except OpenAIError as error:
        raise DemoError(f"the model at {_client().base_url} failed: {error}") from error


@cache
def _client() -> OpenAI:
    from openai import OpenAI

    return OpenAI(api_key=os.environ.get("OPENAI_API_KEY", "none"))  # a local server asks for no key


def _scripted(messages: list[Message]) -> Message:
    """Play the model. It repeats what its tool told it; told nothing, it guesses, as real models do."""
    question = messages[1]["content"]
    order = re.search(r"A-\d+", question)
    if messages[-1]["role"] == "user":
        name, arguments = ("get_order", {"order_id": order[0]}) if order else ("open_ticket", {"text": question})
        call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return {"role": "assistant", "tool_calls": [call]}
    match json.loads(messages[-1]["content"]):
        case {"error": error}:
            text = f"Sorry. {error}"
        case {"ticket": number}:
            text = f"I have passed that on to a colleague, as ticket {number}."
        case {"item": item, "status": status}:
            text = f"Your order of the {item} {WORDING[status]}."
        case _:
            text = "Your order is on its way and should arrive on Thursday."
    return {"role": "assistant", "content": text}


def _words(messages: list[Message]) -> int:
    """Return the stand-in's tokens."""
    return len(json.dumps(messages).split())
