"""One turn's question and answer, from an input that holds the whole conversation or an output that returns it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from spanloop_evals._data import dig, parse_structure, sole_text, text_of
from spanloop_evals._traces.dialects.conversation import final_reply, history
from spanloop_evals._traces.dialects.messages import response_messages
from spanloop_evals._traces.model import Message, Trace

_QUESTION_NAMES = ("question", "message", "user_message", "user_input", "query", "prompt", "task", "input", "text")


@dataclass(frozen=True, slots=True)
class Turn:
    question: str
    earlier: list[Message]  # all that came before the question, the system prompt included
    other_arguments: dict[str, Any] = field(default_factory=dict)


def turn_of(input: Any) -> Turn | None:
    """Split an input that holds a message history into this turn's question and the rest. Otherwise return None."""
    input = parse_structure(input)
    messages, others = _history_in(input, depth=2)
    if not messages:
        return None
    asked = max((at for at, message in enumerate(messages) if message.role == "user"), default=None)
    # As in `chat(message, history)`, where the history has been answered and the question comes beside it.
    if asked is None or (messages[-1].role == "assistant" and not messages[-1].tool_calls):
        texts = [name for name, value in others.items() if isinstance(value, str) and value]
        if name := next((name for name in _QUESTION_NAMES if name in texts), texts[0] if len(texts) == 1 else None):
            return Turn(others.pop(name), messages, others)
    return None if asked is None else Turn(messages[asked].marked_text, messages[:asked], others)


def question_of(input: Any) -> Any:
    """Return what a person would call the question in an input: its last user message, or its one text."""
    if turn := turn_of(input):
        return turn.question
    value = parse_structure(input)
    if isinstance(value, dict):  # a first turn's history is empty, and a framework adds its flags
        return sole_text({name: each for name, each in value.items() if not _says_nothing(each)}) or value
    return value


def reply_in(output: Any) -> Any:
    """Return the model's last reply from an output that is a message history or a client's response, or else None."""
    output = parse_structure(output)
    is_response = dig(output, "choices", 0, "message") or dig(output, "object") == "response"
    return final_reply(response_messages(output) if is_response else history(output))


def answer_of(output: Any) -> Any:
    """Return what a person would call the answer in an output: its last reply, or its one text."""
    value = parse_structure(output)
    return reply_in(value) or sole_text(value) or value


def add_question_and_answer(trace: Trace) -> Trace:
    """Fill in the trace's `question` and `answer` from its input and output, and return it."""
    trace.question, trace.answer = question_of(trace.input), answer_of(trace.output)
    if trace.answer is None and not trace.error:
        last = next((span for span in reversed(trace.spans) if span.kind == "llm"), None)
        calls = [call for message in last.output_messages for call in message.tool_calls] if last else []
        trace.answer = "\n".join(f"Calls {call.name}({text_of(call.arguments)})" for call in calls) or None
    return trace


def _says_nothing(value: Any) -> bool:
    return value is None or value == [] or isinstance(value, bool)


def _history_in(value: Any, depth: int) -> tuple[list[Message], dict[str, Any]]:
    """Return the first history in a value or among its fields, and the fields that lie beside it."""
    if not isinstance(value, dict) or "role" in value:
        return history(value), {}
    for name, inner in value.items() if depth else ():
        messages, others = _history_in(inner, depth - 1) if isinstance(inner, dict | list) else ([], {})
        if messages:
            return messages, {key: each for key, each in value.items() if key != name} | others
    return [], {}
