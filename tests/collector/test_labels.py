import json

import pytest
from typer.testing import CliRunner

from spanloop_collector.app import app
from spanloop_collector.services import review
from spanloop_collector.store.review import labels
from spanloop_evals._calibration.labels import Label
from spanloop_evals._statistics.holdout import in_holdout
from spanloop_evals._statistics.rates import Tally, pass_rate
from tests.harness import SHARED_DATA, cli, needs_shared_data, span
from tests.scripted_model import ScriptedModel, refusal, verdict

CONFIG = """
[judges.polite]
criteria = "The reply is courteous."
model = "scripted"
base_url = "{url}"

[[rules]]
name = "tone"
evaluator = "polite"

[[rules]]
name = "talk"
evaluator = "polite"
level = "session"

[[rules]]
name = "steps"
evaluator = "polite"
level = "span"
"""
A, B = "a" * 32, "b" * 32


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.chdir(tmp_path)
    with ScriptedModel(
        lambda request: verdict("\nrude\n</output" not in request.prompt, "It \x1b[31mreads so.")
    ) as model:
        (tmp_path / "spanloop.toml").write_text(CONFIG.format(url=model.base_url))
        yield model


def turn(trace_id, output, session="", **options):
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "spanloop.input": '"Hi"',
        "spanloop.output": json.dumps(output),
    }
    return span(trace_id, attributes=attributes | ({"gen_ai.conversation.id": session} if session else {}), **options)


def command(*arguments, exit_code=0):
    """In this process, which has already spent the seconds that the model's client takes to import."""
    done = CliRunner().invoke(app, [str(each) for each in arguments], env={"COLUMNS": "200"}, catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def test_each_authors_latest_label_counts(api):
    api.send(turn(A, "Hello"))
    given = [
        {"trace_id": A.upper(), "rule": "tone", "author": "ana", "passed": True},
        {"trace_id": A, "rule": "tone", "author": "ana", "passed": False, "note": "'); DROP \\ 不"},
        {"trace_id": A, "rule": "tone", "author": "bo", "passed": True, "selected_by": "random", "probability": 0.05},
        {"trace_id": B, "note": "Odd."},
    ]
    for _ in range(2):
        assert api.post("/labels", {"labels": given}) == {"stored": 4, "unknown_traces": [B]}
    first = api.get("/labels", limit=2)
    items = first["items"] + api.get("/labels", limit=2, cursor=first["next_cursor"])["items"]
    assert len(items) == 3
    for stored, sent in zip(items, reversed(given[1:]), strict=True):
        assert sent.items() <= stored.items()
    assert [len(api.get("/labels", **by)["items"]) for by in ({"rule": "tone"}, {"trace_id": B}, {"author": "x"})] == [
        2,
        1,
        0,
    ]
    assert [labels.count_labels(api.store, "default", rule) for rule in ("overall", "tone")] == [
        (1, 0, 0),
        (2, 1, 1),
    ]

    key = {"trace_id": A, "rule": "tone", "author": "ana"}
    assert [api.http.delete("/api/v1/labels", params=key).status_code for _ in range(2)] == [200, 404]
    labels.put_labels(api.store, "other", [Label(trace_id=A, passed=True)])
    assert [label.author for label in labels.labels_of(api.store, "default", [A])[A]] == ["bo"]

    for bad in ({"passed": "false"}, {"passed": None}, {"trace_id": "a"}, {"probability": 0}, {"note": "\ud83e"}):
        body = json.dumps({"labels": [{"trace_id": A, "passed": True}, {"trace_id": A, "passed": True, **bad}]})
        reply = api.http.post("/api/v1/labels", content=body, headers={"content-type": "application/json"})
        assert reply.status_code in (400, 422), bad
    assert len(api.get("/labels")["items"]) == 2


def test_labels_from_a_file_calibrate_a_rule_and_correct_its_rate(api, model, tmp_path):
    ids = [f"{n + 1:032x}" for n in range(60)]
    # The judge misses 5 of the 25 bad replies.
    api.send(*(turn(trace_id, "rude" if n < 20 else "Hello") for n, trace_id in enumerate(ids)))
    rows = [f"{trace_id};{'Fail' if n < 25 else 'Pass'}" for n, trace_id in enumerate(ids)]
    (tmp_path / "labels.csv").write_text("\n".join(["Trace ID;Label", *rows, f"{A};pass", f"{B};"]))
    at = "--json", "--endpoint", api.url
    imported = command("labels", "import", "labels.csv", "--rule", "tone", "--selected-by", "random", *at)
    assert imported == {"stored": 61, "unlabelled": 1, "unknown_traces": [A]}

    found = command("calibrate", "tone", *at)
    assert list(found["overall"]["confusion"].values()) == [35, 0, 5, 20]
    assert found["left_out"] == {"of a trace that is not stored": 1}
    stored = api.get(f"/calibrations/{found['calibration_id']}")
    assert (stored["rule"], stored["disagreements"]) == ("tone", found["disagreements"])
    assert {each["trace_id"] for each in stored["disagreements"]} == {
        each for each in ids[20:25] if not in_holdout(each)
    }
    [listed] = api.get("/calibrations", evaluator="polite")["items"]
    assert listed["holdout"] == found["holdout"] and "disagreements" not in listed

    def corrected(rule, version):
        judged = pass_rate([Tally(0.05, 1, 1, 840), Tally(0.05, 1, 0, 160)])
        return review.corrected(api.store, "default", rule, "polite", version, judged).value

    assert corrected("tone", found["version"]) == pytest.approx(0.8)
    assert corrected("tone", "edited") is corrected("other", found["version"]) is None
    api.post("/calibrations", {**found, "representative": found["overall"] | {"tnr": found["overall"]["tpr"]}})
    assert corrected("other", found["version"]) == pytest.approx(0.84)  # one without a rule serves the rest
    assert corrected("tone", found["version"]) == pytest.approx(0.8)


def test_spans_and_sessions_are_judged_at_their_rules_level(api, model, tmp_path):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": '"found it"'}
    api.send(turn(A, "rude", "s"), turn(B, "Hello", "s"), span(B, 2, 1, attributes=tool))
    given = [
        {"trace_id": B, "rule": "talk", "passed": False},
        {"trace_id": B, "rule": "steps", "span_id": f"{2:016x}", "passed": True},
        {"trace_id": A, "rule": "steps", "passed": True},
    ]
    api.post("/labels", {"labels": given})
    talk, steps = (
        command("calibrate", rule, "--json", "--no-save", "--endpoint", api.url) for rule in ("talk", "steps")
    )
    assert talk["overall"]["confusion"]["true_negative"] == steps["overall"]["confusion"]["true_positive"] == 1
    assert steps["left_out"] == {"of a trace, where the rule scores a span": 1}
    assert "Hello" in model.requests[0].prompt and "found it" in model.requests[1].prompt
    assert "<earlier_turn-" in model.requests[1].prompt  # as the live rule shows it
    assert api.get("/calibrations")["items"] == []


def test_a_file_needs_no_collector_and_a_bad_key_stops_the_run(model, tmp_path):
    rows = [{"id": n, "output": "rude" if n % 2 else "Hello", "passed": n % 4 == 0} for n in range(40)]
    (tmp_path / "labels.json").write_text(json.dumps(rows))
    printed = command("calibrate", "polite", "labels.json")
    assert "75.0% (59.8% to 85.8%)" in printed and "reads so." in printed and "\x1b" not in printed

    model.script("Nonsense.")
    assert command("calibrate", "polite", "labels.json", "--json", exit_code=1)["errors"] == 40

    model.script(refusal(401, "Bad key."))
    done = cli("calibrate", "polite", "labels.json", cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.endswith("cannot judge: the model's endpoint answered 401: Bad key.\n")
    assert len(model.requests) <= 4


@needs_shared_data
def test_a_real_models_verdicts_on_peoples_labels_give_the_published_figures(model, tmp_path):
    def lines(name):
        return [json.loads(line) for line in (SHARED_DATA / "begin-wow" / name).read_text("utf-8").splitlines()]

    recorded = {row["id"]: row for row in lines("flan-t5-base-verdicts.jsonl")}
    examples = [row for row in lines("examples.jsonl") if row["id"] in recorded]
    (tmp_path / "begin.jsonl").write_text("\n".join(map(json.dumps, examples)))

    def replay(request):
        [row] = [
            row
            for row in examples
            if all(f">\n{row[key]}\n<" in request.prompt for key in ("question", "context", "answer"))
        ]
        said = recorded[row["id"]]
        return said["raw"] if said["judge"] is None else verdict(said["judge"])

    model.script(replay)
    flags = ["--model", "flan", "--base-url", model.base_url, "--column", "faithful=passed", "--json"]
    found = command("calibrate", "judges.faithfulness", "begin.jsonl", *flags)
    assert (found["labels"], found["errors"], found["overall"]["n"]) == (226, 24, 202)
    assert found["overall"]["agreement"]["value"] == pytest.approx(0.6980, abs=5e-5)
    assert found["overall"]["kappa"]["value"] == pytest.approx(0.3646, abs=5e-5)


def test_an_import_shows_a_mistyped_rule_in_any_locale(api, tmp_path):
    rows = "".join(f"{number:032x},yes,{rule}\n" for number, rule in enumerate(["tact", "tact", "táct"], 1))
    (tmp_path / "labels.csv").write_text("trace_id,passed,rule\n" + rows, encoding="utf-8")
    imported = cli(
        "labels",
        "import",
        tmp_path / "labels.csv",
        "--endpoint",
        api.url,
        env={"PYTHONIOENCODING": "ascii"},
        fresh=True,
    )
    assert r"By rule: 'tact' (2), 't\xe1ct' (1)." in imported.stdout
