"""What a person would call the question and the answer of a trace."""

from __future__ import annotations

from typing import Any

from spanloop._chunks import chunk_text, joined
from spanloop_evals._data import dig
from spanloop_evals._traces.dialects.messages import read_messages, role_of
from spanloop_evals._traces.dialects.payloads import is_object_repr
from spanloop_evals._traces.model import Message, Span

# Frameworks that end a run with a call of one of these take its arguments as the answer.
_ANSWER_TOOLS = ("final_answer", "final_output", "final_result")
_MAX_ANSWER_BYTES = 2**26
_DISTINCTIVE_CHARS = 8  # a shorter text could be found in a question by chance
_MOST_VALUES_IN_A_REQUEST = 8  # a small object is a request, even if the prompt puts it in other words
_SPEAKERS = ("user", "assistant")
_LANGCHAIN_STATE = {"input", "intermediate_steps", "chat_history"}  # which its chains return beside the answer


def question_and_answer(top: Span, spans: list[Span]) -> tuple[Any, Any]:
    """Return the question and the answer.

    Of `spans`, which are in order of start, only those that `Outline.preview_span_ids` names are looked at.
    """
    calls = [span for span in spans if span.kind == "llm"]
    agents = [span for span in spans if span.kind == "agent"][:2]
    step = next((span for span in spans if span.kind == "step"), None)

    def lasts(span: Span) -> bool:
        return not calls or span.end_ns >= calls[-1].start_ns

    whole_run = [step] if step and lasts(step) and (not calls or step.start_ns <= calls[0].start_ns) else []
    outer = [top, *agents, *whole_run]
    asked = next((value for span in calls[:2] if (value := _question(span)) is not None), None)
    given = (_question(span) for span in outer if not _is_framework_state(span, asked))
    question = next((value for value in given if value is not None), asked)
    for span in outer:
        if "spanloop.output" in span.attributes:
            return question, _joined_stream(span.output)
        if span is not top and not lasts(span) and "spanloop.input" not in span.attributes:
            continue  # it handed over before the end
        if calls and is_object_repr(span.output):
            continue
        if (answer := _joined_stream(_answer(span))) is not None or span.error or "spanloop.ending" in span.attributes:
            return question, answer
    last = next((span for span in reversed(calls[-3:]) if span.output is not None or span.error), None)
    return question, last and _answer(last)


def speaks_for_trace(top: Span) -> bool:
    """Tell whether the top span's own question and answer are the trace's, whatever its other spans hold."""
    is_plain = "spanloop.input" in top.attributes or not isinstance(top.input, dict)
    has_answer = top.error is not None or _joined_stream(_answer(top)) is not None
    return is_plain and _question(top) is not None and has_answer and not is_object_repr(top.output)


def _is_framework_state(span: Span, asked: Any) -> bool:
    """Tell whether a span's input is a framework's own objects or settings, with nothing that the model was asked."""
    if not isinstance(asked, str) or not isinstance(span.input, dict) or "spanloop.input" in span.attributes:
        return False
    if span.kind in ("tool", "llm") or history(span.input) or dig(span.input, "messages"):
        return False
    values = [value for value in span.input.values() if value]
    if not all(isinstance(value, dict | list) or is_object_repr(value) for value in values):
        return False
    level, leaves = values, 0
    while level:
        if any(isinstance(each, str) and len(each) >= _DISTINCTIVE_CHARS and each in asked for each in level):
            return False
        leaves += len(level)
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [inner for each in nested for inner in each]
    return not leaves or leaves > _MOST_VALUES_IN_A_REQUEST or any(map(is_object_repr, values))


def _joined_stream(output: Any) -> Any:
    """Return the text of an output that was recorded as a list of chunks or as server-sent events."""
    if isinstance(output, str):
        is_events = output.startswith(("data:", "event:")) and output.endswith(("\n\n", "\r\n\r\n"))
        return joined([output], _MAX_ANSWER_BYTES) if is_events else output
    is_chunks = isinstance(output, list) and any(chunk_text(item) for item in output[:20])
    return joined(output, _MAX_ANSWER_BYTES) if is_chunks else output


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
    if isinstance(output, dict) and {"raw", "json_dict"} <= output.keys():  # CrewAI's
        return output["json_dict"] or output["raw"]
    return output


def is_answer_tool(name: str) -> bool:
    return name.startswith(_ANSWER_TOOLS)


def history(value: Any) -> list[Message]:
    """Return the messages of a value that is a conversation, such as a LangGraph state; otherwise none."""
    items = value.get("messages", [value]) if isinstance(value, dict) else value
    return (
        read_messages(items, "user")
        if isinstance(items, list) and any(role_of(item) in _SPEAKERS for item in items)
        else []
    )


def last_user_text(messages: list[Message]) -> str | None:
    """Return the last thing that the user said. A message with no text is given by the marks of its attachments."""
    said = (m.content or m.marked_text for m in reversed(messages) if m.role == "user")
    return next(filter(None, said), None)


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
            return message.content or message.marked_text or None
    return None
