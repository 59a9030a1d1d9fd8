"""Which libraries `init` traces, and what it says about those that it cannot."""

import pytest

import spanloop
from tests.scripted_model import ScriptedModel
from tests.sdk.sink import Sink, run

WITHOUT_INSTRUMENTORS = """
        from spanloop._integrations import openinference
        openinference.installed().clear()
"""


@pytest.fixture
def sink():
    with Sink() as server:
        yield server


def test_a_library_imported_after_init_without_its_extra_gets_one_warning(sink, tmp_path):
    program = f"""{WITHOUT_INSTRUMENTORS}
        spanloop.init()
        spanloop.init(service="again")
        import langchain_core, groq
    """
    assert run(program, sink.url, tmp_path).stderr.splitlines() == [
        "spanloop does not trace langchain_core. To trace it, run: pip install 'spanloop[langchain]'",
        "spanloop does not trace groq. To trace it, run: pip install 'openinference-instrumentation-groq'",
    ]


@pytest.mark.parametrize("first", ["", WITHOUT_INSTRUMENTORS], ids=["with the extra", "without"])
def test_a_programs_own_package_named_agents_is_left_alone(first, sink, tmp_path):
    (tmp_path / "agents.py").write_text("NAME = 'mine'")
    assert run(f"{first}\n        spanloop.init()\n        import agents", sink.url, tmp_path).stderr == ""


@pytest.mark.parametrize("known", [True, False])
def test_any_installed_instrumentor_is_switched_on_when_its_library_is_imported(known, sink, tmp_path):
    with ScriptedModel("It is pending.") as model:
        program = f"""
            import sys
            from spanloop._integrations import others
            if not {known}:
                others._KNOWN_LIBRARIES.clear()
            spanloop.init()
            assert "groq" not in sys.modules
            import groq
            client = groq.Groq(base_url={model.base_url!r}, api_key="none")
            client.chat.completions.create(model="m", messages=[{{"role": "user", "content": "Where is it?"}}])
        """
        assert run(program, sink.url, tmp_path).stderr == ""
    assert [span.attributes["llm.token_count.prompt"] for span in sink.spans()] == [100]


@pytest.mark.parametrize("imported", ["import groq", "pass"])
def test_the_programs_own_privacy_settings_replace_ours(imported, sink, tmp_path):
    with ScriptedModel("It is pending.") as model:
        program = f"""
            spanloop.init()
            {imported}
            from openinference.instrumentation import TraceConfig
            from openinference.instrumentation.groq import GroqInstrumentor
            GroqInstrumentor().instrument(config=TraceConfig(hide_inputs=True))
            import groq
            client = groq.Groq(base_url={model.base_url!r}, api_key="none")
            client.chat.completions.create(model="m", messages=[{{"role": "user", "content": "Where is it?"}}])
        """
        assert run(program, sink.url, tmp_path).stderr == ""
    assert len(sink.spans()) == 1 and b"Where is it?" not in sink.bytes() and b"pending" in sink.bytes()


def test_an_unknown_name_is_refused_with_the_known_ones():
    with pytest.raises(
        ValueError, match=r"cannot instrument 'langgraph'; choose from openai, anthropic, langchain, .*groq"
    ):
        spanloop.init(instrument=["langgraph"])
