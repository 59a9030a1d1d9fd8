"""Model clients, through OpenInference's instrumentors."""

from __future__ import annotations

from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, create_key

from .. import _names
from .._tracer import LibraryTracer
from .openinference import Instrumentor

# The span of a framework's model call, for a framework that says what kind of span it is only as the span ends.
MODEL_CALL = create_key("spanloop-model-call")
_FRAMEWORK_SCOPES = ("pydantic-ai", "openinference.instrumentation.openai_agents")


class ClientTracer(LibraryTracer):
    """Leaves out a client's span when a framework's span already records the call, with its messages and usage."""

    def is_redundant(self, current: Context) -> bool:
        parent: Any = trace.get_current_span(current)
        if not parent.is_recording():
            return False
        if current.get(MODEL_CALL) is parent:
            return True
        scope = getattr(parent, "instrumentation_scope", None)
        if scope is None or scope.name not in _FRAMEWORK_SCOPES:
            return False
        attributes = parent.attributes
        return bool(attributes.get(_names.OPERATION) == "chat" or attributes.get("openinference.span.kind") == "LLM")


def trace_openai() -> None:
    Instrumentor("openai", "openai", "spanloop[openai]", tracer_class=ClientTracer).register()


def trace_anthropic() -> None:
    Instrumentor("anthropic", "anthropic", "spanloop[anthropic]", tracer_class=ClientTracer).register()
