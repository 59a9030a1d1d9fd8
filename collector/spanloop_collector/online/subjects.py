"""What an evaluator is shown of a span, a trace or a session."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, fields

from spanloop_evals._evaluation import Subject
from spanloop_evals._traces import Session, Span, Trace

MAX_TURNS = 200  # of a longer session, the latest


@dataclass(frozen=True, slots=True)
class Scene:
    """A trace, the turns of its session before it, and in a span rule the span that is judged."""

    trace: Trace
    earlier: list[Trace] = field(default_factory=list)
    span: Span | None = None

    def subject(self, level: str, parameters: Collection[str]) -> Subject:
        """Only the parts that the evaluator asks for, as each is copied on its way there."""
        trace, judged = self.trace, self.span or self.trace
        session = None
        if trace.session_id and "session" in parameters:
            session = Session(session_id=trace.session_id, traces=[*self.earlier, trace])
        whole = Subject(
            input=judged.input,
            output=judged.output,
            metadata=trace.metadata,
            span=self.span,
            trace=None if level == "session" else trace,
            session=session,
        )
        return Subject(**{part.name: getattr(whole, part.name) for part in fields(whole) if part.name in parameters})
