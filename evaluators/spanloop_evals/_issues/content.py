"""Detectors that read a trace's content: loops, bad replies, invalid arguments and secrets."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from spanloop._patterns import REDACTED
from spanloop_evals._checks import invalid_calls, no_secrets
from spanloop_evals._data import canonical, placeholder_in, preview, text_of
from spanloop_evals._evaluation import Evaluator
from spanloop_evals._issues.findings import Finding
from spanloop_evals._traces import Span, Trace, entry_span

_MOST_REPEATS = 3  # as in `no_tool_loops`

_FINISH_KEYS = (
    "gen_ai.response.finish_reasons",
    "llm.finish_reason",
    "gen_ai.completion.0.finish_reason",
    "ai.response.finishReason",
)
_REPLY_KEYS = ("gen_ai.output.messages", "output.value", "spanloop.output", "langfuse.observation.output")
_FINISH_IN_REPLY = re.compile(
    r'"(?:finish_reason|stop_reason|finishReason|incomplete_details":\s*\{\s*"reason)":\s*"(\w+)"'
)
_CUT_OFF = {"length", "max_tokens", "max_output_tokens"}
_FILTERED = {"content_filter", "content-filter", "refusal", "safety"}
# A model's stock refusal, and nothing else. One that gives a reason is usually the agent keeping to its rules.
_REFUSAL = re.compile(
    r"(?:(?:i['’]m|i am) sorry|sorry|i apologi[sz]e)?\W*(?:but )?i(?: can['’]t| cannot| won['’]t"
    r"|(?:['’]m| am) (?:unable|not able) to)"
    r" (?:help|assist|comply|continue|fulfill?|do)(?: you)?(?: with)? (?:that|this|your)(?: request)?\W*"
    r"|(?:很)?(?:抱歉|对不起)\W*我(?:无法|不能)(?:协助|帮助|回答|满足)\w{0,8}\W*",
    re.IGNORECASE,
)


def loops(trace: Trace) -> Iterator[Finding]:
    """Find a call that was repeated and gave the same result each time. Polling, whose result changes, is no loop."""
    if len(trace.tool_calls) <= _MOST_REPEATS:
        return
    same = defaultdict(list)
    for call in trace.tool_calls:
        if call.arguments is not None and REDACTED not in (arguments := canonical(call.arguments)):
            same[call.name, arguments].append(call)
    for (name, arguments), calls in same.items():
        if len(calls) > _MOST_REPEATS and len({canonical(call.result) for call in calls}) == 1:
            yield Finding("loop", name, calls[-1].span_id, f"{len(calls)} calls with {preview(arguments, 120)}")


def bad_arguments(trace: Trace) -> Iterator[Finding]:
    for call, problem in invalid_calls(trace):
        yield Finding("invalid_arguments", call.name, call.span_id, problem)


def bad_replies(trace: Trace) -> Iterator[Finding]:
    entry = entry_span(trace)
    if trace.error or entry is None or entry.attributes.get("spanloop.ending"):  # as when the user left a stream
        return
    name, answer = agent_name(trace), trace.answer
    model = max((span for span in trace.spans if span.kind == "llm"), key=lambda span: span.end_ns, default=None)
    reasons, at = _finish_reasons(model) if model else set(), (model or entry).span_id
    said_nothing = bool(model and model.output_messages) and not any(
        message.content or message.tool_calls or message.attachments
        for message in (model.output_messages if model else ())
    )
    if reasons & _CUT_OFF:
        yield Finding("cut_off_reply", name, at, f"it ends “…{text_of(answer)[-80:]}”")
    elif reasons & _FILTERED or (isinstance(answer, str) and len(answer) < 200 and _REFUSAL.fullmatch(answer.strip())):
        yield Finding("refusal", name, at, preview(answer) or "a content filter stopped it")
    elif (isinstance(answer, str) and not answer.strip()) or (answer is None and said_nothing):
        yield Finding("empty_reply", name, entry.span_id, "")


def leaks(trace: Trace) -> Iterator[Finding]:
    if trace.answer and not placeholder_in(trace.answer):
        score = _no_secrets().function(output=trace.answer)
        if score.passed is False:
            entry = entry_span(trace)
            yield Finding("leaked_secret", agent_name(trace), entry.span_id if entry else None, score.reason)


def agent_name(trace: Trace) -> str:
    entry = entry_span(trace)
    return (entry and entry.agent_name) or trace.name


@cache
def _no_secrets() -> Evaluator:
    return no_secrets()


def _finish_reasons(model: Span) -> set[str]:
    attributes = model.attributes
    stated = [reason for key in _FINISH_KEYS for reason in re.findall(r"[\w-]+", text_of(attributes.get(key)))]
    replies = (text_of(attributes[key]) for key in _REPLY_KEYS if key in attributes)
    return {
        reason.lower() for reason in stated or [found for text in replies for found in _FINISH_IN_REPLY.findall(text)]
    }
