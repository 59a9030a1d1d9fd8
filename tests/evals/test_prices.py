import random
from datetime import datetime, timezone

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers
from pydantic import ValidationError

from spanloop_evals._judge.rubric import ModelPrice
from spanloop_evals._traces.prices import Prices

PRICES = Prices()


def test_agrees_with_genai_prices_on_every_model_tier_and_date():
    rng, compared = random.Random(0), 0
    for provider in providers:
        for model in provider.models:
            if "/" in model.id or provider.find_model(model.id) is not model:
                continue
            periods = [period.prices for period in model.prices] if isinstance(model.prices, list) else [model.prices]
            edges = {t.start + step for p in periods for t in getattr(p.input_mtok, "tiers", ()) for step in (0, 1)}
            for sent in [5000, *edges] * (8 if len(periods) > 1 else 1):
                at = rng.randrange(1_700_000_000, 1_830_000_000)
                ours = PRICES.cost(model.id, sent, 300, 700, 200, provider.id, at * 10**9)
                usage = Usage(input_tokens=sent, output_tokens=300, cache_read_tokens=700, cache_write_tokens=200)
                when = datetime.fromtimestamp(at, timezone.utc)
                theirs = model.calc_price(usage, provider, genai_request_timestamp=when)
                if ours is None:
                    assert theirs.model_price.input_mtok is None and theirs.model_price.output_mtok is None
                else:
                    assert ours == pytest.approx(float(theirs.total_price)), (provider.id, model.id)
                    compared += 1
    assert compared > 300


@pytest.mark.parametrize(
    ("model", "provider", "listed_model", "listed_provider"),
    [
        ("GPT-4o-mini-2024-07-18", None, "gpt-4o-mini", "openai"),
        ("openai/gpt-4o-mini", "gcp.vertex.agent", "gpt-4o-mini", "openai"),
        ("gpt-4o-mini", "strands-agents", "gpt-4o-mini", "openai"),
        ("gpt-4o-mini", "openai.chat", "gpt-4o-mini", "openai"),
        ("gpt-4o-mini", "azure.ai.openai", "gpt-4o-mini", "azure"),
        ("claude-haiku-4-5", "openai", "claude-haiku-4-5", "anthropic"),
        ("models/gemini-2.5-flash", "gcp.gemini", "gemini-2.5-flash", "google"),
        ("mistral/mistral-small-latest", None, "mistral-small-latest", "mistral"),
        ("openai/gpt-oss-120b", "groq", "openai/gpt-oss-120b", "groq"),
        ("deepseek/deepseek-chat", "openrouter", "deepseek/deepseek-chat", "openrouter"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "aws.bedrock", None, "aws"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "strands-agents", None, "aws"),
    ],
)
def test_finds_a_model_as_frameworks_name_it(model, provider, listed_model, listed_provider):
    listed = calc_price(Usage(input_tokens=1000, output_tokens=100), listed_model or model, provider_id=listed_provider)
    assert PRICES.cost(model, 1000, 100, provider=provider) == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(("model", "provider"), [("house", None), ("house", "openai"), ("mistral-small", "ollama")])
def test_unknown_and_self_hosted_models_have_no_price(model, provider):
    assert PRICES.cost(model, 10, 10, provider=provider) is None


@pytest.mark.parametrize("model", ["gpt-4o", "GPT-4o", "openai/gpt-4o", "gpt-4o-2024-08-06"])
def test_an_override_wins_under_any_spelling(model):
    prices = Prices({"gpt-4o": ModelPrice(input=2, output=10, cache_read=0.5)})
    assert prices.cost(model, 1000, 100, 600, 100) == pytest.approx((400 * 2 + 600 * 0.5 + 100 * 10) / 1e6)
    assert prices.cost("gpt-4o-mini", 1000, 100) == PRICES.cost("gpt-4o-mini", 1000, 100)


@pytest.mark.parametrize("table", [{"input": 1}, {"input": -1, "output": 1}, {"input": 1, "output": 1, "cached": 1}])
def test_a_wrong_override_is_refused(table):
    with pytest.raises(ValidationError):
        ModelPrice(**table)


def test_any_time_can_be_priced():
    assert PRICES.cost("o3", 1000, 0, at_ns=0) > PRICES.cost("o3", 1000, 0, at_ns=2**64 - 1)


@pytest.mark.parametrize("provider", [None, "openai"])
def test_a_local_model_does_not_get_the_hosted_ones_price(provider):
    for model in ("deepseek-r1:8b", "mistral-small:latest", "library/deepseek-r1:1.5b", "gpt-oss:20b"):
        assert Prices().cost(model, 1000, 1000, provider=provider) is None
    for model in ("deepseek-reasoner", "us.amazon.nova-pro-v1:0"):
        assert Prices().cost(model, 1000, 1000, provider=provider)
    assert Prices({"deepseek-r1:8b": ModelPrice(input=1.0, output=1.0)}).cost("deepseek-r1:8b", 10**6, 0) == 1
