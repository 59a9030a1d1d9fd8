"""What is switched on in this process. Plain module attributes, because every decorated call reads them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol

from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import TracerProvider


class Exporter(Protocol):
    """What the rest of the SDK uses of `Delivery`."""

    exit_seconds: float
    dropped: int

    def add(self, span: Any) -> None: ...
    def flush(self, timeout: float) -> bool: ...
    def close(self) -> bool: ...
    def reset(self) -> None: ...


tracing = False  # spans have somewhere to go
replaying = False
active = False  # tracing or replaying: a decorator has work to do

delivery: Exporter | None = None
listeners: tuple[Callable[[Any], None], ...] = ()  # each is called with every span that ends

resource: Resource | None = None
capture = True
max_value_bytes = DEFAULT_VALUE_BYTES = 256 * 1024
read_only_tools: tuple[str, ...] = ()
control_flow: tuple[type[BaseException] | str, ...] = ()

owns_global_provider = False
mirror_provider: TracerProvider | None = None  # the provider through which the host's exporters get our spans
share_content = False

_MAX_AGENT_TRACES = 20_000
agent_traces: OrderedDict[int, None] = OrderedDict()  # the ids of the latest traces that hold agent spans


def mark_agent_trace(trace_id: int) -> None:
    """Take a copy of the host's spans of this trace from now on."""
    agent_traces[trace_id] = None
    if len(agent_traces) > _MAX_AGENT_TRACES:
        agent_traces.popitem(last=False)


def refresh() -> None:
    global tracing, active
    tracing = delivery is not None or bool(listeners)
    active = tracing or replaying
