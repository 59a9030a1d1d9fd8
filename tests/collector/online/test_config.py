import threading

import pytest

from spanloop_collector.online.plan import read_plan
from spanloop_collector.settings import StartupError
from spanloop_evals._config import model as config
from spanloop_evals._config.reading import ConfigError, read_config
from tests.collector.online.rig import rule, write_config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rule("a", sample=5), "rules[0].sample (rule 'a'): Input should be less than or equal to 1"),
        (rule("a", sample=True), "rules[0].sample (rule 'a'): Input should be a valid number"),
        (rule("a", sampel=1), "rules[0].sampel (rule 'a'): there is no such key; did you mean 'sample'?"),
        (rule("a", where={"servce": "x"}), "did you mean 'service'?"),
        (rule("a", where={"kind": "tool"}), 'needs level = "span"'),
        (rule("a b"), "rules[0].name (rule 'a b'): a name starts with"),
        (rule("a") + rule("a"), "two rules have the name 'a'"),
        ("[rules]\nname = 'a'", "in double brackets"),
        ("[[rules]]\nname = 'a'", "rules[0].evaluator (rule 'a'): this key is required"),
        ("[[rules]\n", "is not valid TOML"),
        (rule("a", sample="0.5"), "rules[0].sample (rule 'a'): Input should be a valid number, written without quotes"),
        ("[judges.a]\nmodel = 'm'", "judges.a: a judge needs `criteria`"),
        ("[alerts]\nwebhook_url_env = 'SPANLOOP_NOT_SET'", "alerts.webhook_url_env"),
        (rule("a") + rule("b", "evals:god"), "rules[1].evaluator (rule 'b'): cannot load evals:god"),
        (rule("a", "evals:reference"), "requires `expected`"),
        (rule("a", "evals:of_span"), 'needs level = "span"'),
    ],
)
def test_a_mistake_is_named_by_its_key_and_cause(tmp_path, text, message):
    with pytest.raises(StartupError) as raised:
        read_plan(write_config(tmp_path, text), threading.Event())
    assert message in str(raised.value)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = write_config(tmp_path, rule("a"))
    clean = read_config(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_config(path) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[online]\r\nquiet_seconds =\u00a01", "U+00A0 NO-BREAK SPACE"),
        ("[alerts]\nwebhook_url = \u201chttps://example.com/SECRET\u201d", "U+201C LEFT DOUBLE QUOTATION MARK"),
        ("```toml\n[online]\n```", "remove the Markdown backticks"),
    ],
)
def test_what_pasting_left_behind_is_named(tmp_path, text, cause):
    (path := tmp_path / "spanloop.toml").write_bytes(text.encode())
    with pytest.raises(ConfigError) as raised:
        read_config(path)
    assert str(raised.value).endswith(cause) and "SECRET" not in str(raised.value)


def test_every_key_is_described():
    for table in (config.Config, config.Settling, config.Rule, config.Where, config.Alerts):
        assert [name for name, field in table.model_fields.items() if not field.description] == []
