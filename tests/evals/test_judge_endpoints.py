"""What judges make of the ways in which real endpoints fail. The errors have their providers' shapes and words."""

import asyncio
import base64
import random
import ssl

import pytest
import trustme

from spanloop_evals import judge
from spanloop_evals._evaluation.runner import evaluate
from spanloop_evals._evaluation.subjects import Subject
from spanloop_evals._judge import client
from tests.scripted_model import Reply, ScriptedModel, refusal, verdict

LONG = " ".join(f"word{number}" for number in range(4000))


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_BACKOFF_SECONDS", 0.001)
    with ScriptedModel() as server:
        yield server


def polite(model, **options):
    return judge("polite", **{"criteria": "It is courteous.", "model": "m", "base_url": model.base_url, **options})


def run(evaluator, output="Hello", input="Hi"):
    return asyncio.run(evaluate(evaluator, Subject(input=input, output=output)))


@pytest.mark.parametrize("window", [2048, 4096, 4095, 5000])
def test_a_verdict_on_a_prompt_that_the_server_cut_is_thrown_away(model, window):
    def cuts(request):
        tokens = len(request.prompt) // 4
        return verdict(tokens > window, usage=(min(tokens, window), 10))  # without the rubric, it passes all

    model.script(cuts)
    result = run(polite(model, price={"input": 1e6, "output": 0}), LONG)
    assert (result.outcome, result.details["truncated"]) == ("fail", True) and "cut to fit" in result.reason
    paid = sum(min(len(request.prompt) // 4, window) for request in model.requests)
    assert result.details["input_tokens"] == result.details["cost_usd"] == paid


def test_a_whole_prompt_whose_count_only_looks_like_a_window_is_checked_once(model):
    sizes = []

    def counts(request):
        sizes.append(len(request.prompt))
        return verdict(True, usage=(8192 + (sizes[-1] - sizes[0]) // 2, 10))

    model.script(counts)
    evaluator = polite(model)
    assert [run(evaluator, LONG).details["truncated"] for _ in range(2)] == [False, False]
    assert len(sizes) == 3


@pytest.mark.parametrize(
    "too_long",
    [
        Reply(
            status=400,
            body={
                "object": "error",
                "code": 400,
                "message": "The decoder prompt (length 9000) is longer than the maximum model length of 4096.",
            },
        ),
        refusal(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000", code="rate_limit_exceeded"),
        Reply(status=400, body={"error": {"code": 400, "type": "exceed_context_size_error", "message": "No."}}),
        Reply(
            status=400,
            body=[
                {"error": {"message": "The input token count (9) exceeds the maximum number of tokens allowed (8)."}}
            ],
        ),
        Reply(body={"error": {"code": "context_length_exceeded", "message": "No."}}),
        Reply(status=413, body=b"<html>"),
    ],
)
def test_too_long_in_any_words_shortens_the_evidence(model, too_long):
    model.script(lambda request: too_long if len(request.prompt) > 20_000 else verdict(True))
    result = run(polite(model), LONG)
    assert (result.outcome, result.details["truncated"], len(model.requests)) == ("pass", True, 2)


@pytest.mark.parametrize(
    ("answer", "fault", "requests", "reason"),
    [
        (refusal(400, "You have reached your specified API usage limits."), "blocked", 1, "usage limits"),
        (refusal(401, "This key may not use a context window so large."), "blocked", 1, "401"),
        (refusal(503, "The context size is being reloaded."), "transient", 2, "503"),
        (Reply(body={"error": {"code": 402, "message": "Insufficient credits"}}), "blocked", 1, "402: Insufficient"),
        (Reply(body={"error": {"code": 429, "message": "Slow down"}}), "transient", 2, "429: Slow down"),
        (Reply(body={"choices": [{"error": {"code": 502, "message": "Gone"}}]}), "transient", 2, "502: Gone"),
        (refusal(400, "The response was filtered.", code="content_filter"), None, 1, "content filter"),
        (refusal(403, "This model requires moderation, and your input was flagged."), None, 1, "content filter"),
        (
            Reply(body={"choices": [{"message": {"refusal": "I can't help."}}]}),
            None,
            1,
            "refused to judge this: I can't",
        ),
        (Reply("I am sorry, I cannot."), None, 1, "I am sorry"),
    ],
)
def test_an_error_is_known_by_its_code_and_status_before_its_words(model, answer, fault, requests, reason):
    model.script(answer)
    result = run(polite(model, max_retries=1), LONG)
    assert (result.outcome, result.fault, len(model.requests)) == ("error", fault, requests)
    assert reason in result.reason


def test_a_query_in_the_base_url_stays_a_query(model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.base_url}?api-version=2")
    run(polite(model, base_url=f"{model.base_url}/deployments/d?api-version=1"))
    run(polite(model, base_url=None))
    paths = [request.path for request in model.requests]
    assert paths == ["/v1/deployments/d/chat/completions?api-version=1", "/v1/chat/completions?api-version=2"]


def test_a_trailing_comma_is_read_unless_the_judged_text_wrote_it(model):
    model.script(text := '{"reasoning": "fine, }", "verdict": "pass",\n}')
    result = run(polite(model))
    assert (result.outcome, result.reason) == ("pass", "fine, }")
    assert run(polite(model), text).outcome == "error"


@pytest.mark.parametrize("prefix", ["data:image/png;base64,", ""])
def test_an_image_is_a_mark_in_the_prompt(model, prefix):
    image = prefix + base64.b64encode(b"\x89PNG\r\n\x1a\n\0" + random.Random(0).randbytes(90_000)).decode()
    result = run(polite(model), input={"question": "The total?", "receipt": image})
    assert not result.details["truncated"] and len(model.requests[0].prompt) < 2000
    assert "<image/png, 90 kB, left out>" in model.requests[0].prompt


def test_a_companys_authority_is_trusted_as_the_openai_client_trusts_it(model, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ScriptedModel(tls=context) as secure:
        client._load.cache_clear()
        assert "CERTIFICATE" in run(polite(secure, max_retries=0)).reason
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        client._load.cache_clear()
        assert run(polite(secure)).outcome == "pass"
    client._load.cache_clear()
