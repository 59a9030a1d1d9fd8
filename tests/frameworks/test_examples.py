"""The programs in examples/ run as they are, and each gives the same trace."""

from pathlib import Path

import pytest

from tests.frameworks.support import ANSWER, CALLS, RESULTS, cancel_the_order, run_program, traces_of
from tests.scripted_model import ScriptedModel

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_prints_its_answer_and_leaves_one_trace(example, api):
    with ScriptedModel(cancel_the_order) as model:
        done = run_program(example, api=api, model=model, service="order-support")
    assert (done.stdout.strip(), done.stderr) == (ANSWER, "")
    ((_, trace),) = traces_of(api, "order-support")
    assert "Please cancel order A-1042." in str(trace["input"])
    assert (trace["output"], trace["session_id"], trace["input_tokens"]) == (ANSWER, "conversation-1", 3000)
    assert [(call["name"], call["arguments"]) for call in trace["tool_calls"]] == CALLS
    assert [call["result"] for call in trace["tool_calls"]] == RESULTS
    assert "order_support" in [span["agent_name"] for span in trace["spans"]]
