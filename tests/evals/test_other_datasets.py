"""Datasets that other tools wrote. tests/fixtures/datasets/README.md says where each file came from."""

import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from spanloop_evals import Case, checks, run_experiment
from spanloop_evals._calibration.label_files import LabelFile
from spanloop_evals._cases import dump_cases, read_cases, read_dataset

FILES = Path(__file__).parent.parent / "fixtures" / "datasets"
ANSWERS = {"Where is order A?": "It has not shipped.", "What does delivery cost?": "5 euros", "Hello": "Hi"}


def knows_all(question=None, user_input=None):
    return ANSWERS[question or user_input]


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="cases.csv"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return saved


@pytest.mark.parametrize("path", sorted(set(FILES.iterdir()) - {FILES / "README.md"}), ids=lambda path: path.name)
def test_a_right_agent_passes_each_tools_dataset_and_a_wrong_one_fails_it(path):
    cases = read_cases(path)
    for task, outcome in ((knows_all, "pass"), (lambda question=None, user_input=None: "25 euros", "fail")):
        run = run_experiment(cases, task, [checks.expected_answer()]).run
        assert [result.outcome for trial in run.trials for result in trial.results] == [outcome] * 2


def test_conversations_tools_and_documents_come_along():
    first, second = read_cases(FILES / "adk-camel.json")
    assert (first.id, first.context.user_id, first.context.metadata) == ("where", "u1", {"plan": "pro"})
    assert (second.input, second.turns) == ("Hello", ["What does delivery cost?"])
    assert read_cases(FILES / "adk.evalset.json") == [first, second]
    for name in ("deepeval.json", "deepeval.csv", "adk.evalset.json"):
        assert read_cases(FILES / name)[0].expected["tools"] == ["get_order"]
    assert read_cases(FILES / "deepeval.json")[0].context.metadata["context"][0] == "Orders ship in two days."
    assert read_cases(FILES / "ragas.csv") == read_cases(FILES / "ragas.jsonl")
    assert read_cases(FILES / "pandas.csv") == read_cases(FILES / "pandas-split.json")


@pytest.mark.parametrize(
    ("row", "as_released"),
    [
        ({"question": "q", "answer": "a"}, Case(input={"question": "q"}, context={"metadata": {"answer": "a"}})),
        ({"input": "q", "target": "a"}, Case(input="q", context={"metadata": {"target": "a"}})),
        ({"input": "q", "expectedOutput": "a"}, Case(input="q", expected={"output": "a"})),
    ],
)
def test_a_file_that_loaded_before_keeps_its_fields_and_its_id(saved, row, as_released):
    [case] = read_cases(saved(row, "c.jsonl"))
    assert (case.id, case.input, case.context) == (as_released.id, as_released.input, as_released.context)
    assert case.expected == {**(as_released.expected or {}), "answer": "a"}


def test_the_agents_own_answer_is_never_taken_for_the_reference(saved):
    cases = read_cases(saved("question,answer,ground_truth\nq1,wrong,right\nq2,wrong,\n"))
    assert [case.expected for case in cases] == [{"answer": "right"}, None]
    read = read_dataset(saved("user_input,response\nq,wrong\n"), None, None, None)
    assert (
        read.expects_nothing
        and read.placement() == "user_input → input.user_input; response → context.metadata.response"
    )
    assert read_cases(saved("question,answer\nq,a\n"), columns={"answer": ""})[0].expected is None


def test_promptfoos_assertions_become_what_they_expect(saved):
    text = "city,context,__expected1,__expected2,__metadata:topic\n"
    text += 'Rome,c,"contains-all: a, b",llm-rubric: kind,x\nOslo,,note: 4,,\n'
    first, second = read_cases(saved(text))
    assert (first.input, first.context.metadata) == ({"city": "Rome", "context": "c"}, {"topic": "x"})
    assert first.expected["facts"] == ["a", "b"] and first.expected["assertions"][1] == {
        "type": "llm-rubric",
        "value": "kind",
    }
    assert second.expected["answer"] == "note: 4"
    [case] = read_cases(saved("city,__expected\nRome,not-contains: Paris\n"))
    assert "answer" not in case.expected


def test_an_item_with_names_of_its_own_is_the_input_and_the_reference(saved):
    [case] = read_cases(saved({"item": {"ticket_text": "It broke", "correct_label": "Hardware"}}, "c.jsonl"))
    assert (case.input, case.expected) == ({"ticket_text": "It broke"}, {"answer": "Hardware"})


def test_our_own_csv_survives_a_spreadsheet_and_keeps_text_that_looks_like_a_list(saved):
    cases = [Case(id="a", input={"question": "['not', 'a list']"}, expected={"output": "x"})]
    text = dump_cases(cases, "csv").decode()
    assert '"true"' in text and read_cases(saved(text.replace('"true"', "TRUE"))) == cases


def test_a_workbook_reads_under_a_title_and_names_the_sheets_it_left(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these tests"])
    for title in ("March", "April"):
        sheet = book.create_sheet(title)
        for row in (["Golden set"], [], ["Question", "Expected answer"], ["Sum?", 0.1 + 0.2], [], ["Count?", 5.0]):
            sheet.append(row)
    book.save(tmp_path / "c.xlsx")
    read = read_dataset(tmp_path / "c.xlsx", None, None, None)
    assert [case.expected for case in read.cases] == [{"answer": "0.3"}, {"answer": "5"}]
    assert "'March', and not 'April'" in read.remarks()[0]


def test_parquet_reads_as_its_rows(tmp_path):
    pd.DataFrame([{"question": "q", "answers": ["a", "b"]}]).to_parquet(tmp_path / "c.parquet")
    assert read_cases(tmp_path / "c.parquet")[0].expected == {"answer": ["a", "b"]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.xlsx", "question\nq\n", "not an Excel workbook"),
        ("c.parquet", "question\nq\n", "cannot read .*c.parquet"),
        ("c.yaml", "- vars: [", "cannot read .*c.yaml.*line 1"),
        ("c.json", '{"eval_cases": [{"eval_id": "a", "conversation_scenario": {}}]}', "item 1: .*simulated user"),
        ("c.json", '{"data": [1]}', "item 1: a row must be an object"),
    ],
)
def test_a_file_that_is_not_what_it_is_called_says_so(saved, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_cases(saved(text, name))


def test_labels_know_the_same_column_names(saved):
    path = saved("user_input,response,ground_truth,retrieved_contexts,label\nq,a,r,\"['one', 'two']\",pass\n")
    [item], _ = LabelFile(path).texts()
    assert (item.subject.input, item.subject.output, item.subject.expected) == ("q", "a", "r")
    assert [document.content for document in item.subject.trace.documents] == ["one", "two"]
