"""What an evaluator sees. Live rules, `rules try`, calibration, experiments and pytest all build it here."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from spanloop_evals._evaluation.definition import PARAMETERS
from spanloop_evals._traces import Session, Span, Trace, agent_view, entry_span

Level = Literal["span", "trace", "session"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Subject:
    """The values that an evaluator may ask for by name, and how the agent ended. None means that there is no value."""

    input: Any = None
    output: Any = None
    expected: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    span: Span | None = None
    trace: Trace | None = None
    session: Session | None = None
    fixture: Any = None

    crash: str | None = None  # the error that ended the agent's run
    returned_none: bool = False  # as against an output that was not captured


@dataclass(frozen=True, slots=True)
class EvaluationTarget:
    """A span, trace or session to be judged. A session is given as its last turn and the earlier ones."""

    level: Level
    trace: Trace
    earlier: Sequence[Trace] = ()
    span: Span | None = None

    def subject(self, parameters: Collection[str] = PARAMETERS) -> Subject:
        """Return what an evaluator with these parameters sees. The rest is left out, to spare copying it."""
        trace = agent_view(self.trace)
        turns = [*map(agent_view, self.earlier), trace] if needs_earlier_turns(self.level, parameters) else []
        judged = self.span or trace
        values: dict[str, Any] = {
            "input": judged.input,
            "output": judged.output,
            "metadata": trace.metadata,
            "span": self.span,
            "trace": None if self.level == "session" else trace,
            "session": Session(session_id=trace.session_id, traces=turns) if trace.session_id else None,
        }
        seen = {name: value for name, value in values.items() if name in parameters}
        if self.span:
            # A failed span that the agent recovered from is the evaluator's to judge.
            return Subject(**seen, crash=self.span.error if trace.error else None)
        crashes = (turn.error for turn in (turns if self.level == "session" else [trace]) if turn.error)
        entry = entry_span(trace)
        returned_none = entry is not None and entry.attributes.get("spanloop.output") == "null"
        return Subject(**seen, crash=next(crashes, None), returned_none=returned_none)


def needs_earlier_turns(level: Level, parameters: Collection[str]) -> bool:
    return level == "session" or "session" in parameters


def error_without_output(output: Any, span: Span | None, trace: Trace | None) -> str | None:
    """Return the error that left the judged span or trace with no output, for evaluators that demand an answer."""
    judged = span or trace
    return judged.error if judged is not None and output is None else None
