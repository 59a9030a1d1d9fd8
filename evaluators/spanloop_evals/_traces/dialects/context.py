"""Whose trace it is. Applications set these keys on spans of any dialect, so they are read on all."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import as_dict, as_list, canonical, count, dig, label, parse, text_of, under
from spanloop_evals._traces.raw import SpanFacts

_APPLICATION_PREFIXES = ("traceloop.association.properties.", "ai.telemetry.metadata.", "ai.settings.context.")
_SESSION_NAMES = ("session_id", "sessionId", "thread_id", "conversation_id")
_USER_NAMES = ("user_id", "userId")
_SESSION = (
    "session.id",
    "gen_ai.conversation.id",
    "langfuse.session.id",
    "gcp.vertex.agent.session_id",
    "mlflow.trace.session",
    *(prefix + name for prefix in (*_APPLICATION_PREFIXES, "langsmith.metadata.") for name in _SESSION_NAMES),
)
_USER = (
    "user.id",
    "enduser.id",
    "langfuse.user.id",
    "mlflow.trace.user",
    "kagent.user_id",
    *(prefix + name for prefix in (*_APPLICATION_PREFIXES, "langsmith.metadata.") for name in _USER_NAMES),
)
_TAGS = ("spanloop.tags", "tag.tags", "langfuse.trace.tags", "ai.telemetry.metadata.tags")
_METADATA_PREFIXES = (*_APPLICATION_PREFIXES, "langfuse.trace.metadata.")
_OURS = ("spanloop.variants", "spanloop.origin", "spanloop.metadata", "spanloop.trace.spans")
KEYS = frozenset((*_SESSION, *_USER, *_TAGS, *_OURS, "metadata", "mcp.method.name", "langfuse.environment"))

# Attributes of the span that an experiment puts around each turn of a trial. Production has no such span.
RUN_ID = "spanloop.run.id"
CASE_ID = "spanloop.case.id"
TRIAL_INDEX = "spanloop.trial.index"

_BOOKKEEPING = ("langgraph_", "checkpoint_", "ls_", "lc_")  # what LangChain adds to a run's metadata
# Grouping on a placeholder would merge strangers' sessions.
_PLACEHOLDERS = ("[Scrubbed due to", "[REDACTED]", "__REDACTED__")


def read_context(attributes: dict[str, Any], facts: SpanFacts) -> None:
    present = KEYS.intersection(attributes)
    facts.session_id = _identity(attributes, present, _SESSION) or facts.session_id
    if "openinference.span.kind" in attributes:  # `spanloop.context` wins over the framework's own idea of a session
        facts.session_id = _identity(attributes, present, ("gen_ai.conversation.id",)) or facts.session_id
    facts.user_id = _identity(attributes, present, _USER)
    if "metadata" in present and facts.kind == "agent":
        metadata = as_dict(attributes["metadata"])
        facts.session_id = facts.session_id or _identity(metadata, frozenset(metadata), _SESSION_NAMES)
        facts.user_id = facts.user_id or _identity(metadata, frozenset(metadata), _USER_NAMES)
    if not present.isdisjoint(_TAGS):
        listed = (as_list(value) or [value] for key in _TAGS if (value := parse(attributes.get(key))))
        facts.tags = tuple(sorted({tag for values in listed for value in values if (tag := label(value))}))
    if "spanloop.variants" in present:
        facts.variants = tuple(
            (test, arm, label(choice[1]) or "", canonical(shares) if (shares := as_dict(dig(choice, 2))) else "")
            for test, choice in as_dict(attributes["spanloop.variants"]).items()
            if isinstance(choice, list) and len(choice) >= 2 and (arm := label(choice[0]))
        )
    if "spanloop.origin" in present:
        facts.origin = label(attributes["spanloop.origin"])
        if CASE_ID in attributes:
            facts.trial = text_of(attributes.get(RUN_ID)), text_of(attributes[CASE_ID])
    if "langfuse.environment" in present:
        facts.environment = facts.environment or label(attributes["langfuse.environment"])
    if "spanloop.trace.spans" in present:
        facts.trace_spans = count(attributes["spanloop.trace.spans"])
    facts.is_mcp, facts.has_own_metadata = "mcp.method.name" in present, "spanloop.metadata" in present


def _identity(attributes: dict[str, Any], present: frozenset[str], keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if key in present and (value := label(attributes[key])) and not value.startswith(_PLACEHOLDERS):
            # MLflow writes these as JSON too.
            return label(parse(value)) if value[0] == '"' else value
    return None


def may_have_metadata(attributes: dict[str, Any]) -> bool:
    """Tell quickly whether `read_metadata` could find any. Most spans have none."""
    keys = "".join(attributes)
    return "metadata" in keys or ".properties." in keys or ".context." in keys


def read_metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    given = as_dict(attributes.get("metadata"))
    metadata = {key: value for key, value in given.items() if not key.startswith(_BOOKKEEPING)}
    for prefix in _METADATA_PREFIXES:
        metadata |= under(attributes, prefix)
    return metadata | as_dict(attributes.get("spanloop.metadata"))
