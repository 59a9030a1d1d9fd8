"""What a person would call the question and the answer of a trace."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import dig
from spanloop_evals._traces.dialects.messages import read_messages, role_of
from spanloop_evals._traces.model import Message, Span

# Frameworks that end a run with a call of one of these take its arguments as the answer.
_ANSWER_TOOLS = ("final_answer", "final_output", "final_result")
_SPEAKERS = ("user", "assistant")
_LANGCHAIN_STATE = {"input", "intermediate_steps", "chat_history"}  # which its chains return beside the answer


def question_and_answer(top: Span, spans: list[Span]) -> tuple[Any, Any]:
    """Return the question and the answer.

    Of `spans`, which are in order of start, only those that a list page fetches are looked at.
    They are the first step, the first two agents, and the first two and last three model calls.
    """
    calls = [span for span in spans if span.kind == "llm"]
    agents = [span for span in spans if span.kind == "agent"][:2]
    step = next((span for span in spans if span.kind == "step"), None)

    def lasts(span: Span) -> bool:
        return not calls or span.end_ns >= calls[-1].start_ns

    whole_run = [step] if step and lasts(step) and (not calls or step.start_ns <= calls[0].start_ns) else []
    outer = [top, *agents, *whole_run]
    question = next((value for span in (*outer, *calls[:2]) if (value := _question(span)) is not None), None)
    for span in outer:
        if "spanloop.output" in span.attributes:
            return question, span.output
        if span is not top and not lasts(span) and "spanloop.input" not in span.attributes:
            continue  # it handed over before the end
        if (answer := _answer(span)) is not None or span.error or "spanloop.ending" in span.attributes:
            return question, answer
    last = next((span for span in reversed(calls[-3:]) if span.output is not None or span.error), None)
    return question, last and _answer(last)


def _question(span: Span) -> Any:
    if "spanloop.input" in span.attributes or span.kind == "tool":
        return span.input
    if span.kind == "llm":
        return last_user_text(span.input_messages) or (None if span.input_messages else span.input)
    if turns := history(span.input):
        return last_user_text(turns) or span.input
    if dig(span.input, "messages"):
        return last_user_text(span.input_messages) or span.input
    return span.input


def _answer(span: Span) -> Any:
    output = span.output
    if "spanloop.output" in span.attributes or span.kind == "tool":
        return output
    if span.kind == "llm" and span.output_messages:
        return final_reply(span.output_messages)
    if turns := history(output):
        return final_reply(turns)
    if isinstance(output, dict) and (output.keys() == {"output"} or output.keys() & _LANGCHAIN_STATE):
        return output.get("output", output.get("answer", output))
    return output


def history(value: Any) -> list[Message]:
    """Return the messages of a value that is a conversation, such as a LangGraph state; otherwise none."""
    items = value.get("messages", [value]) if isinstance(value, dict) else value
    return (
        read_messages(items, "user")
        if isinstance(items, list) and any(role_of(item) in _SPEAKERS for item in items)
        else []
    )


def last_user_text(messages: list[Message]) -> str | None:
    return next((m.content for m in reversed(messages) if m.role == "user" and m.content), None)


def final_reply(messages: list[Message]) -> Any:
    """Return the last thing that the model said, unless someone has spoken since."""
    for message in reversed(messages):
        if message.role == "user":
            break
        if message.role == "assistant":
            for call in message.tool_calls:
                if call.name in _ANSWER_TOOLS:
                    only_answer = isinstance(call.arguments, dict) and call.arguments.keys() == {"answer"}
                    return call.arguments["answer"] if only_answer else call.arguments
            return message.content
    return None
