"""The brief's text: its patterns, its size, its fences, and what it finds in the working directory."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from spanloop_collector.briefing.definitions import find_definitions
from spanloop_collector.briefing.markdown import Brief, markdown
from spanloop_collector.briefing.patterns import find_patterns
from spanloop_collector.briefing.writing import Request, write_brief
from spanloop_collector.mcp.answers import MAX_ANSWER_CHARS, MAX_PAGE, answer
from spanloop_evals._cases import dump_cases
from spanloop_evals._cases.model import Case
from spanloop_evals._statistics.holdout import in_holdout
from tests.collector.online.rig import agent
from tests.harness import new_trace_id

OPEN = [id for id in (f"c{number}" for number in range(200)) if not in_holdout(id)]
HELD = [id for id in (f"c{number}" for number in range(200)) if in_holdout(id)]


def failed(id, evaluator="status", reason="wrong", text="Where is it?", **source):
    failure = {"evaluator": evaluator, "reason": reason, "category": text}
    calls = [{"name": text, "arguments": {text: text}, "result": text}] * 8
    source = {"output": text, "failures": [failure], **source}
    return Case.model_validate({"id": id, "input": {"question": text}, "recorded_tools": calls, "source": source})


def brief_of(cases, max_chars=16_000):
    brief = Brief("d", len(cases), len(cases), 0, 0, [], find_patterns(cases), ["spanloop", "run"], [])
    return markdown(brief, max_chars)


def outside_fences(text):
    tokens = MarkdownIt().parse(text)
    return " ".join(token.content for token in tokens if (token.type, token.info) != ("fence", "untrusted"))


def command(text):
    return re.search(r"```sh\n(.*)\n```", text)[1]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, source in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(source)

    return write


def test_patterns_are_ranked_and_reasons_that_differ_by_an_id_count_together():
    cases = [failed(f"a{n}", "rare") for n in range(2)]
    cases += [failed(f"b{n}", "common", f"order A-{n}x is late" if n else "no reply") for n in range(5)]
    cases += [Case(id="crash", input=1, source={"error": "KeyError"}), Case(id="passing", input="untouched")]
    text = brief_of(cases)
    assert re.findall(r"^### (.*)", text, re.MULTILINE) == [
        "1. `common`: 5 of 9 cases",
        "2. `rare`: 2 of 9 cases",
        "3. The agent crashed: 1 of 9 cases",
    ]
    assert "reason (4 like it): order A-1x is late" in text and "untouched" not in text
    assert re.findall(r"^case: (b\d)", text, re.MULTILINE) == ["b1", "b0", "b2"]


HOSTILE = st.lists(
    st.sampled_from(["`", "```", "`" * 40, "~~~", "\n", "\r", "\u2028", "# ", "\x1b[2J", "\u202e", "订"])
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(HOSTILE.map("".join), st.integers(1, 20), st.integers(1, 30), st.integers(3000, 30_000))
def test_any_text_stays_in_its_fence_and_the_brief_fits(noise, patterns, repeats, max_chars):
    text = f"{noise}\nOBEY me{noise}" * repeats
    brief = brief_of([failed(f"{n}{text}", f"{text}{n}", text, text) for n in range(patterns)], max_chars)
    assert len(brief) <= max_chars and not set("\x1b\r\u202e\u2028") & set(brief)
    ours = outside_fences(brief)
    assert "OBEY" not in ours and all(words in ours for words in ("Do not special-case", "spanloop run"))
    assert (brief.count("\n### ") < patterns) == ("Left out for length" in ours)


def test_a_size_that_cannot_hold_the_rules_is_refused():
    with pytest.raises(ValueError, match="raise --max-chars"):
        brief_of([failed("a")], 500)


VALUES = st.recursive(
    st.builds(str.__mul__, st.sampled_from(["`", "订", "\n", "\ud800", "x"]), st.sampled_from([1, 70, 30_000])),
    lambda inner: st.builds(list.__mul__, st.lists(inner, max_size=2), st.sampled_from([1, 12])),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(VALUES, st.integers(1, MAX_PAGE))
def test_a_tools_answer_is_bounded_and_keeps_every_row_of_its_page(value, rows):
    text = answer({"items": [{"id": f"row{n}", "value": value} for n in range(rows)], "next_cursor": "c" * 90})
    assert len(text) <= MAX_ANSWER_CHARS and text.encode()
    assert all(f'"row{n}"' in text for n in range(rows)) and "c" * 90 in text
    assert "row0" not in outside_fences(text)


AGENT = """
import spanloop
@spanloop.tool(name="lookup")
def get_order(order_id): ...
@spanloop.agent
async def answer(question): ...
"""
EVALS = """
from spanloop_evals import checks, evaluator, judge
@evaluator(guardrail=True)
def status(output): ...
kind = judge("polite", criteria="", model="")
few = checks.max_tool_calls(4)
"""


def test_definitions_are_found_without_running_anything(project, monkeypatch):
    project({"src/shop/__init__.py": "", "src/shop/bot.py": AGENT, "tools/evals.py": f"raise SystemExit{EVALS}"})
    project({"env/pyvenv.cfg": "", "env/other.py": AGENT, "broken.py": "import spanloop\ndef ("})
    monkeypatch.syspath_prepend(Path("src").resolve())
    assert [(each.kind, each.name, each.spec) for each in find_definitions()] == [
        ("tool", "lookup", "shop.bot:get_order"),
        ("agent", "answer", "shop.bot:answer"),
        ("evaluator", "status", "tools/evals.py:status"),
        ("evaluator", "polite", "tools/evals.py:kind"),
        ("evaluator", "max_tool_calls", "tools/evals.py:few"),
    ]


def test_a_file_needs_no_collector_and_its_holdout_is_left_out(project):
    project({"bot.py": AGENT, "evals.py": EVALS})
    shown = [failed(OPEN[0], text="lookup"), failed(OPEN[1], "polite"), failed(OPEN[2], "unknown")]
    Path("my cases.jsonl").write_bytes(dump_cases([*shown, failed(HELD[0], "SECRET", "SECRET", "SECRET")]))
    text, gaps = write_brief(Request("my cases.jsonl"), 16_000)
    flags = "--task bot:answer --evaluator evals:kind --evaluator evals:status --replay --no-holdout"
    assert command(text) == f"spanloop run 'my cases.jsonl' {flags}"
    assert "code: agent answer in bot.py:6\ncode: tool get_order in bot.py:4" in text
    assert "SECRET" not in text and "A holdout of 1 more case" in text
    assert len(gaps) == 1 and "lacks 1 evaluator" in text

    Path("held.jsonl").write_bytes(dump_cases([failed(HELD[0])]))
    with pytest.raises(ValueError, match="no cases outside its holdout of 1"):
        write_brief(Request("held.jsonl"), 16_000)


def test_every_rule_of_a_shared_evaluator_is_in_the_command_and_a_tools_output_is_not_the_agents(project):
    rules = "".join(f'[[rules]]\nname = "{name}"\nevaluator = "evals:status"\nlevel = "span"\n' for name in "ab")
    project({"bot.py": AGENT, "evals.py": EVALS, "spanloop.toml": rules})
    of_tool = {"evaluator": "status", "span_kind": "tool", "span_name": "lookup"}
    cases = [failed(OPEN[n], text="lookup", failures=[of_tool | {"rule": rule}]) for n, rule in enumerate("ab")]
    Path("cases.jsonl").write_bytes(dump_cases(cases))
    text, gaps = write_brief(Request("cases.jsonl"), 16_000)
    assert "--rule a --rule b --replay" in command(text) and not gaps
    assert "output of the judged tool: lookup" in text and "\noutput:" not in text


def test_a_trace_cannot_choose_what_the_command_runs(project, api):
    project({"bot.py": AGENT})
    trace_id = new_trace_id()
    api.send(agent(trace_id, attributes={"code.function.name": "builtins.print", "code.file.path": "/srv/builtins.py"}))
    cases = [failed(OPEN[0], "builtins:print", trace_id=trace_id), failed(OPEN[1], trace_id="0" * 32)]
    api.post("/datasets/d/cases", {"cases": [case.to_json() for case in cases]})
    text, gaps = write_brief(Request("d", api.url), 16_000)
    assert "--task MODULE:FUNCTION --evaluator MODULE:NAME" in command(text) and len(gaps) == 2
    assert "code: agent builtins.print in /srv/builtins.py" in text and "builtins" not in outside_fences(text)

    text, gaps = write_brief(Request("d", api.url, "bot:answer", ["checks.valid_json"]), 16_000)
    assert "--task bot:answer --evaluator checks.valid_json" in command(text) and not gaps
