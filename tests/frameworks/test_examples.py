"""The programs in examples/ run as they are, each gives the same trace, and each goes the whole way to a proven fix."""

import json
from pathlib import Path

import pytest

from tests.collector.online.rig import cases, rule, write_config
from tests.frameworks.support import ANSWER, CALLS, RESULTS, cancel_the_order, environment_for, run_program, traces_of
from tests.harness import cli, wait_for
from tests.scripted_model import Reply, ScriptedModel, request_results

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_prints_its_answer_and_leaves_one_trace(example, api, tmp_path):
    with ScriptedModel(cancel_the_order) as model:
        done = run_program(example, api=api, model=model, service="order-support", cwd=tmp_path)
    assert (done.stdout.strip(), done.stderr) == (ANSWER, "")
    ((_, trace),) = traces_of(api, "order-support")
    assert "Please cancel order A-1042." in str(trace["input"])
    assert (trace["output"], trace["session_id"], trace["input_tokens"]) == (ANSWER, "conversation-1", 3000)
    assert [(call["name"], call["arguments"]) for call in trace["tool_calls"]] == CALLS
    assert [call["result"] for call in trace["tool_calls"]] == RESULTS
    assert "order_support" in [span["agent_name"] for span in trace["spans"]]


TRAFFIC = """
import asyncio, inspect
from shop import answer

async def main():
    for number in range(10):
        question = f"Please cancel order A-1042. Ticket {number}{', urgent' if number < 2 else ''}."
        own = [f"conversation-{number}"] * (len(inspect.signature(answer).parameters) - 1)
        if inspect.isawaitable(reply := answer(question, *own)):
            await reply

asyncio.run(main())
"""
PROMPT, FIXED_PROMPT = "You help customers with their orders.", "You help customers. Really cancel when asked."


def only_says_so(request):
    """Claim to have cancelled without doing it, unless the matter is urgent or the prompt has been fixed."""
    if any(text in json.dumps(request.body) for text in ("urgent", FIXED_PROMPT)):
        return cancel_the_order(request)
    return Reply(ANSWER) if request_results(request.body) else Reply(tool_calls=CALLS[:1])


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_goes_from_a_failure_to_a_proven_fix_and_never_writes(example, start_collector, tmp_path):
    write = 'ORDERS[order_id]["status"] = "cancelled"'
    source = example.read_text().replace(write, 'with open("writes", "a") as file: file.write("w")')
    assert "spanloop.tool" not in source and PROMPT in source
    (tmp_path / "shop.py").write_text(source)
    (tmp_path / "traffic.py").write_text(TRAFFIC)
    options = {"tools": ["cancel_order"]}
    config = write_config(tmp_path, rule("cancels", "required_tools", options=options, dataset="failures"))
    api = start_collector(config=config)

    def run(out, *flags, **variables):
        arguments = ("run", "failures", "--task", "shop:answer", "--rule", "cancels", "--writes", "capture", *flags)
        done = cli(*arguments, "--out", out, "--json", cwd=tmp_path, env=environment | variables, fresh=True)
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        return {name: count for name, count in report["outcomes"].items() if count}, report["answers"]

    with ScriptedModel(only_says_so) as model:
        environment = environment_for(api, model, "order-support")
        run_program("traffic.py", api=api, model=model, service="order-support", cwd=tmp_path)
        assert (tmp_path / "writes").read_text() == "ww"
        wait_for(lambda: api.get("/datasets")["items"] and len(cases(api, "failures")) == 8)
        memory = {path: path.read_bytes() for path in tmp_path.glob("conversations.db")}

        requests = len(model.requests)
        assert run("base.jsonl", "--models", "recorded", OPENAI_API_KEY="") == ({"fail": 8}, {"recording": 8})
        assert len(model.requests) == requests

        (tmp_path / "shop.py").write_text(source.replace(PROMPT, FIXED_PROMPT))
        assert run("fixed.jsonl") == ({"pass": 8}, {"recording": 8, "captured": 8})

    compared = cli("compare", "base.jsonl", "fixed.jsonl", "--require", "improved", cwd=tmp_path)
    assert compared.returncode == 0, compared.stdout + compared.stderr
    assert "rests on stand-in answers in 8 trials" in " ".join(compared.stdout.split())
    assert (tmp_path / "writes").read_text() == "ww"
    assert all(path.read_bytes() == content for path, content in memory.items())
