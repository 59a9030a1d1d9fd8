"""The one model of a trace that evaluators see, whoever produced it. Contents are JSON values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from spanloop_evals._traces.raw import Kind


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call of a tool: one that a model asked for, or one that ran."""

    name: str
    arguments: Any = None
    id: str | None = None
    result: Any = None
    error: str | None = None
    read_only: bool = False
    span_id: str | None = None
    hosted: bool = False  # the model's provider ran it, within the model call


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or a file in a message. Its data stays in the span's attributes."""

    kind: str  # image, audio, video or file
    media_type: str | None = None
    name: str | None = None

    def __str__(self) -> str:
        detail = self.name or self.media_type
        return f"[{self.kind}: {detail}]" if detail else f"[{self.kind}]"


@dataclass(frozen=True, slots=True)
class Message:
    role: str  # system, user, assistant or tool
    content: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_id: str | None = None
    attachments: list[Attachment] = field(default_factory=list)

    @property
    def marked_text(self) -> str:
        """The content, followed by a mark such as `[image: image/png]` for each attachment."""
        return "\n".join(filter(None, [self.content, *map(str, self.attachments)]))


@dataclass(frozen=True, slots=True)
class Document:
    content: str | None = None
    id: str | None = None
    score: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class Span:
    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    kind: Kind = "other"
    service: str | None = None
    start_ns: int = 0
    end_ns: int = 0
    duration_ms: float = 0.0
    input: Any = None
    output: Any = None
    error: str | None = None
    model: str | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None
    agent_name: str | None = None
    input_messages: list[Message] = field(default_factory=list)
    output_messages: list[Message] = field(default_factory=list)
    documents: list[Document] = field(default_factory=list)
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cost_usd: float | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)
    links: list[dict[str, Any]] = field(default_factory=list)
    resource: dict[str, Any] = field(default_factory=dict)
    dropped: int = 0  # attributes, events and links that the producer left out
    library: str | None = None  # what made the span: the name of its instrumentation scope
    same_call_as: str | None = None  # the id of another span that records this call, and counts for it


@dataclass(slots=True, kw_only=True)
class Trace:
    trace_id: str
    name: str = ""
    service: str | None = None
    version: str | None = None
    environment: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    variants: dict[str, str] = field(default_factory=dict)  # A/B test to arm
    origin: str | None = None  # "judge" or "experiment"; None for production traffic
    root_span_id: str | None = None  # the root, or the span that stands in for it
    rootless: bool = False
    start_ns: int = 0
    duration_ms: float = 0.0
    input: Any = None
    output: Any = None
    error: str | None = None
    error_spans: int = 0  # `error` is the root's; this counts every span that failed
    llm_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cost_usd: float | None = None
    calls_without_usage: int = 0  # model calls that the token counts leave out, as they reported none
    calls_without_cost: int = 0  # model calls that `cost_usd` leaves out, for want of usage or of a price
    spans: list[Span] = field(default_factory=list)  # in order of start
    tool_calls: list[ToolCall] = field(default_factory=list)  # those that ran, in order of start
    documents: list[Document] = field(default_factory=list)  # everything retrieved, in order
    question: Any = None  # this turn's, where `input` holds a whole conversation; otherwise its one text, or all of it
    answer: Any = None  # the same for `output`


@dataclass(slots=True, kw_only=True)
class Session:
    session_id: str
    traces: list[Trace] = field(default_factory=list)  # in order of start
