"""Everything that replay does for one trial, and its account of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from spanloop import _names
from spanloop._replay import RUN_PERMITTED, ReplayError, ToolCall, is_inside_tool
from spanloop_evals._cases import Case, is_intercepted
from spanloop_evals._data import as_dict
from spanloop_evals._experiments.replay import wire
from spanloop_evals._experiments.replay.matching import Lenders
from spanloop_evals._experiments.replay.models import ModelAnswers, hosted_tools
from spanloop_evals._experiments.replay.options import Replay, covers
from spanloop_evals._experiments.replay.tools import ToolAnswers
from spanloop_evals._experiments.runs import Trial
from spanloop_evals._traces import Trace, is_answer_tool, parents_of, within

_MOST_CONTACTS = 50


class TrialReplay:
    def __init__(self, case: Case, replay: Replay, lenders: Lenders) -> None:
        self._replay = replay
        self.tools = ToolAnswers(case, replay, lenders)
        self._models = ModelAnswers(case, replay.models)
        self._hosts: dict[str, None] = {}
        self._programs: dict[str, None] = {}
        self._stops: list[str] = []

    def start_turn(self, number: int) -> None:
        self.tools.turn = number

    def answer(self, call: ToolCall) -> Any:
        if call.kind != "uninterceptable":
            return self.tools.answer(call)
        # A recorded reply never asks a provider to run anything, nor for a tool that is not a function.
        if not covers(self._replay.unguarded, call.name) and not self._models.is_recorded(self.tools.turn):
            raise ReplayError(self._stop_for_offer(call.name))
        return RUN_PERMITTED

    def reply_to(self, path: str, content: bytes) -> wire.HttpReply | None:
        """Return the answer to an HTTP request for a model, or None if the request may go out."""
        api = wire.api_of(path)
        if is_inside_tool() or not (api or "generatecontent" in path.lower()):
            return None
        request, turn = as_dict(content.decode(errors="replace")), self.tools.turn
        if not request.keys() & {"messages", "input", "contents"}:
            return None
        if not self._models.is_recorded(turn):
            if hosted := [name for name in hosted_tools(request) if not covers(self._replay.unguarded, name)]:
                return wire.refusal(self._stop_for_offer(hosted[0]))
            if api == "/responses" and request.get("conversation"):
                self._stops.append(
                    "the agent adds to a conversation that OpenAI stores, which may be production's. Under replay, "
                    "have the task keep the conversation itself"
                )
                return wire.refusal(self._stops[-1])
            return None
        if api and (reply := self._models.reply(turn, request)):
            return wire.encode(api, request, reply)
        why = (
            f"the case holds no more replies for turn {turn + 1}"
            if api
            else "it knows only OpenAI's and Anthropic's APIs"
        )
        reason = f"replay has no answer for a model call: {why}"
        return wire.refusal(str(self.tools.refuse("the model", None, reason, ["--models live"])))

    def note_contact(self, host: str | None = None, program: str | None = None) -> None:
        for name, seen in ((host, self._hosts), (program, self._programs)):
            if name and len(seen) < _MOST_CONTACTS and not is_inside_tool():
                seen[name] = None

    def knows_port(self, port: object) -> bool:
        return any(host.endswith(f":{port}") for host in list(self._hosts))

    def account(self, trial: Trial, turns: Sequence[Trace], raised: BaseException | None) -> None:
        """Write into the trial how its calls were answered."""
        if isinstance(raised, ReplayError) and not self.tools.unanswered:  # refused in another process
            self.tools.refuse("a tool in another process", None, str(raised))
        to_be_recorded = sum(turn.llm_calls for at, turn in enumerate(turns) if self._models.is_recorded(at))
        if to_be_recorded and not self._models.answered and not self.tools.unanswered:
            reason = "the model was called by a client that replay cannot answer, so the call was a real one"
            self.tools.refuse("the model", None, reason, ["--models live"])
        trial.unanswered, trial.answers = list(self.tools.unanswered), dict(self.tools.sources)
        trial.recorded_model_calls, trial.differing_requests = self._models.answered, self._models.differences[:10]
        trial.hosts, trial.programs = sorted(self._hosts), sorted(self._programs)

    def reason_to_stop(self, trace: Trace) -> str | None:
        """Return why no further trial may run, if a tool ran, or could have run, without replay being asked."""
        ran = (
            f"the tool {name!r} ran without replay being asked, so it may have written. Put @spanloop.tool on its "
            f"function, or let it run with --unguarded {name}"
            for name in _unasked_tools(trace)
            if not covers(self._replay.unguarded, name)
        )
        return next(ran, self._stops[0] if self._stops else None)

    def _stop_for_offer(self, name: str) -> str:
        self._stops.append(
            f"the agent offers its model the tool {name!r}, which replay cannot intercept, as it is not a function "
            f"that the agent calls. Leave it out of the agent under test, or let it run with --unguarded {name}"
        )
        return self._stops[-1]


def _unasked_tools(trace: Trace) -> Iterator[str]:
    """Yield the name of each tool call that has no mark of replay, on itself or on a call around it."""
    marked = {span.span_id for span in trace.spans if _names.REPLAY_ANSWER in span.attributes}
    marked |= {span.same_call_as for span in trace.spans if span.span_id in marked and span.same_call_as}
    covered = within(marked, (span.span_id for span in trace.spans), parents_of(trace.spans))
    by_id = {span.span_id: span for span in trace.spans}
    for call in trace.tool_calls:
        span = by_id[call.span_id or ""]
        # A framework that replay intercepts also makes a span for a call that it turns down, as for bad arguments.
        was_turned_down = is_intercepted(span) and (call.error is not None or call.result is None)
        if call.hosted or not (span.span_id in covered or was_turned_down or is_answer_tool(call.name)):
            yield call.name
