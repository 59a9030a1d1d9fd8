import json
import re
import subprocess
import time

import pytest

from spanloop_collector.store.traces.scores import StoredScore, add_scores
from spanloop_evals._cases.files import read_cases
from spanloop_evals._cases.model import dataset_version
from tests.collector.online.rig import agent
from tests.collector.web.samples import Visitor
from tests.evals.runs import run_of
from tests.harness import SPANLOOP, cli, new_trace_id, span


@pytest.fixture(scope="module")
def api(module_api):
    return module_api


def put(api, name, *cases):
    return api.post(f"/datasets/{name}/cases", {"cases": cases})["dataset"]["version"]


def refusal(reply):
    return reply.status_code, reply.json()["detail"]


def test_pages_stay_on_one_version_while_the_dataset_changes(api):
    version = put(api, "paged", *({"id": f"c{n}", "input": n} for n in range(1, 6)))
    seen, cursor = [], ""
    while cursor is not None:
        page = api.get("/datasets/paged/cases", limit=2, cursor=cursor)
        seen, cursor = [*seen, *page["items"]], page["next_cursor"]
        assert page["version"] == version
        put(api, "paged", {"id": f"c{len(seen)}x", "input": "new"}, {"id": "c5", "input": f"edit {len(seen)}"})
    assert [case["input"] for case in seen] == [1, 2, 3, 4, 5]
    first = api.get("/datasets/paged/versions", limit=3)
    rest = api.get("/datasets/paged/versions", cursor=first["next_cursor"])
    assert [item["cases"] for item in first["items"] + rest["items"]] == [8, 7, 6, 5]


def test_the_history_shows_every_step_even_when_content_comes_back(api):
    added = put(api, "steps", {"id": "a", "input": 1})
    edited = api.http.patch("/api/v1/datasets/steps/cases/a", json={"expected": 2}).json()
    api.http.patch("/api/v1/datasets/steps/cases/a", json={"expected": 2})  # which changes nothing
    both = put(api, "steps", {"id": "b", "input": 3})
    removed = api.http.delete("/api/v1/datasets/steps/cases/b").json()
    steps = [edited["version"], both, edited["version"], added]

    listed, cursor = [], ""
    while cursor is not None:
        page = api.get("/datasets/steps/versions", limit=1, cursor=cursor)
        listed, cursor = [*listed, *page["items"]], page["next_cursor"]
    assert [item["version"] for item in listed] == steps
    assert (listed[0], listed[2]) == (removed, edited)
    assert [line.split()[1] for line in api.cli("dataset", "list", "steps").stdout.splitlines()[1:]] == steps

    visitor = Visitor(api)
    page = visitor.get("/datasets/steps/versions")
    assert page.rows == [f"/datasets/steps?version={version}" for version in steps]
    diffs = [visitor.get(url).text for url in page.values("href") if "/diff" in url]
    assert [re.search(r"\d changed, \d added, \d removed", text)[0] for text in diffs] == [
        "0 changed, 0 added, 1 removed",
        "0 changed, 1 added, 0 removed",
        "1 changed, 0 added, 0 removed",
    ]


def test_a_case_is_edited_and_removed_whatever_its_id(api):
    old = put(api, "订单", {"id": "a/b 'c'\\", "input": 10**30})
    path = "/api/v1/datasets/订单/cases/a/b 'c'%5C"
    assert api.http.patch(path, json={"expected": {"answer": "ok"}}).json()["version"] != old
    assert [api.http.get(path).json()[key] for key in ("input", "expected")] == [10**30, {"answer": "ok"}]
    assert refusal(api.http.patch(path, json={"expcted": 1})) == (422, "expcted: there is no such field")
    assert api.get("/datasets/订单/diff", old=old)["changed"] == {"a/b 'c'\\": ["expected"]}
    assert [api.http.delete(path).status_code for _ in range(2)] == [200, 404]
    assert api.http.get(path, params={"version": old}).status_code == 200


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"expected": 1}', "cases.1: input"),
        ('{"id": "a", "input": 2}', "belongs to another case"),
        ('{"input": NaN}', "cases.1"),
        ('{"input": "\\ud83e"}', "surrogate"),
        ('{"input": %s}' % ("[" * 400 + "]" * 400), "nested too deeply"),
        ('{"input": 1, "id": "%s"}' % ("x" * 201), "longer than 200"),
    ],
    ids=range(6),
)
def test_one_bad_case_stops_them_all(api, bad, cause):
    body = '{"cases": [{"id": "a", "input": 1}, ' + bad + "]}"
    reply = api.http.post("/api/v1/datasets/bad/cases", content=body, headers={"content-type": "application/json"})
    assert reply.status_code == 422 and cause in reply.json()["detail"]
    assert refusal(api.http.get("/api/v1/datasets/bad/cases")) == (404, "there is no dataset 'bad'")


@pytest.mark.parametrize("depth", [60, 120, 200, 250])
def test_whatever_depth_is_accepted_can_be_read(api, depth):
    value = json.loads("[" * depth + "]" * depth)
    case = {"input": value, "recorded_tools": [{"name": "t", "result": value}]}
    reply = api.http.post(f"/api/v1/datasets/deep{depth}/cases", json={"cases": [case]})
    if depth > 60 and reply.status_code == 422:
        assert "nested too deeply" in reply.text
    else:
        assert api.get(f"/datasets/deep{depth}/cases")["items"][0]["input"] == value


def test_a_query_adds_traces_with_their_failures_and_earlier_turns_and_the_cases_outlive_them(api):
    first, second, experiment = (new_trace_id() for _ in range(3))
    for number, id in enumerate([first, second, experiment]):
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.conversation.id": "chat",
            "spanloop.input": json.dumps({"question": f"q{number}"}),
            "spanloop.origin": "experiment" * (id == experiment),
        }
        api.send(span(id, attributes=attributes, start_ns=time.time_ns()), service="shop")
    score = {"project": "default", "rule": "status", "subject": second, "trace_id": second, "level": "trace"}
    add_scores(api.store, [StoredScore(**score, evaluator="real", outcome="fail", reason="wrong", category="factual")])

    assert "Added 1, updated 0, skipped 0" in api.cli("dataset", "add", "picked", "-w", "outcome=fail").stdout
    counts = api.post("/datasets/picked/traces", {"where": {"service": "shop"}})
    assert (counts["added"], counts["skipped"], counts["dataset"]["kind"]) == (1, 1, "golden")
    unknown = api.http.post("/api/v1/datasets/picked/traces", json={"trace_ids": [experiment, "f" * 32]})
    assert refusal(unknown) == (404, f"there is no trace {'f' * 32}")
    assert api.get("/datasets/picked")["cases"] == 2

    for table in ("spans", "traces", "scores"):
        api.store.delete(table, "1")
    (case,) = api.get("/datasets/picked/cases", category="factual")["items"]
    assert (case["input"], case["turns"]) == ({"question": "q0"}, [{"question": "q1"}])
    assert (case["source"]["failures"][0]["rule"], case["source"]["url"]) == ("status", f"{api.url}/traces/{second}")
    assert len(api.post("/deletions", {"trace_ids": [first], "dry_run": True})["cases"]["datasets"]["picked"]) == 2


def test_an_experiments_trace_is_added_with_the_earlier_turns_of_its_own_trial(api):
    def turn(question, index=None):
        trial = {"spanloop.origin": "experiment", "spanloop.run.id": "r", "spanloop.case.id": "c"}
        marks = {} if index is None else trial | {"spanloop.trial.index": index}
        trace_id = new_trace_id()
        api.send(agent(trace_id, "fine", "replayed", {"spanloop.input": json.dumps(question), **marks}))
        return trace_id

    turn("in production"), turn("in another trial", 0), turn("first", 1)
    api.post("/datasets/of-a-trial/traces", {"trace_ids": [turn("second", 1), turn("again in production")]})
    assert sorted([case["input"], *case["turns"]] for case in api.get("/datasets/of-a-trial/cases")["items"]) == [
        ["first", "second"],
        ["in production", "again in production"],
    ]


def test_a_purged_version_is_refused_unless_asked_for(api):
    version = put(api, "purged", {"input": "mine", "context": {"user_id": "u1"}}, {"input": "yours"})
    api.post("/deletions", {"user_id": "u1", "purge_cases": True})
    refused = api.cli("dataset", "export", f"purged@{version}")
    assert (refused.returncode, refused.stdout) == (2, "") and "purged 1 of the 2 cases" in refused.stderr
    page = api.get("/datasets/purged/cases", version=version, allow_purged=True)
    assert ([case["input"] for case in page["items"]], page["purged"]) == (["yours"], 1)
    assert "2 (1 purged)" in api.cli("dataset", "list", "purged").stdout


def test_a_spreadsheet_goes_in_and_comes_out_the_same_in_any_locale(api, tmp_path):
    sheet = tmp_path / "golden.csv"
    rows = "Golden set\nFrage;expected_answer;expected_tools\n订单 A?;=1+1;get_order, refund\nWo?;007;\n"
    sheet.write_text(rows, encoding="utf-8-sig")
    load = "dataset", "import", "golden", sheet, "--column", "Frage=input.question"
    assert (
        "';' between the cells.\nColumns: Frage → input.question; expected_answer → expected.answer;"
        in api.cli(*load).stdout
    )
    counts = json.loads(api.cli(*load, "--json").stdout)
    assert (counts["added"], counts["skipped"]) == (0, 2)

    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "SPANLOOP_ENDPOINT": api.url}
    lines = subprocess.run([SPANLOOP, "dataset", "export", "golden"], env=ascii_only, capture_output=True).stdout
    assert "订单 A?".encode() in lines
    (tmp_path / "out.jsonl").write_bytes(lines)
    api.cli("dataset", "export", f"golden@{counts['dataset']['version']}", "--out", tmp_path / "out.csv")
    assert "'=1+1" in (tmp_path / "out.csv").read_text(encoding="utf-8")
    versions = {dataset_version(read_cases(tmp_path / name)) for name in ("out.jsonl", "out.csv")}
    assert versions == {counts["dataset"]["version"]}


def test_a_bad_row_is_named_and_nothing_is_imported(api, tmp_path):
    (tmp_path / "cases.jsonl").write_text('{"input": 1}\n{"input": \n')
    result = api.cli("dataset", "import", "half", tmp_path / "cases.jsonl")
    assert result.returncode == 2 and "cases.jsonl, line 2" in result.stderr
    assert "half" not in [item["name"] for item in api.get("/datasets")["items"]]


def test_diff_takes_versions_or_files(api, tmp_path):
    old = [{"id": "a", "input": 1}, {"id": "b", "input": 2}]
    new = [{"id": "b", "input": 2, "tags": ["x"]}, {"id": "c\x1b[2J", "input": 3}]
    for name, cases in (("old.json", old), ("new.json", new)):
        (tmp_path / name).write_text(json.dumps(cases))
    version = put(api, "diffed", *old)
    put(api, "diffed", *new)
    api.http.delete("/api/v1/datasets/diffed/cases/a")
    files = cli("dataset", "diff", "old.json", "new.json", "--endpoint", "http://127.0.0.1:1", cwd=tmp_path).stdout
    assert files.splitlines()[:3] == ["+ c\ufffd[2J", "- a", "~ b: tags"]
    assert api.cli("dataset", "diff", f"diffed@{version}").stdout == files
    assert api.cli("dataset", "diff", tmp_path / "old.json", "diffed").stdout == files


def test_runs_are_stored_listed_reported_and_compared(api):
    base = run_of(["F"] * 8, run_id="base", dataset="orders", started_at="2026-01-01T00:00:00Z")
    new = run_of(["P"] * 8, run_id="new", dataset="orders@abc", started_at="2026-01-02T00:00:00+00:00")
    interrupted = new.model_copy(update={"trials": new.trials[:2]})
    for run in (interrupted, base, new, interrupted, new):
        api.post("/runs", run.to_json())
    assert api.get("/runs/new") == new.to_json()
    first = api.get("/runs", limit=1, dataset="orders")
    rest = api.get("/runs", cursor=first["next_cursor"])
    assert [(item["run_id"], item["pass_rate"]) for item in first["items"] + rest["items"]] == [("new", 1), ("base", 0)]
    assert [item["run_id"] for item in api.get("/runs", dataset="orders@abc")["items"]] == ["new"]
    assert api.get("/runs/base/report")["trials"] == 8
    assert api.get("/runs/new/comparison", base="base")["verdict"] == "improved"
    api.post("/runs", new.to_json() | {"run_id": "both", "dataset": "failures+regression"})
    for name in ("failures", "regression"):
        assert [item["run_id"] for item in api.get("/runs", dataset=name)["items"]] == ["both"]
    assert refusal(api.http.get("/api/v1/runs/new/comparison?base=x")) == (404, "there is no run 'x'")


@pytest.mark.parametrize(
    "fields",
    [{"run_id": "a/b"}, {"format": 2}, {"started_at": "today"}, {"name": "\ud83e"}, {"trials_per_case": 10_000}],
    ids=lambda fields: next(iter(fields)),
)
def test_a_bad_run_is_refused(api, fields):
    body = json.dumps(run_of(["P"] * 101, run_id="bad").to_json() | fields)
    reply = api.http.post("/api/v1/runs", content=body, headers={"content-type": "application/json"})
    assert (reply.status_code, api.http.get("/api/v1/runs/bad").status_code) == (422, 404)


def test_an_empty_export_says_so(api):
    put(api, "emptied", {"id": "a", "input": 1})
    filtered = cli("dataset", "export", "emptied", "--tag", "x", "--endpoint", api.url)
    assert (filtered.returncode, filtered.stdout) == (0, "") and "no cases that meet the filters" in filtered.stderr
