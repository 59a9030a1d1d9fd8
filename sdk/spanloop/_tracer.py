"""The tracer provider that the instrumentors which we switch on are given. It makes spanloop's own kind of span.

Their content therefore reaches the collector alone, redacted, and the host's exporters get a mirror.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanKind

from . import _state
from ._guard import handle_fault
from ._mirror import start_mirror
from ._scope import INHERITED, is_in_block
from ._span import Span, non_recording_span
from ._tracing import new_span

# A library that gives the present time as a start gets our own reading of it, which is never the same twice.
_SAME_MOMENT_NS = 10_000


class LibraryTracer(trace.Tracer):
    """Starts the spans of one library."""

    def __init__(self, scope: InstrumentationScope) -> None:
        self.scope = scope

    def start_span(
        self,
        name: str,
        context: Context | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Mapping[str, Any] | None = None,
        links: Sequence[Link] | None = None,
        start_time: int | None = None,
        record_exception: bool = True,
        set_status_on_exception: bool = True,
        **_later_arguments: Any,
    ) -> Span:
        current: Any = get_current() if context is None else context
        if _state.tracing and not self.is_redundant(current):
            try:
                # Frameworks often pass a parent context that they built themselves, with nothing of ours in it.
                inherited: Any = (current if is_in_block(current) else get_current()).get(INHERITED)
                span = new_span(str(name), {}, current, inherited)
                span.instrumentation_scope, span.kind, span._foreign = self.scope, kind, True
                if start_time and abs(span.start_time - start_time) > _SAME_MOMENT_NS:
                    span.start_time = start_time
                # What is inherited overrides, since some frameworks make up a session id.
                span.set_attributes({**(attributes or {}), **span.attributes})
                for link in links or ():
                    span.add_link(link.context, link.attributes)
                if _state.mirror_provider is not None:
                    start_mirror(span, current)
                return span
            except Exception:
                handle_fault("starting a library's span")
        return non_recording_span(trace.get_current_span(current).get_span_context())

    @contextmanager
    def start_as_current_span(  # type: ignore[override]
        self,
        name: str,
        context: Context | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Mapping[str, Any] | None = None,
        links: Sequence[Link] | None = None,
        start_time: int | None = None,
        record_exception: bool = True,
        set_status_on_exception: bool = True,
        end_on_exit: bool = True,
        **_later_arguments: Any,
    ) -> Iterator[trace.Span]:
        span = self.start_span(name, context, kind, attributes, links, start_time)
        with trace.use_span(span, end_on_exit, record_exception, set_status_on_exception):
            yield span

    def is_redundant(self, current: Context) -> bool:
        """Tell whether a span started under this context would only describe its parent's work again."""
        return False


class LibraryTracerProvider(trace.TracerProvider):
    def __init__(self, tracer_class: type[LibraryTracer] = LibraryTracer) -> None:
        self._tracer_class = tracer_class

    def get_tracer(
        self,
        instrumenting_module_name: str,
        instrumenting_library_version: str | None = None,
        schema_url: str | None = None,
        attributes: Any = None,
        **_later_arguments: Any,
    ) -> LibraryTracer:
        scope = InstrumentationScope(instrumenting_module_name, instrumenting_library_version, schema_url, attributes)
        return self._tracer_class(scope)
