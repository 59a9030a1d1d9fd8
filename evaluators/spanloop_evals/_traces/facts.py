"""What one span alone says of itself, read cheaply enough to do for every span at ingest."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import MAX_LABEL, first, label, parse
from spanloop_evals._traces.dialects import context, dialect_of
from spanloop_evals._traces.dialects.payloads import error_in_result, may_report_error
from spanloop_evals._traces.dialects.usage import output_with_reasoning
from spanloop_evals._traces.prices import Prices
from spanloop_evals._traces.raw import RawSpan, SpanFacts

_DEFAULT_PRICES = Prices()
_MAX_COST_USD = 1e9
_UNIQUE_ID_LENGTH = 16
_RESULT_KEYS = (
    *("gen_ai.tool.call.result", "output.value", "langfuse.observation.output", "traceloop.entity.output"),
    *("ai.toolCall.result", "gcp.vertex.agent.tool_response", "tool_response", "mlflow.spanOutputs"),
)

_Source = tuple[str | None, str | None, str | None, str]
_last_source: tuple[object, object, int, _Source] = None, None, 0, (None, None, None, "")


def read_facts(raw: RawSpan, prices: Prices | None = None) -> SpanFacts:
    """Return the facts that the store indexes. This never raises, whatever the attributes hold."""
    attributes = raw.attributes
    facts = SpanFacts(raw.span_id, raw.parent_id, raw.start_ns, raw.end_ns, raw.name, *_source_of(raw))
    if raw.status_code == 2 or (raw.status_code == 0 and "error.type" in attributes):
        facts.failed = raw.status_code == 2 or "spanloop.ending" not in attributes
    dialect_of(attributes).facts(raw, facts)
    if not context.KEYS.isdisjoint(attributes):
        context.read_context(attributes, facts)
    if context.may_have_metadata(attributes):
        facts.metadata = context.read_metadata(attributes) or None
    kind = facts.kind
    if kind == "tool":
        facts.tool_name = facts.tool_name or facts.name
        facts.failed = facts.failed or returned_error(attributes) is not None
        result = first(attributes, *_RESULT_KEYS)
        facts.may_report_error = isinstance(result, str) and may_report_error(result)
    elif kind == "agent":
        facts.agent_name = facts.agent_name or facts.name.removeprefix("invoke_agent ")
    if facts.response_id is not None:
        if kind != "llm":
            facts.response_id = None
        elif len(facts.response_id) < _UNIQUE_ID_LENGTH:  # Ollama's "chatcmpl-417" repeats within a long run
            facts.response_id += f"/{facts.input_tokens}"
    if facts.input_tokens is None and facts.output_tokens is None:
        facts.cost_usd = facts.cached_input_tokens = facts.cache_write_tokens = None
        return facts
    if facts.model is not None:
        if kind == "llm" and facts.total_tokens and facts.input_tokens is not None and facts.output_tokens is not None:
            facts.output_tokens = output_with_reasoning(
                facts.model, facts.input_tokens, facts.output_tokens, facts.total_tokens
            )
        cost = (prices or _DEFAULT_PRICES).cost(
            facts.model,
            facts.input_tokens or 0,
            facts.output_tokens or 0,
            facts.cached_input_tokens or 0,
            facts.cache_write_tokens or 0,
            facts.provider,
            raw.start_ns,
        )
        if cost is not None:
            facts.cost_usd = cost
            return facts
    if facts.cost_usd is not None and not 0 <= facts.cost_usd <= _MAX_COST_USD:  # the producer's own figure
        facts.cost_usd = None
    return facts


def _source_of(raw: RawSpan) -> _Source:
    """Return a span's deployment and producer. The spans of a request share them, so the last are remembered."""
    global _last_source
    resource, scope, otel_kind, source = _last_source
    if raw.resource is not resource or raw.scope is not scope or raw.otel_kind != otel_kind:
        source = *deployment_of(raw.resource), f"{label(raw.scope.get('name'))}/{raw.otel_kind}"
        _last_source = raw.resource, raw.scope, raw.otel_kind, source
    return source


def deployment_of(resource: dict[str, Any]) -> tuple[str | None, str | None, str | None]:
    """Return a resource's service, its version and its environment."""
    get = resource.get
    service, version = get("service.name"), get("service.version")
    environment = get("deployment.environment.name") or get("deployment.environment")
    return (
        None if service is None else str(service)[:MAX_LABEL] or None,
        None if version is None else str(version)[:MAX_LABEL] or None,
        None if environment is None else label(environment),
    )


def returned_error(attributes: dict[str, Any]) -> str | None:
    """Return the message of a tool that reported its failure in its result, as MCP's do."""
    result = first(attributes, "gen_ai.tool.call.result", "output.value")
    is_marked = isinstance(result, str) and ('"isError"' in result or '"is_error"' in result)
    return error_in_result(parse(result)) if is_marked else None
