"""Token counts. Aliases are never added up, and the input count always includes the cache."""

from __future__ import annotations

from typing import Any

from spanloop_evals._data import MAX_COUNT, count, dig, first
from spanloop_evals._traces.raw import SpanFacts


def set_usage(
    facts: SpanFacts, sent: Any, received: Any, cached: Any = None, written: Any = None, total: Any = None
) -> None:
    if sent is None and received is None:
        return
    facts.input_tokens = sent = count(sent)
    facts.output_tokens = received = count(received)
    facts.total_tokens = count(total)
    if cached is None and written is None:
        return
    facts.cached_input_tokens = cached = count(cached)
    facts.cache_write_tokens = written = count(written)
    cache = (cached or 0) + (written or 0)
    # Anthropic and Bedrock count the cache apart, and some producers pass that on. Only arithmetic tells which.
    if cache and sent is not None and (cache > sent or count(total) == sent + cache + (received or 0)):
        facts.input_tokens = min(sent + cache, MAX_COUNT)


def set_usage_object(facts: SpanFacts, usage: dict[str, Any], *, cache_apart: bool = False) -> None:
    """Read the token counts from a provider's `usage`.

    `cache_apart` says how to read a flat cache count where there is no total.
    """
    sent = count(first(usage, "prompt_tokens", "input_tokens", "input"))
    received = count(first(usage, "completion_tokens", "output_tokens", "output"))
    cached = count(first(usage, "cache_read_input_tokens", "input_cached_tokens", "input_cache_read"))
    written = count(first(usage, "cache_creation_input_tokens", "cache_write_input_tokens", "input_cache_creation"))
    total = first(usage, "total_tokens", "total")
    if total is None and cache_apart and "prompt_tokens" not in usage:
        total = sum(part or 0 for part in (sent, received, cached, written))
    details = first(usage, "prompt_tokens_details", "input_tokens_details")
    reported_total = total
    if cached is None:
        cached = dig(details, "cached_tokens")
        total = total if written else None
    set_usage(facts, sent, received, cached, dig(details, "cache_write_tokens") if written is None else written, total)
    facts.total_tokens = count(reported_total)


def output_with_reasoning(model: str, sent: int, received: int, total: int | None) -> int:
    """Return the output tokens, with any reasoning tokens that were reported in the total alone, as Gemini's are.

    For Anthropic's and Amazon's models, what the total has beyond the two counts is the cache.
    """
    counts_cache_apart = any(name in model.lower() for name in ("claude", "anthropic", "nova"))
    return received if total is None or counts_cache_apart else max(received, total - sent)


def response_id(response: Any) -> Any:
    """Return the id in a provider's response, and not in a structured answer that happens to have one."""
    if isinstance(response, dict) and ("choices" in response or "usage" in response or "token_usage" in response):
        return response.get("id")
    return None
