"""What a model call costs: the prices that ship with genai-prices, under the user's own."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from genai_prices import types as catalogue

# USD for one token of input, output, cache read and cache write, and for the request.
_Rates = tuple[float, float, float, float, float]
# Each applies to a whole call whose input is longer than its threshold; the highest comes first.
_Tiers = tuple[tuple[int, _Rates], ...]
_Tariff = Callable[[int | None], _Tiers]

_DATE_SUFFIX = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")
_BEDROCK_MODEL = re.compile(r"([a-z-]+\.){1,2}[a-z]")  # us.anthropic.claude-…, amazon.nova-…
# Ollama's names end in a tag, as in deepseek-r1:8b. Hosted ones with a colon are ft:…, …-v1:0 and OpenRouter's …:free.
_LOCAL_MODEL = re.compile(
    r"(?!ft:)[^/:]+:(?!(\d+|free|extended|thinking|online|nitro|floor)$)[^:]+$|[^:]+:(latest|i?q\d|[\d.x]+[bm])"
)
_SELF_HOSTED = frozenset({"ollama", "ollama_chat", "vllm", "hosted_vllm", "llama.cpp", "lmstudio", "lm_studio"})
_CATALOGUE_IDS = {"gcp": "google", "gemini": "google", "vertex_ai": "google", "bedrock": "aws", "x_ai": "x-ai"}
_LAST_SECOND = 2**33  # spans can carry any time, and datetime cannot


class TokenPrice(Protocol):
    """US dollars for a million tokens of each kind. A cache price of None means the price of input."""

    input: float
    output: float
    cache_read: float | None
    cache_write: float | None


class Prices:
    """The prices of models. Costs are worked out in floats, as genai-prices' calculator is too slow for ingest."""

    def __init__(self, overrides: Mapping[str, TokenPrice] | None = None) -> None:
        self._overrides = {model.lower(): price for model, price in (overrides or {}).items()}
        self._tariff = lru_cache(maxsize=4096)(self._find_tariff)

    def cost(
        self,
        model: str,
        input_tokens: int,
        output_tokens: int,
        cached_input_tokens: int = 0,
        cache_write_tokens: int = 0,
        provider: str | None = None,
        at_ns: int | None = None,
    ) -> float | None:
        """Return the USD for one request made at `at_ns` (now by default), or None for an unknown model.

        `input_tokens` includes the cached and the cache-written tokens.
        """
        tariff = self._tariff(model, provider)
        if tariff is None:
            return None
        for threshold, (fresh, output, read, write, request) in tariff(at_ns):
            if input_tokens > threshold:
                uncached = input_tokens - cached_input_tokens - cache_write_tokens
                return (
                    (uncached * fresh if uncached > 0 else 0.0)
                    + output_tokens * output
                    + cached_input_tokens * read
                    + cache_write_tokens * write
                    + request
                )
        return None

    def _find_tariff(self, model: str, provider: str | None) -> _Tariff | None:
        model = model.lower()
        bare = model.rpartition("/")[2]
        for name in (model, bare, _DATE_SUFFIX.sub("", model), _DATE_SUFFIX.sub("", bare)):
            if price := self._overrides.get(name):
                tiers = ((-1, _rates(price.input, price.output, price.cache_read, price.cache_write)),)
                return lambda _: tiers
        info = _look_up(model, (provider or "").lower())
        return _catalogue_tariff(info) if info else None


def _look_up(model: str, provider: str) -> catalogue.ModelInfo | None:
    # The snapshot's own look-up remembers every name for ever, and these names come from outside.
    from genai_prices.data import providers
    from genai_prices.data_snapshot import find_provider_by_id

    prefix, _, rest = model.partition("/")
    if _SELF_HOSTED & {provider, prefix} or _LOCAL_MODEL.match(model):
        return None
    family = provider.partition(".")[0]
    bedrock = "aws" if _BEDROCK_MODEL.match(model) else ""
    for seller, name in ((provider, model), (family, model), (prefix if rest else "", rest), (bedrock, model)):
        found = find_provider_by_id(providers, _CATALOGUE_IDS.get(seller, seller)) if seller else None
        if found and (info := found.find_model(name, all_providers=providers)):
            return info
    # Frameworks often name themselves, or the API's format, as the provider.
    name = model.rpartition("/")[2]
    for maker in providers:
        if maker.model_match and maker.model_match.is_match(name):
            return maker.find_model(name, all_providers=providers)
    return None


def _catalogue_tariff(info: catalogue.ModelInfo) -> _Tariff:
    if not isinstance(info.prices, list):
        tiers = _tiers(info.prices)
        return lambda _: tiers
    dated = {id(period.prices): _tiers(period.prices) for period in info.prices}

    def at(at_ns: int | None) -> _Tiers:
        seconds = time.time() if at_ns is None else min(max(at_ns // 10**9, 0), _LAST_SECOND)
        return dated[id(info.get_prices(datetime.fromtimestamp(seconds, timezone.utc)))] if dated else ()

    return at


def _tiers(price: catalogue.ModelPrice) -> _Tiers:
    listed = (price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok, price.requests_kcount)
    if listed[:2] == (None, None) and any(value is not None for value in vars(price).values()):
        return ()  # sold by the second, the page or the image; a model with no price at all is free
    thresholds = {-1} | {tier.start for value in listed for tier in getattr(value, "tiers", ())}
    return tuple(
        (threshold, _rates(*(_above(threshold, value) for value in listed)))
        for threshold in sorted(thresholds, reverse=True)
    )


def _above(threshold: int, price: Any) -> float | None:
    if hasattr(price, "tiers"):
        price = next((tier.price for tier in reversed(price.tiers) if tier.start <= threshold), price.base)
    return None if price is None else float(price)


def _rates(
    fresh: float | None,
    output: float | None,
    read: float | None,
    write: float | None,
    thousand_requests: float | None = None,
) -> _Rates:
    fresh = fresh or 0.0
    read, write = (fresh if price is None else price for price in (read, write))
    return fresh / 1e6, (output or 0.0) / 1e6, read / 1e6, write / 1e6, (thousand_requests or 0.0) / 1e3


class _NoPrices(Prices):
    """Prices that know no model. They spare a process that is given every cost from loading the list."""

    def cost(self, *args: object, **kwargs: object) -> None:
        return None


NO_PRICES = _NoPrices()
