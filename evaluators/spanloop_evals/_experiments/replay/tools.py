"""Answering one trial's calls of tools and retrievers, by the first source that has an answer."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections import Counter
from collections.abc import Callable
from typing import Any

import spanloop
from spanloop import _names
from spanloop._privacy import recorded
from spanloop._replay import RUN_PERMITTED, ReplayError, ToolCall, is_part_of_running, mark_running
from spanloop_evals._cases import Case, RecordedCall, RecordedRun
from spanloop_evals._data import preview, text_of
from spanloop_evals._experiments.replay.errors import recorded_error
from spanloop_evals._experiments.replay.matching import Lenders, Recording
from spanloop_evals._experiments.replay.options import Replay, covers, is_read, may_run
from spanloop_evals._experiments.replay.stand_ins import stand_ins
from spanloop_evals._experiments.signatures import Signature

_MOST_UNANSWERED = 100  # kept for one trial, whose agent may retry without end

_signature_of = functools.lru_cache(maxsize=1024)(Signature)
_UNKNOWN_SIGNATURE = Signature(lambda *args, **kwargs: None)


class ToolAnswers:
    """The answers to one trial's calls, with an account of where each came from."""

    def __init__(self, case: Case, replay: Replay, lenders: Lenders) -> None:
        run = case.recorded_run or RecordedRun()
        self._case, self._replay, self._lenders = case, replay, lenders
        self._recordings = {
            "tool": Recording(case.recorded_tools, run.tool_turns),
            "retriever": Recording(run.retrievals),
        }
        self._recorded_reads = set(run.read_only_tools)
        self.turn = 0
        self.sources: Counter[str] = Counter()
        self.unanswered: list[dict[str, Any]] = []

    def answer(self, call: ToolCall) -> Any:
        """Return the result, or RUN_PERMITTED. Raise the recorded error, or ReplayError if there is no answer."""
        if is_part_of_running(call):
            return RUN_PERMITTED
        replay, recording, signature = self._replay, self._recordings[call.kind], _signature(call)
        if call.kind == "tool" and is_read(replay, call):
            spanloop.current_span().set_attribute(_names.TOOL_READ_ONLY, True)
        if covers(replay.unguarded, call.name):
            return self._run(call, "unguarded")
        complete = _completer(call, signature)
        if found := recording.exact(call.name, call.arguments, complete, self.turn):
            return self._from(found, "recording", call, signature)
        if (matcher := replay.matchers.get(call.name)) is not None:
            try:
                found = recording.by_matcher(call.name, call.arguments, complete, self.turn, matcher)
            except Exception as error:
                raise self._refusal(call, f"its matcher raised {type(error).__name__}: {error}") from None
            if found:
                return self._from(found, "matcher", call, signature)
        if call.name in replay.stubs:
            self._note(call, "stub")
            return self._restored(_stubbed(replay.stubs[call.name], call, signature), call, signature)
        if is_read(replay, call) and covers(replay.borrow, call.name) and (found := self._lent(call)):
            return self._from(found, "borrowed", call, signature)
        # A retriever that the case has no recording of runs, as it does for a case that a person wrote.
        if may_run(replay, call) or (call.kind == "retriever" and not recording.named(call.name)):
            return self._run(call, "live")
        if not is_read(replay, call) and replay.writes == "capture":
            return self._captured(call, signature)
        others = ", ".join(preview(text_of(each.arguments)) for each in recording.named(call.name)[:3])
        why = f"the recording has only {others}" if others else "it was never recorded"
        raise self._refusal(call, why, self._remedies(call))

    def refuse(self, name: str, arguments: Any, reason: str, remedies: list[str] | None = None) -> ReplayError:
        """Return the error for a call with no answer, and make the trial unreplayable even if the agent catches it."""
        if len(self.unanswered) < _MOST_UNANSWERED:
            self.unanswered.append({"name": name, "arguments": arguments, "reason": reason, "remedies": remedies or []})
        return ReplayError(reason)

    def _refusal(self, call: ToolCall, why: str, remedies: list[str] | None = None) -> ReplayError:
        self._note(call, "unanswered")
        arguments = preview(json.dumps(call.arguments, ensure_ascii=False))
        return self.refuse(
            call.name, call.arguments, f"replay has no answer for {call.name}({arguments}): {why}", remedies
        )

    def _remedies(self, call: ToolCall) -> list[str]:
        """Return the flags that would each have answered this call."""
        declared = "" if is_read(self._replay, call) else f"--read-only {call.name} "
        remedies = [f"{declared}--borrow"] if self._lent(call) else []
        remedies.append("--writes capture" if declared else "--live-reads")
        if self._recordings[call.kind].named(call.name):
            remedies.append(f"--match {call.name}")
        return remedies

    def _lent(self, call: ToolCall) -> RecordedCall | None:
        def reads(name: str) -> bool:
            return name == call.name or name in self._recorded_reads or covers(self._replay.read_only, name)

        return self._lenders.nearest(self._case, call.name, call.arguments, reads)

    def _note(self, call: ToolCall, source: str) -> None:
        self.sources[source] += 1
        if call.kind == "tool":
            spanloop.current_span().set_attribute(_names.REPLAY_ANSWER, source)

    def _run(self, call: ToolCall, source: str) -> Any:
        self._note(call, source)
        mark_running(call)
        return RUN_PERMITTED

    def _from(self, found: RecordedCall, source: str, call: ToolCall, signature: Signature) -> Any:
        if found.error is None:
            result = self._restored(found.result, call, signature)
            self._note(call, source)
            return result
        self._note(call, source)
        raise recorded_error(found.error, found.error_type, signature.namespace)

    def _captured(self, call: ToolCall, signature: Signature) -> Any:
        own = [each for each in self._recordings["tool"].named(call.name) if each.error is None]
        for result in stand_ins(
            call.arguments, signature.returns, own[-1] if own else self._lenders.example(call.name)
        ):
            with contextlib.suppress(ValueError):
                restored = signature.result(result)
                self._note(call, "captured")
                return restored
        raise self._refusal(call, "no stand-in fits the tool's return annotation", [f"--stub {call.name}=module:name"])

    def _restored(self, value: Any, call: ToolCall, signature: Signature) -> Any:
        if inspect.isawaitable(value):
            return self._awaited(value, call, signature)
        try:
            copy = json.loads(json.dumps(value))  # the agent may change what it is given
        except (TypeError, ValueError):
            return value  # a stub's own object
        is_exact = call.via == "decorator"
        if not is_exact and signature.returns is str and not isinstance(value, str):
            return text_of(value) if isinstance(value, dict | list) else str(value)  # a trace parses such text
        try:
            return signature.result(copy) if copy == value else value
        except ValueError as error:
            if not is_exact:  # a framework records what its model was shown, which will do for the model again
                return copy
            raise self._refusal(call, f"its result does not fit the tool's return annotation: {error}") from None

    async def _awaited(self, pending: Any, call: ToolCall, signature: Signature) -> Any:
        return self._restored(await pending, call, signature)


def _completer(call: ToolCall, signature: Signature) -> Callable[[Any], Any]:
    """Return a function that fills in the tool's defaults, and drops the arguments that are no longer recorded."""
    defaults = {name: part.default for name, part in signature.parameters.items() if part.default is not part.empty}
    defaults = recorded(defaults) if defaults else {}

    def complete(arguments: Any) -> Any:
        if not isinstance(arguments, dict):
            return arguments
        return {name: value for name, value in (defaults | arguments).items() if name not in call.left_out}

    return complete


def _stubbed(stub: Any, call: ToolCall, signature: Signature) -> Any:
    first = next(iter(signature.parameters), None)
    has_receiver = call.via == "decorator" and first in ("self", "cls") and first not in call.arguments
    return stub(*call.args[1:] if has_receiver else call.args, **call.kwargs) if callable(stub) else stub


def _signature(call: ToolCall) -> Signature:
    if call.function is None:
        return _UNKNOWN_SIGNATURE
    try:
        return _signature_of(call.function)
    except TypeError:  # a callable object that cannot be hashed
        return Signature(call.function)
