import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace

import spanloop
from spanloop._patterns import PII, SECRETS
from spanloop._redaction import Redactor

# Built from parts, so that secret scanners leave this file alone.
KEY = "sk-" + "proj-canary0123456789abcdef"
SECRET_TEXTS = [
    ("Incorrect key: {}.", KEY),
    ("密钥{}无效", KEY),
    ("line\n{}", KEY),
    ("{}", "AKIA" + "IOSFODNN7EXAMPLE"),
    ("{}", "ghp_" + "a1" * 18),
    ("{}", "xoxb" + "-1234567890-abc"),
    ("{}", "AIza" + "b2" * 17 + "c"),
    ("{}", "sk_live_" + "c3" * 12),
    ("{}", "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0.c2ln"),
    ("a {} b", "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIB\n-----END RSA PRIVATE KEY-----"),
    ("Authorization: Bearer {}", "abc123def456"),
    ("Authorization: Basic {}", "dXNlcjpwYXNz0=="),
    ("Cookie: {}\nHost: a", "sid=abc; theme=dark"),
    ("postgres://app:{}@db/orders", "hunt@er2"),
    ("https://a.example/v1?key={}&page=2", "abcd1234efgh"),
    ("https://a.example/v1?access_token={}&page=2", "abc"),
    ("Client(api_key='{}', retries=2)", "two words"),
    ('got {{"password": "{}"}} back', "letmein"),
    ("İİ X-API-KEY: {} İ", "AbC123xyz"),
    ("my password: {}", "hunter2"),
    ("cache_key=/login?token={}", "abc"),
    ("[database]\npassword = {}\nport = 1", "swordfish"),
    ("PASSWORD={}", "correct.horse.battery"),
    ("connect(password={})", "$ecret"),
]


@pytest.mark.parametrize(("template", "secret"), SECRET_TEXTS)
def test_secrets_in_text(template, secret):
    assert Redactor().text(template.format(secret), []) == template.format("[REDACTED]")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(SECRET_TEXTS), st.text(), st.text(), st.booleans())
def test_a_secret_goes_from_json_which_stays_valid(example, before, after, escaped):
    template, secret = example
    text = json.dumps({"a": [f"{before} \n{template.format(secret)}\n {after}"], "n": 1}, ensure_ascii=escaped)
    redacted = Redactor().text(text, [])
    assert secret not in json.loads(redacted)["a"][0] and json.loads(redacted)["n"] == 1
    assert Redactor().text(redacted, []) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "Reset your password: open Settings.",
        "token = self.get_token()\nsecret = load(path)\npassword = form['password']\napi_key = await vault.read(name)",
        "Client(api_key=api_key, token=new_token, secret=config.client_secret)\ndef f(token: Optional[str]): ...",
        "export API_TOKEN=${CI_TOKEN} DB_PASSWORD=$ADMIN_PASSWORD SECRET=$(cat file)",
        "The bearer responsible is a risk-management-specialist-team.",
        "max_tokens=100, page_token=abc123, api_key=None, if token == other",
        "https://example.com:8080/a@b?sort_key=name",
        '{"max_tokens": 5, "next_page_token": "abc", "key": "k", "author": "A", "has_password": true, "cookies": 12}',
        "Order 1234567890123456 of 2026-01-02 10:30 costs 1,299.00; tracking 4155550123, v1.2.3, 192.168.100.200",
        "trace 4bf92f3577b34da6a3ce929d0e0e4736 at 1798236942154 and 0.4111111111111111",
    ],
)
def test_ordinary_text_is_untouched(text):
    assert Redactor(pii=list(PII)).text(text, []) == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("email", "ann.lee+shop@mail.example.org"),
        ("phone", "+44 20 7946 0958"),
        ("phone", "(415) 555-0123"),
        ("card", "4111 1111 1111 1111"),
        ("card", "378282246310005"),
        ("ssn", "078-05-1120"),
        ("iban", "DE89 3704 0044 0532 0130 00"),
    ],
)
def test_pii_is_redacted_only_on_request(name, text):
    assert Redactor(pii=[name]).text(f"It is {text}.", []) == "It is [REDACTED]."
    assert Redactor().text(text, []) == text


@pytest.mark.parametrize(
    "unit", ["a", "1", "1 ", "sk-", "eyJ", "token=", "://a:", "a@", "a.", "+1", "cookie: ", "AB12"]
)
def test_no_pattern_blows_up_on_repetition(unit):
    # A quadratic pattern would take minutes here, and meet the suite's timeout.
    text = unit * (200_000 // len(unit))
    for pattern in (*SECRETS.values(), *PII.values()):
        assert all(0 <= start < end <= len(text) for start, end in pattern.spans(text))


def test_no_planted_secret_leaves_the_process(sink, monkeypatch):
    class Client:
        def __init__(self):
            self.credential = "canary-in-client"

        def __repr__(self):
            return self.credential

    @spanloop.llm
    def call(client, url, api_key, options, note, max_tokens):
        spanloop.current_span().set_attribute("db.password", "canary-in-attribute")
        raise PermissionError(f"{api_key} and {KEY} were refused")

    monkeypatch.setenv("VENDOR_API_KEY", "canary-from-the-environment")
    spanloop.init(endpoint=sink.url)
    options = {"headers": {"X-Api-Key": "canary-in-header"}, "raw": [("Cookie", "canary-in-pair")], KEY: 1}
    arguments = Client(), "https://u:canary-in-url@host/", "canary-by-name", options, "canary-from-the-environment", 50
    with spanloop.context(metadata={"client_secret": "canary-in-metadata"}):
        with pytest.raises(PermissionError):
            call(*arguments)
        theirs = trace.get_tracer("other").start_span(f"GET {KEY}")
        theirs.set_attribute("input.value", json.dumps({"body": json.dumps({"password": "canary-in-nested-json"})}))
        theirs.set_attribute("http.request.header.authorization", ["canary-in-list"])
        theirs.record_exception(ValueError(KEY))
        theirs.set_status(trace.StatusCode.ERROR, KEY)
        theirs.end()
    assert spanloop.flush(30) and len(sink.spans()) == 2
    assert b"canary" not in sink.bytes()
    attributes = sink.span("chat call").attributes
    assert json.loads(attributes["spanloop.input"])["max_tokens"] == 50 and attributes["spanloop.input.redacted"]


def test_own_keys_pii_and_mask_reach_every_span_but_not_identifiers(sink, spans):
    spanloop.init(
        endpoint=sink.url, secret_keys=["date_of_birth"], pii=True, mask=lambda text: text.replace("Ann", "A.")
    )
    with spanloop.context(user_id="ann@example.com"):
        spanloop.step(lambda dateOfBirth, text: 4111111111111111)("1990-01-01", "Ann, ann@example.com")
        trace.get_tracer("other").start_span("theirs", attributes={"prompt": "Ann, ann@example.com"}).end()
    ours, theirs = spans
    assert ours.input == {"dateOfBirth": "[REDACTED]", "text": "A., [REDACTED]"}
    assert ours.attributes["spanloop.output"] == '"[REDACTED]"'
    assert (theirs.attributes["prompt"], theirs.attributes["user.id"]) == ("A., [REDACTED]", "ann@example.com")


@pytest.mark.parametrize("mask", [lambda text: {}[text], lambda text: None])
def test_a_failing_mask_drops_the_text(sink, caplog, mask):
    spanloop.init(endpoint=sink.url, mask=mask)
    spanloop.step(lambda text, n: None)("pri" + "vate", 1)
    assert spanloop.flush(30)
    assert sink.spans()[0].attributes["spanloop.input"] == '{"text":"[REDACTED]","n":1}'
    assert caplog.text.count("mask failed") == 1 and "private" not in caplog.text


def test_redaction_can_be_turned_off(sink, spans):
    spanloop.init(endpoint=sink.url, redact_secrets=False)
    spanloop.step(lambda api_key: None)(KEY)
    assert spans[0].input == {"api_key": KEY}


@pytest.mark.parametrize("how", ["argument", "variable", "block"])
def test_capture_off_keeps_the_shape_and_no_content(sink, monkeypatch, how):
    content = "con" + "fidential"

    @spanloop.agent
    def answer(question):
        spanloop.current_span().set_messages(input=question)
        with trace.get_tracer("other").start_as_current_span("theirs") as span:
            span.set_attributes({"input.value": question, "any.name": question, "gen_ai.request.model": "m"})
            span.set_attribute("gen_ai.usage.input_tokens", 3)
            span.add_event("gen_ai.user.message", {"content": question})
            raise ValueError(question)

    if how == "variable":
        monkeypatch.setenv("SPANLOOP_CAPTURE", "false")
    spanloop.init(endpoint=sink.url, capture=False if how == "argument" else None)
    with spanloop.context(session_id="s", metadata={"v": 7}, capture=how != "block"), pytest.raises(ValueError):
        answer(content)
    assert spanloop.flush(30) and content.encode() not in sink.bytes()
    kept = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 3, "spanloop.metadata": '{"v":7}'}
    assert kept.items() <= sink.span("theirs").attributes.items()
    assert [span.proto.status.code for span in sink.spans()] == [2, 2]
    assert sink.span("invoke_agent answer").attributes["error.type"] == "ValueError"


def test_another_librarys_huge_values_are_cut_and_stay_valid(sink):
    spanloop.init(endpoint=sink.url)
    attributes = {"input.value": json.dumps({"text": "word " * 10**6}), "output.value": "字" * 20_000_000}
    trace.get_tracer("other").start_span("theirs", attributes=attributes).end()
    assert spanloop.flush(30)
    sent = sink.span("theirs").attributes
    assert json.loads(sent["input.value"])["text"].endswith("[CUT]") and sent["output.value"].endswith("字[CUT]")
    assert sent["spanloop.input.cut"] and sent["spanloop.output.cut"] and len(sink.bytes()) < 600_000
