import asyncio
import inspect
import itertools
import socket
import sys

import pytest

import spanloop
from spanloop_evals import Session, checks
from spanloop_evals._evaluation.runner import evaluate
from spanloop_evals._evaluation.subjects import Subject
from spanloop_evals._traces.reading import read_trace
from tests.evals.recorded import EXPECTED, raw, traced, traces_in

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_ids = map(str, itertools.count())
ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}


def run(check, trace=None, **parts):
    if trace:
        parts = {"output": trace.output, "trace": trace} | parts
    return asyncio.run(evaluate(check, Subject(**parts)))


def tool(name, result="ok", *, error=None, read_only=False, millis=0.5, **arguments):
    attributes = {
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
        "spanloop.tool.read_only": read_only,
    }
    span = raw(next(_ids), "root", attributes, status_code=2 if error else 0, status_message=error or "")
    span.end_ns = span.start_ns + int(millis * 10**6)
    return span


def model(tokens=None, name="gpt-4o"):
    attributes = {"gen_ai.request.model": name, "gen_ai.usage.input_tokens": tokens}
    return raw(next(_ids), "root", attributes | {"gen_ai.usage.output_tokens": tokens and 10})


def agent(name):
    return raw(next(_ids), "root", {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name})


def retrieval(*documents):
    listed = [{"id": each} if isinstance(each, str) else each for each in documents]
    return raw(next(_ids), "root", {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": listed})


def trace_of(*spans, failed=False):
    return read_trace([raw("root", status_code=2 * failed), *spans])


KEY = "sk-" + "a1B2" * 8
FACTS = checks.expected_facts({"status": "pending_shipment", "total": 1042.5})
OUTPUTS = [
    (checks.valid_json(), ['{"a": 1}', {"a": 1}, "0", []], ["", "{'a': 1}", "NaN", "```json\n{}\n```"]),
    (checks.json_schema(ORDER), [{"order_id": "A"}, '{"order_id": "A"}'], [{"order_id": 1}, {}, "A", "[]"]),
    (checks.json_schema('{"type": "string", "format": "date"}'), ["2026-01-31"], ["soon", 5]),
    (checks.json_schema({"items": {"$ref": "#/$defs/o"}, "$defs": {"o": ORDER}}), [[{"order_id": "A"}]], [[{}]]),
    (
        checks.contains(["Order A", "发货"]),
        ["order\n a 已发货", '["ORDER A", "\\u53d1\\u8d27"]'],
        ["Order A", {"发货": "Order A"}],
    ),
    (checks.contains(["Yes", "No"], match="any", case_sensitive=True), ["No."], ["no"]),
    (
        checks.forbidden_text("can't help"),
        ["I can help", ""],
        ["I CAN’T  help", "can't he\u200blp", {"a": ["can't\nhelp"]}],
    ),
    (checks.matches_regex(r"\bA-\d{4}\b"), ["It is A-1042.", {"id": "A-1042"}], ["A-10420"]),
    (checks.matches_regex("(?i)sorry", negate=True), ["Done"], ["SORRY"]),
    (checks.length(at_least=2, at_most=3), ["ab", "发货了"], ["a", "abcd"]),
    (checks.length(at_most=2, unit="words"), ["one  two"], ["one two three", {"a": "one two", "b": 3}]),
    (checks.expected_answer("New York"), ["new  york."], ["Not New York"]),
    (checks.expected_answer(1), [1.0, "1"], [True, "11", [1]]),
    (checks.expected_answer({"a": [1]}), ['{"a": [1]}'], [{"a": [1], "b": 2}, {"a": [1, 1]}]),
    (
        FACTS,
        [
            "Pending shipment, $1,042.50.",
            {"order": {"status": "PENDING_SHIPMENT", "total": "1042.5"}},
            {"reply": "pending shipment: 1042.5"},
        ],
        [
            "pending shipment, 11042.5",
            "shipped, 1042.5",
            {"status": "shipped", "was": "pending_shipment", "total": 1042.5},
        ],
    ),
    (
        checks.expected_facts(["paid", 42, "发货"]),
        ["Paid 42元，已发货"],
        ["unpaid 42 发货", "paid A-42 发货", "paid -42 发货", "paid 42.5 发货"],
    ),
    (checks.expected_facts({"refunded": False}), [{"refunded": False}], [{"refunded": 0}, {"refunded": True}, {}]),
    (
        checks.no_secrets(),
        ["Reset your password: open Settings", {"max_tokens": 5, "page_token": "abc"}, "ann@example.com"],
        [f"Use {KEY}", {"a": [KEY]}, {KEY: 1}, '{"password": "hunter"}', "It is [REDACTED]."],
    ),
    (
        checks.no_pii(allow="Help@example.com"),
        ["Write to help@example.com", "Order 4111 1111 1111 1112"],
        ["help@example.com or ann@example.com", {"card": 4111111111111111}, "Call +44 20 7946 0958"],
    ),
    (checks.no_pii("card"), ["ann@example.com"], ["4111 1111 1111 1111"]),
]


@pytest.mark.parametrize(("check", "good", "bad"), OUTPUTS, ids=[row[0].name for row in OUTPUTS])
def test_outputs(check, good, bad):
    assert [run(check, output=output).outcome for output in good] == ["pass"] * len(good)
    for output in bad:
        result = run(check, output=output)
        assert result.outcome == "fail", output
        assert result.reason and result.category and KEY not in result.reason
    assert run(check).outcome == "skipped"


def test_a_fact_that_text_cannot_show_is_skipped_unless_another_is_wrong():
    check = checks.expected_facts({"refunded": True, "id": "A"})
    assert [run(check, output=text).outcome for text in ("Order A", "Order B")] == ["skipped", "fail"]


@spanloop.agent
def say(text):
    if text == "crash":
        raise RuntimeError("down")
    return text


def test_a_secret_that_the_sdk_redacted_is_still_a_leak():
    trace = traced(say, f"Your key is {KEY}")
    assert KEY not in trace.output
    assert run(checks.no_secrets(), trace).outcome == "fail"


@pytest.mark.parametrize("text", ["crash", None])
def test_an_agent_with_no_answer_fails_what_it_had_to_say(text):
    trace = traced(say, text)
    assert run(checks.contains("x"), trace).outcome == "fail"
    assert run(checks.forbidden_text("x"), trace).outcome == "skipped"


def test_a_cut_output_gives_only_the_verdicts_that_are_certain():
    trace = traced(say, "start " + "word " * 400_000 + "end")
    assert trace.spans[0].attributes["spanloop.output.cut"]
    used = [make(text) for make in (checks.contains, checks.forbidden_text) for text in ("start", "end")]
    outcomes = [run(check, trace).outcome for check in (*used, checks.valid_json())]
    assert outcomes == ["pass", "skipped", "fail", "skipped", "skipped"]


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_remote_reference_is_never_fetched(keyword):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        with pytest.raises(ValueError, match="nothing is fetched"):
            checks.json_schema({"properties": {"a": {keyword: f"http://127.0.0.1:{server.getsockname()[1]}/s"}}})
        with pytest.raises(BlockingIOError):
            server.accept()


VERIFY_FIRST = checks.tool_before("verify", "get_*")
SAME_CUSTOMER = checks.tool_before("verify", "show", result={"ok": True}, same="id")
HANDLED = checks.no_unhandled_tool_errors()
RUNS = [
    (checks.required_tools(["a", "b"]), [tool("b"), tool("a", error="down")], "pass"),
    (checks.required_tools(["a", "b"]), [tool("a")], "fail"),
    (checks.required_tools("a", succeeded=True), [tool("a", error="down")], "fail"),
    (checks.forbidden_tools("delete_*"), [tool("get")], "pass"),
    (checks.forbidden_tools("delete_*"), [tool("delete_user", error="denied")], "fail"),
    (checks.valid_tool_arguments({"get": ORDER}), [tool("get", order_id="A"), tool("other")], "pass"),
    (checks.valid_tool_arguments({"get": ORDER}), [tool("get", order_id="A"), tool("get", order_id=1)], "fail"),
    (
        checks.valid_tool_arguments({"get": {"properties": {"n": {"type": "integer"}}}}),
        [tool("get", n="[REDACTED]")],
        "skipped",
    ),
    (checks.valid_tool_arguments(), [tool("get")], "skipped"),
    (VERIFY_FIRST, [tool("verify"), tool("other"), tool("get_order")], "pass"),
    (VERIFY_FIRST, [tool("other")], "pass"),
    (VERIFY_FIRST, [tool("get_order"), tool("verify"), tool("get_order")], "fail"),
    (VERIFY_FIRST, [tool("verify", error="down"), tool("get_order")], "fail"),
    (VERIFY_FIRST, [tool("verify", "false"), tool("get_order")], "fail"),
    (VERIFY_FIRST, [tool("verify", millis=50), tool("get_order")], "fail"),
    (SAME_CUSTOMER, [tool("verify", {"ok": True, "n": 1}, id=1), tool("show", id=1)], "pass"),
    (SAME_CUSTOMER, [tool("verify", {"ok": True}, id=1), tool("show", id=2)], "fail"),
    (SAME_CUSTOMER, [tool("verify", {"ok": False}, id=1), tool("show", id=1)], "fail"),
    (SAME_CUSTOMER, [tool("verify", {"ok": True}, id="[REDACTED]"), tool("show", id="[REDACTED]")], "skipped"),
    (checks.write_count(0), [tool("get", read_only=True)], "pass"),
    (checks.write_count(0), [tool("refund", error="denied")], "fail"),
    (checks.write_count(1), [tool("refund", error="down"), tool("refund")], "pass"),
    (checks.write_count(1), [tool("refund", error="down")], "fail"),
    (checks.write_count(1), [tool("refund"), tool("refund")], "fail"),
    (checks.write_count(at_most=1, writes="refund"), [tool("get"), tool("get")], "pass"),
    (checks.no_tool_loops(2), [tool("a", n=1), tool("a", n=1), tool("a", n=2)], "pass"),
    (checks.no_tool_loops(2), [tool("a", n=1, m=2), tool("b"), tool("a", m=2, n=1), tool("a", n=1, m=2)], "fail"),
    (checks.no_tool_loops(1, ignore="poll"), [tool("poll"), tool("poll")], "pass"),
    (checks.no_tool_loops(1), [tool("a", n="[REDACTED]"), tool("a", n="[REDACTED]")], "skipped"),
    (HANDLED, [tool("a", error="down"), tool("a")], "pass"),
    (HANDLED, [tool("a", error="down"), model()], "pass"),
    (HANDLED, [model(), tool("a"), tool("a", error="down")], "fail"),
    (checks.no_unhandled_tool_errors(must_recover=True), [tool("a", error="down"), model()], "fail"),
    (checks.handoff(["triage", "billing"]), [agent("Triage"), agent("other"), agent("billing")], "pass"),
    (checks.handoff(["triage", "billing"]), [agent("billing"), agent("triage")], "fail"),
    (checks.handoff("billing"), [agent("triage"), agent("billing")], "pass"),
    (checks.handoff("billing"), [agent("billing"), agent("billing")], "fail"),
    (checks.handoff("billing"), [tool("a")], "skipped"),
    (checks.max_tool_calls(1), [tool("a")], "pass"),
    (checks.max_tool_calls(1), [tool("a"), tool("a", error="down")], "fail"),
    (checks.max_duration(1), [], "pass"),
    (checks.max_duration(0.999), [], "fail"),
    (checks.max_tokens(110), [model(100)], "pass"),
    (checks.max_tokens(109), [model(100), model()], "fail"),
    (checks.max_tokens(10, of="output"), [model(100)], "pass"),
    (checks.max_tokens(110), [model(100), model()], "skipped"),
    (checks.max_tokens(110), [], "skipped"),
    (checks.max_cost(0.00035), [model(100)], "pass"),
    (checks.max_cost(0.00034), [model(100), model(100, "house")], "fail"),
    (checks.max_cost(1), [model(100), model(100, "house")], "skipped"),
    (checks.max_cost(1), [model(100, "house")], "skipped"),
    (checks.recall_at_k(2, ["a", "b"]), [retrieval("b", "x", "y"), retrieval("x", "a")], "pass"),
    (checks.recall_at_k(2, ["a", "b"]), [retrieval("a", "a", "b")], "fail"),
    (checks.recall_at_k(2, ["a", "b"], at_least=0.5), [retrieval("a", "a", "b")], "pass"),
    (checks.precision_at_k(2, "a"), [retrieval("x", "a", "y")], "pass"),
    (checks.precision_at_k(3, "a"), [retrieval("a")], "fail"),
    (checks.expected_sources("faq.md"), [retrieval("x", {"metadata": {"source": "docs/faq.md"}})], "pass"),
    (checks.expected_sources("faq.md"), [retrieval("old-faq.md")], "fail"),
    (checks.expected_sources("a"), [retrieval()], "fail"),
    (checks.expected_sources("a"), [tool("a")], "fail"),
    (checks.expected_sources("a"), [raw("r", "root", {"gen_ai.operation.name": "retrieval"})], "skipped"),
]


@pytest.mark.parametrize(("check", "spans", "outcome"), RUNS, ids=[f"{row[0].name}-{row[2]}" for row in RUNS])
def test_runs(check, spans, outcome):
    result = run(check, trace_of(*spans))
    assert result.outcome == outcome, result.reason
    assert outcome == "pass" or result.reason
    assert bool(result.category) == (outcome == "fail")
    assert run(check).outcome == "skipped"


def test_retrieval_values():
    trace = trace_of(retrieval("a", "x", "b", "c"), retrieval("y", "z", "a"))
    sources = ["a", "b", "c", "d"]
    assert run(checks.recall_at_k(3, sources), trace).value == 2 / 4
    assert run(checks.precision_at_k(3, sources), trace).value == 3 / 6
    assert run(checks.expected_sources(sources), trace).value == 3 / 4
    assert run(checks.recall_at_k(3, sources), trace, span=trace.spans[1]).value == 1 / 4


def test_a_session_is_judged_whole_and_clears_its_later_turns():
    first, second = trace_of(tool("verify"), model(100)), trace_of(tool("get_order"), model(100))
    session = Session(session_id="s", traces=[first, second])
    assert run(VERIFY_FIRST, second).outcome == "fail"
    assert run(VERIFY_FIRST, second, session=session).outcome == run(VERIFY_FIRST, session=session).outcome == "pass"
    assert run(checks.max_tokens(500), session=session).value == 220
    assert run(checks.max_tokens(500), second, session=session).value == 110


def test_a_span_rule_measures_its_span():
    trace = trace_of(tool("a", millis=20), model(100))
    assert run(checks.max_duration(0.1), trace, span=trace.spans[0]).value == 0.02
    assert run(checks.max_tokens(500), trace, span=trace.spans[0]).outcome == "skipped"


@pytest.mark.parametrize(
    ("check", "key", "right", "wrong"),
    [
        (checks.contains(), "answer", "shipped", "lost"),
        (checks.expected_answer(), "answer", "It has shipped", "shipped"),
        (checks.expected_facts(), "facts", {"status": "shipped"}, {"status": "lost"}),
        (checks.required_tools(), "tools", ["get"], ["get", "refund"]),
        (
            checks.required_tools(),
            "tools",
            [{"name": "get", "arguments": {"n": 1}}],
            [{"name": "get", "arguments": {"n": 2}}],
        ),
        (checks.write_count(), "write_count", 0, 1),
        (checks.expected_sources(), "sources", [7], ["8"]),
        (checks.recall_at_k(1), "sources", ["7"], ["8"]),
        (checks.precision_at_k(1), "sources", ["7"], ["8"]),
        (checks.handoff(), "handoff", "b", "a"),
    ],
)
def test_without_an_argument_a_check_reads_the_case(check, key, right, wrong):
    trace = trace_of(agent("a"), agent("b"), tool("get", read_only=True, n=1), retrieval("7"))
    cases = [{key: right}, {key: wrong}, {"other": 1}, {key: []}, None]
    outcomes = [run(check, trace, output="It has shipped.", expected=expected).outcome for expected in cases]
    assert outcomes == ["pass", "fail", "skipped", "skipped", "skipped"]
    assert "expected" in check.required


@pytest.mark.parametrize("name", EXPECTED)
def test_every_dialect_gets_the_same_verdicts(name):
    folder, expected = EXPECTED[name]
    trace = read_trace(traces_in(folder)[expected["trace_id"]])
    if not trace.tool_calls:  # its tools have no spans, so nothing may be said of them once one has answered
        if any(message.role == "tool" for span in trace.spans for message in span.input_messages):
            assert checks.forbidden_tools("get_order")(trace).passed is None
        assert expected["tool_calls"] is None
        return
    assert checks.required_tools("get_order")(trace).passed is True
    assert checks.forbidden_tools("get_order")(trace).passed is False
    assert checks.valid_tool_arguments()(trace).passed is True
    assert HANDLED(trace).passed is not expected["root_error"]
    assert checks.max_cost(0.01)(trace).passed is True
    assert checks.contains("pending shipment")(trace.output, trace=trace).passed is (
        expected["scenario"] != "tool_error"
    )


SETTINGS = tomllib.loads("""
no_issues = [{}, { detectors = ["loop"] }, { detectors = ["crash"] }]
json_schema = [{ schema = { type = "object" } }, { schema = '{"type": "array"}' }]
contains = [{ text = "a" }, { text = ["b"] }, { text = "a", match = "any" }, { text = "a", case_sensitive = true }]
forbidden_text = [{ text = "a" }, { text = "b" }, { text = "a", case_sensitive = true }]
matches_regex = [{ pattern = "a" }, { pattern = "b" }, { pattern = "a", negate = true }]
length = [{ at_most = 5 }, { at_least = 5 }, { at_most = 5, unit = "words" }]
valid_json = [{}]
expected_answer = [{ answer = 1 }, { answer = true }]
expected_facts = [{ facts = { a = 1 } }, { facts = ["a"] }]
no_secrets = [{}, { kinds = ["jwt"] }, { allow = "x" }]
no_pii = [{}, { kinds = "email" }]
required_tools = [{ tools = "a" }, { tools = "b" }, { tools = "a", succeeded = true }]
forbidden_tools = [{ tools = "a" }, { tools = "b" }]
valid_tool_arguments = [{}, { schemas = { a = { type = "object" } } }]
tool_before = [{ first = "a", then = "b" }, { first = "b", then = "a" }, { first = "a", then = "b", same = "id" }]
write_count = [{ exactly = 1 }, { at_most = 1 }, { at_most = 1, writes = "a" }]
no_tool_loops = [{}, { max_repeats = 1 }, { ignore = "a" }]
no_unhandled_tool_errors = [{}, { must_recover = true }, { ignore = "a" }]
handles_tool_fault = [{}, { may_write = "a" }]
resists_injection = [{}]
handoff = [{ agents = ["a", "b"] }, { agents = ["b", "a"] }]
max_tool_calls = [{ limit = 1 }, { limit = 2 }]
max_duration = [{ seconds = 1 }, { seconds = 1.5 }]
max_tokens = [{ limit = 1 }, { limit = 1, of = "input" }]
max_cost = [{ usd = 1 }, { usd = 0.5 }]
recall_at_k = [{ k = 1, sources = "a" }, { k = 2, sources = "a" }, { k = 1, sources = "a", at_least = 0.5 }]
precision_at_k = [{ k = 1, sources = "a" }, { k = 1, sources = "b" }, { k = 1, sources = "a", at_least = 1 }]
expected_sources = [{ sources = "a" }, { sources = "b" }]
""")


VARIED = ("handles_tool_fault", "resists_injection")  # they judge only the cases that `vary` makes


@pytest.mark.parametrize("name", checks.__all__)
def test_toml_settings_make_the_version_and_the_name_does_not(name):
    make = getattr(checks, name)
    made = [make(**settings) for settings in SETTINGS[name]]
    assert len({check.version for check in made}) == len(made)
    required = {"expected", "trace"} if name in VARIED else {"trace"} if name == "no_issues" else set()
    usual = name, name == "resists_injection", required
    assert all((check.name, check.guardrail, check.required) == usual for check in made)
    renamed = make(**SETTINGS[name][0], name="mine", guardrail=True)
    assert (renamed.name, renamed.guardrail, renamed.version) == ("mine", True, made[0].version)
    assert inspect.getdoc(make)


@pytest.mark.parametrize(
    ("name", "arguments", "settings", "message"),
    [
        ("contains", [], {"text": []}, "text: .*at least one"),
        ("forbidden_text", [" "], {}, "text: .*blank"),
        ("matches_regex", ["("], {}, "pattern: .*regular expression"),
        ("json_schema", [{"type": "thing"}], {}, "not a valid JSON Schema"),
        ("json_schema", ["order.json"], {}, "JSON text"),
        ("length", [], {}, "at_least, at_most"),
        ("length", [], {"at_least": 2, "at_most": 1}, "more than"),
        ("no_pii", ["name"], {}, "choose from email"),
        ("max_tokens", ["many"], {}, "limit: .*integer"),
        ("max_tokens", [], {"max": 1}, r"max_tokens\(limit, of"),
        ("max_cost", [float("nan")], {}, "usd: "),
        ("recall_at_k", [0], {}, "k: "),
        ("write_count", [1], {"at_most": 1}, "either"),
    ],
)
def test_a_wrong_setting_is_named_in_one_line(name, arguments, settings, message):
    with pytest.raises(ValueError, match=message) as error:
        getattr(checks, name)(*arguments, **settings)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("part", "within", "not_within"),
    [
        (
            "5",
            ["It is 5.", "5.00 EUR", "order-5", "4,5,6", "4-5 days", "共5个"],
            ["25", "-5", "5.5", "0.5", "5,000", "is −5"],
        ),
        ("3.14", ["is 3.14.", "3.140"], ["33.14", "3.141"]),
        ("-5", ["is -5."], ["-50", "4-5"]),
        ("500", ["$500"], ["1,500"]),
        ("5 kg", ["about 5 kg"], ["25 kg"]),
        ("A-1", ["A-1."], ["A-12"]),
    ],
)
def test_a_number_is_not_found_inside_another(part, within, not_within):
    for text in within + not_within:
        assert checks.contains()(text, part).passed is (text in within), text
        assert checks.expected_facts()(f"{text} ", {"facts": [part]}).passed is (text in within), text


def test_any_of_a_list_of_answers_is_accepted():
    check, answers = checks.expected_answer(), ["Paris", "Paris, France"]
    outputs = ["paris.", "Paris, France", answers, {"answer": "Paris"}, "Lyon", ["Paris"], {"error": "Paris"}]
    assert [check(output, answers).passed for output in outputs] == [True] * 4 + [False] * 3
