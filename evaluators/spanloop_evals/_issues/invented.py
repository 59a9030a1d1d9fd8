"""The detector of ids and amounts that the agent states, or writes, and that nothing it was given holds."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from spanloop._patterns import REDACTED
from spanloop_evals._checks import prose
from spanloop_evals._data import text_of
from spanloop_evals._issues.content import agent_name
from spanloop_evals._issues.findings import Detector, Finding
from spanloop_evals._traces import Span, Trace, entry_span

Earlier = Callable[[], Sequence[Trace]]  # a session's earlier turns, which are read only if they are needed

# Letters and at least three digits, as in A-1042 or gift_card_7504069; or a long number after a hash sign.
_ID = re.compile(r"(?<![\w./@-])(?=[\w-]{0,40}?\d{3})[A-Za-z][A-Za-z0-9_-]{3,63}(?<![_-])(?![\w-])|#\d{4,}\b", re.ASCII)
_WELL_KNOWN = re.compile(
    r"(iso|rfc|sha|aes|rsa|ieee|cve|http|utf|usd|eur|gbp|mid|pre|post|top|boeing|gpt|claude|fy|x)[\d_-]", re.IGNORECASE
)
_NUMBER = r"\d[\d,]*(?:\.\d+)?"
_AMOUNT = re.compile(rf"[$€£¥] ?({_NUMBER})|({_NUMBER}) ?(?:[€元]|(?:USD|EUR|GBP|dollars|euros)\b)")
_AMOUNT_KEY = re.compile(r'"\w*(?:amount|price|total)\w*":"?(\d+(?:\.\d+)?)', re.IGNORECASE)
_UNSEEN = (REDACTED, "[CUT]", "previous_response_id", "left out>", "base64,")


def invented(trace: Trace, wanted: Collection[str], earlier: Earlier) -> Iterator[Finding]:
    """Look in the answer, and in the arguments of each tool that may write, at the time when it was called."""
    entry = entry_span(trace)
    if entry is None or trace.rootless or not (trace.tool_calls or trace.documents):
        return  # with no tools, an agent speaks from what its model knows
    read_only = {call.span_id for call in trace.tool_calls if call.read_only}
    writes = [span for span in trace.spans if span.kind == "tool" and span.span_id not in read_only]
    stated: list[tuple[Span, Any, str, int]] = [
        (span, span.input, span.tool_name or span.name, span.start_ns) for span in writes
    ]
    stated.append((entry, None if trace.error else trace.answer, agent_name(trace), 2**64))
    evidence = _Evidence(trace, earlier)
    for span, value, where, before_ns in stated:
        for detector, mention in _mentions(value, wanted):
            if evidence.lacks(detector, mention, before_ns):
                yield Finding(detector, where, span.span_id, mention)
                break


def _mentions(value: Any, wanted: Collection[str]) -> Iterator[tuple[Detector, str]]:
    text = prose(value)[:20_000]
    if "invented_id" in wanted:
        yield from (("invented_id", id) for id in _ID.findall(text) if not _WELL_KNOWN.match(id))
    if "invented_amount" in wanted:
        amounts = [before or after for before, after in _AMOUNT.findall(text)] + _AMOUNT_KEY.findall(text_of(value))
        yield from (("invented_amount", amount.rstrip(",")) for amount in amounts if _number(amount))


class _Evidence:
    """What the agent had been given by a certain time. It is gathered only once there is something to look for."""

    def __init__(self, trace: Trace, earlier: Earlier) -> None:
        self._trace, self._earlier = trace, earlier
        self._parts: list[tuple[int, str]] | None = None
        self._history: str | None = None

    def lacks(self, detector: Detector, mention: str, before_ns: int) -> bool:
        if self._parts is None:
            self._parts = [(ns, _plain(text)) for ns, text in _given(self._trace)]
        if any(_holds(text, detector, mention) for ns, text in self._parts if ns <= before_ns):
            return False
        if _is_incomplete(self._trace) or not _came_from_model(self._trace, detector, mention):
            return False
        if self._history is None:
            turns = self._earlier() if self._trace.session_id else ()
            texts = (text for turn in turns for text in (text_of(turn.answer), *(text for _, text in _given(turn))))
            self._history = _plain("\n".join(texts))
        return not _holds(self._history, detector, mention)


def _given(trace: Trace) -> Iterator[tuple[int, str]]:
    """Yield each text that came from outside the model, with the time from which the agent had it."""
    yield 0, text_of([trace.input, trace.metadata, trace.user_id, trace.session_id])
    entry, seen = entry_span(trace), set[int]()
    for span in trace.spans:
        if span.kind == "llm" or span.input_messages:
            texts = [message.content or "" for message in span.input_messages] or [text_of(span.input)]
            # A tool's description may hold examples, and the values of an enum.
            texts += [
                text_of(value)
                for key, value in span.attributes.items()
                if key.startswith(("llm.tools.", "gen_ai.tool.def"))
            ]
            new = [text for text in texts if hash(text) not in seen]
            seen.update(map(hash, new))
            yield span.start_ns, "\n".join(new)
        if span.kind == "llm":
            continue
        if span.kind in ("tool", "retriever") or (span is not entry and span.parent_id and span.output != trace.output):
            yield span.end_ns, text_of([span.output, span.error, [(each.id, each.content) for each in span.documents]])


def _is_incomplete(trace: Trace) -> bool:
    """Tell whether the model may have seen something that the trace does not hold."""
    for span in trace.spans:
        if span.kind in ("llm", "agent") and (
            span.input is None or any(each.attachments for each in span.input_messages)
        ):
            return span.kind == "agent" or bool(span.output_messages)
        flags = (span.attributes.get(f"spanloop.{side}.cut") for side in ("input", "output"))
        seen = text_of([span.input, span.attributes.get("llm.invocation_parameters")]) if span.kind == "llm" else ""
        if span.dropped or any(flags) or any(mark in seen for mark in _UNSEEN):
            return True
    return any(call.hosted for call in trace.tool_calls)


def _came_from_model(trace: Trace, detector: Detector, mention: str) -> bool:
    """Tell whether a model wrote it, as against the agent's code. Where no reply was recorded, it may have."""
    replies = [message for span in trace.spans if span.kind == "llm" for message in span.output_messages]
    written = (text_of([each.content, [call.arguments for call in each.tool_calls]]) for each in replies)
    return not replies or any(_holds(_plain(text), detector, mention) for text in written)


def _plain(text: str) -> str:
    return text.casefold().replace("_", "").replace("-", "")


def _holds(text: str, detector: Detector, mention: str) -> bool:
    if detector == "invented_id":
        return _plain(mention).lstrip("#") in text or _plain(mention) in text.replace(" ", "")
    amount = _number(mention)
    return any(
        found in (amount, round(amount * 100))
        for found in map(_number, re.findall(r"\d{1,3}(?:,\d{3})+|\d+(?:\.\d+)?", text))
    )


def _number(text: str) -> float:
    return float(text.replace(",", "")[:30])
