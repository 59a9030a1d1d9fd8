"""MLflow's native attributes, where every value is JSON text."""

from __future__ import annotations

from spanloop_evals._data import as_dict, label, number, parse
from spanloop_evals._traces.dialects.usage import response_id, set_usage_object
from spanloop_evals._traces.model import Span
from spanloop_evals._traces.raw import Kind, RawSpan, SpanFacts

_KINDS: dict[str | None, Kind] = {
    "CHAT_MODEL": "llm",
    "LLM": "llm",
    "TOOL": "tool",
    "AGENT": "agent",
    "RETRIEVER": "retriever",
    "EMBEDDING": "other",
}


def facts(raw: RawSpan, facts: SpanFacts) -> None:
    get = raw.attributes.get
    facts.kind = _KINDS.get(label(parse(get("mlflow.spanType"))), "step")
    set_usage_object(facts, as_dict(get("mlflow.chat.tokenUsage")))
    facts.model = label(parse(get("mlflow.llm.model")))
    if facts.kind == "llm":
        response = as_dict(get("mlflow.spanOutputs"))
        facts.model = facts.model or label(response.get("model"))
        facts.provider = label(parse(get("mlflow.llm.provider")))
        facts.response_id = label(response_id(response))
        facts.cost_usd = number(as_dict(get("mlflow.llm.cost")).get("total_cost"))


def content(raw: RawSpan, span: Span) -> None:
    span.input = parse(raw.attributes.get("mlflow.spanInputs"))
    span.output = parse(raw.attributes.get("mlflow.spanOutputs"))
