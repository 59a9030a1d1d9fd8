import csv
import io
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloop_evals import Case, Evaluator, Span, Trace
from spanloop_evals._cases.files import dataset_of, header_names, read_cases
from spanloop_evals._cases.from_trace import case_from_trace
from spanloop_evals._cases.model import case_line, dataset_version, diff_cases, filter_cases, parse_case
from spanloop_evals._cases.writing import dump_cases
from spanloop_evals._data.tables import parse_table
from spanloop_evals._evaluation.loader import LoadError, load, load_evaluator

FULL = {
    "id": "order-status-001",
    "input": {"question": "Where is order A?"},
    "expected": {"answer": "...", "facts": {"status": "pending"}, "tools": ["get"], "sources": [], "write_count": 0},
    "limits": {"tool_calls": 4, "duration_seconds": 30},
    "fixture_version": "orders-v1",
    "tags": ["orders"],
    "difficulty": "easy",
    "context": {"user_id": "u1", "session_id": "s1", "metadata": {}},
    "replayable": True,
    "format": 1,
    "recorded_tools": [
        {"name": "get", "arguments": {"order_id": "A"}, "result": None},
        {"name": "get", "arguments": {}, "error": "gone"},
    ],
    "source": {"trace_id": "t", "output": "It has shipped.", "failures": [{"evaluator": "e", "category": "factual"}]},
}
GOLDEN = 'query,expected_answer,expected_tools,expected_sources\n"Where, then?","Line 1\nLine 2","get, verify",faq.md\n'
GOLDEN_CASE = Case(
    input={"query": "Where, then?"},
    expected={"answer": "Line 1\nLine 2", "tools": ["get", "verify"], "sources": ["faq.md"]},
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="cases.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cases(tmp_path / name, **options)

    return read


def test_a_case_keeps_its_json_form():
    assert json.loads(case_line(parse_case(FULL))) == FULL


def test_identity_follows_the_content_and_not_the_labels():
    case = Case(input={"a": 1, "b": 2}, expected="x")
    assert case.id == Case(input={"b": 2, "a": 1}, expected="x", tags=["t"], context={"metadata": {}}).id
    others = [Case(input=case.input, expected="y"), Case(input=case.input, expected="x", limits={"tool_calls": 1})]
    assert len({one.content_hash for one in [case, *others]}) == 3


def test_versions_and_diffs():
    a, b, c = (Case(id=id, input=1) for id in "abc")
    edited = Case(id="b", input=True, tags=["t"])
    assert dataset_version([a, b]) == dataset_version([b, a]) != dataset_version([a, edited])
    diff = diff_cases([a, b], [edited, c])
    assert (diff.added, diff.removed, diff.changed, diff.unchanged) == (["c"], ["a"], {"b": ["input", "tags"]}, 0)


def test_filters():
    cases = [parse_case(FULL), *(Case(input=n) for n in range(200))]
    assert filter_cases(cases, tags=["Orders", "x"], difficulties=["easy"], categories=["factual"]) == cases[:1]
    assert filter_cases(cases, tags=["orders"], difficulties=["hard"]) == []
    held, rest = filter_cases(cases, holdout=True), filter_cases(cases, holdout=False)
    assert 40 < len(held) < 80 and len(held) + len(rest) == len(cases)


@pytest.mark.parametrize(
    "text",
    [
        GOLDEN,
        "Input: customer questions\n" + GOLDEN,
        "\ufeff" + GOLDEN.replace("\n", "\r\n"),
        'Golden "set\nExported,today\n\n' + GOLDEN + ",,,\n  \n",
        GOLDEN.replace("query,expected_answer", " Query , Expected Answer"),
        *(
            mark.join(["query", "expected_answer", "expected_tools", "expected_sources\nWhere, then?"])
            + mark.join(["", '"Line 1\nLine 2"', '"[""get"", ""verify""]"', "faq.md"])
            for mark in ";\t"
        ),
    ],
)
def test_a_golden_set_reads_however_it_was_saved(read, text):
    assert read(text) == [GOLDEN_CASE]


def test_golden_columns_read_from_json_too(read):
    row = {"query": "Where, then?", **{f"expected_{key}": value for key, value in GOLDEN_CASE.expected.items()}}
    assert read("\ufeff" + json.dumps(row) + "\r\n\r\n", "c.jsonl") == [GOLDEN_CASE]
    assert read(json.dumps([row], indent=2), "c.json") == [GOLDEN_CASE]
    assert read('{"input": "a\u2028b"}', "c.jsonl")[0].input == "a\u2028b"


def test_cells_stay_text_unless_the_column_says_json(read):
    (case,) = read(f"input.a,input.b,input.orderId,input.n:json,input.e,Note\n007,null,[1],7,,{'x' * 200_000}\n")
    assert case.input == {"a": "007", "b": "null", "orderId": "[1]", "n": 7}
    assert len(case.context.metadata["note"]) == 200_000
    assert [case.input for case in read('input\n[urgent] hi\n"{""a"": 1}"\n')] == ["[urgent] hi", {"a": 1}]


def test_columns_can_be_mapped_or_dropped(read):
    columns = {"frage": "input.question", "Antwort": "expected.answer", "source": ""}
    (case,) = read("Frage;Antwort;source\nWo?;Hier;x\n", columns=columns)
    assert (case.input, case.expected, case.source) == ({"question": "Wo?"}, {"answer": "Hier"}, None)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    data = "input\ncafé\n".encode(encoding)
    with pytest.raises(ValueError, match="not UTF-8"):
        read(data)
    assert read(data, encoding=encoding)[0].input == "café"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.csv", "a,b\n1,2\n", "no header.*'a,b / 1,2'"),
        ("c.csv", 'query\n"a\nb"\nx,y\n', "line 4: the cell 'y' has no header"),
        ("c.csv", 'query\nok\n"open\nmore\n', "line 3: this is not valid CSV"),
        ("c.csv", "query,Query\n1,2\n", "two columns are called 'query'"),
        ("c.csv", "query,expected\nq,1\n,2\n", "line 3: there is no input"),
        ("c.csv", "query,limits.tool_calls\nq,many\n", "line 2: limits.tool_calls.*'many'"),
        ("c.csv", "query,expected,expected_answer\nq,1,2\n", "both give"),
        ("c.jsonl", '{"input": 1}\n{"input": \n', "line 2: this is not valid JSON"),
        ("c.jsonl", '{"input": 1, "format": 2, "novel": 1}', "format 2.*upgrade"),
        ("c.jsonl", '{"input": 1, "expcted": 1}', "meant to be 'expected'"),
        ("c.jsonl", '```json\n{"input": 1}\n```', "line 1.*remove the Markdown fence"),
        ("c.jsonl", '{"input": 1}\n// checked\n', "line 2.*JSON has no comments"),
        ("c.json", '[{"input": 1},\n]', "comma"),
        ("c.jsonl", '{"input": NaN}', "NaN"),
        ("c.jsonl", '{"input": 1e999}', "line 1"),
        ("c.jsonl", '{"input": "\\ud83e"}', "surrogate"),
        ("c.jsonl", '{"input": 1, "input": 2}', "appears twice"),
        ("c.jsonl", '{"id": "a", "input": 1}\n{"id": "a", "input": 2}', "line 2: the id 'a'.*line 1"),
        ("c.json", "[1]", "item 1: a row must be a JSON object"),
        pytest.param("c.jsonl", '{"input": ' + "[" * 400 + "]" * 400 + "}", "nested too deeply", id="deep"),
        pytest.param("c.jsonl", '{"input": ' + "[" * 100_000, "line 1", id="deeper"),
    ],
)
def test_a_bad_row_is_named(read, name, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, name)


def test_repeated_rows_without_ids_are_all_kept(read):
    first, second = read("input\nsame\nsame\n")
    assert second.id == f"{first.id}-2" and first.content_hash == second.content_hash


texts = st.text(max_size=6) | st.sampled_from(["=1+1", "'=x", "-5", "@a", " +x", "007", "null", "{}", "a|b\r\n", "id"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
objects = values | st.dictionaries(st.sampled_from(["answer", "tools", "facts", "a_b", "aB"]), values, max_size=3)
cases = st.builds(Case, id=texts, input=objects, expected=objects, tags=st.lists(texts, max_size=2), difficulty=texts)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(cases, max_size=3, unique_by=lambda case: case.id))
def test_every_format_round_trips_in_order_and_no_cell_is_a_formula(cases):
    for form in ("jsonl", "json", "tsv", "csv"):
        data = dump_cases(cases, form)
        assert data == dump_cases(reversed(cases), form)
        again = dataset_of(parse_table(data, f"c.{form}", header=header_names())).cases
        assert dump_cases(again) == dump_cases(cases)
    cells = [cell for row in csv.reader(io.StringIO(data.decode("utf-8-sig"))) for cell in row]
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)


def test_a_full_case_round_trips_through_a_spreadsheet(tmp_path):
    (tmp_path / "c.csv").write_bytes(dump_cases([parse_case(FULL)], "csv"))
    assert read_cases(tmp_path / "c.csv") == [parse_case(FULL)]


def trace_of(id, question, marks=()):
    def span(span_id, parent_id, kind, **fields):
        return Span(trace_id=id, span_id=span_id, parent_id=parent_id, kind=kind, name=span_id, **fields)

    raised = [{"name": "exception", "attributes": {"exception.type": "KeyError", "exception.message": "B"}}]
    spans = [
        span("http", None, "other", input="POST /"),
        span("agent", "http", "agent", input={"question": question}, attributes=dict.fromkeys(marks, True)),
        span("get", "agent", "tool", input={"id": "A"}, output={"ok": True}),
        span("inner", "get", "tool"),
        span("lose", "agent", "tool", input={"id": "B"}, error="KeyError: B", events=raised),
    ]
    return Trace(trace_id=id, root_span_id="http", output="Shipped", session_id="s", spans=spans)


def test_a_failure_in_mid_session_becomes_a_conversation():
    trace = trace_of("t2", "Order A")
    failure = {"evaluator": "e", "version": "1", "outcome": "fail"}
    case = case_from_trace(trace, [failure], trace.spans[2], [trace_of("t1", "Hello")])
    assert case.id == case_from_trace(trace).id
    assert (case.input, case.turns, case.expected) == ({"question": "Hello"}, [{"question": "Order A"}], None)
    assert case.replayable and case.context.session_id == "s"
    assert case.to_json()["recorded_tools"] == 2 * [
        {"name": "get", "arguments": {"id": "A"}, "result": {"ok": True}},
        {"name": "lose", "arguments": {"id": "B"}, "error": "B", "error_type": "KeyError"},
    ]
    assert (case.source.span_id, case.source.failures[0].span_name) == ("get", "get")


@pytest.mark.parametrize("mark", ["cut", "redacted"])
def test_a_changed_input_is_not_replayable(mark):
    case = case_from_trace(trace_of("t", "x", [f"spanloop.input.{mark}"]))
    assert (case.replayable, case.source.unreplayable_reason) == (False, f"the input was {mark}")


def test_the_loader_finds_modules_and_built_ins_and_explains_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "loaded_evals.py").write_text("limit = 3\ndef short(output):\n    return len(output) < limit\n")
    (tmp_path / "broken_evals.py").write_text("import no_such_dependency\n")
    assert load("loaded_evals:limit", tmp_path) == load("loaded_evals.py:limit", tmp_path) == 3
    assert load_evaluator("loaded_evals:short", tmp_path).name == "short"
    assert isinstance(load_evaluator("checks.valid_json"), Evaluator)
    for spec, message in {
        "loaded_evals": "must be module:attribute",
        "loaded_evals:shrot": "did you mean 'short'",
        "loaded_evals:limit": "not an evaluator",
        "absent.evals:x": "there is no module 'absent.evals'",
        "broken_evals:x": "raised ModuleNotFoundError.*no_such_dependency",
    }.items():
        with pytest.raises(LoadError, match=message):
            load_evaluator(spec, tmp_path)
