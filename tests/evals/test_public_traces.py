"""Other people's traces. The figures pin a reading that was checked against the files."""

import json
from pathlib import Path

import pytest

from spanloop_evals._data.values import text_of
from spanloop_evals._traces.reading import read_trace
from tests.evals.recorded import as_a_list_page_fetches, traces_in

DATA = Path(__file__).parents[3] / "shared" / "data" / "traces"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public traces are not in ../shared/data")

YEAR, HELM = "Find what year it is", "releases"
CLOCK = ["get_current_time", "write_file"]
FILES = {
    "any-agent/agno": (YEAR, '"steps"', 3, 1396, CLOCK),
    "any-agent/google": (YEAR, '"steps"', 3, 2251, [*CLOCK, "final_output"]),
    "any-agent/langchain": (YEAR, '"steps"', 4, 1262, CLOCK),
    "any-agent/llama_index": (YEAR, '"steps"', 5, 1308, [*CLOCK, "final_output"]),
    "any-agent/openai": (YEAR, '"steps"', 3, 1020, CLOCK),
    "any-agent/smolagents": (YEAR, '"steps"', 3, 2294, [*CLOCK, "final_answer"]),
    "any-agent/tinyagent": (YEAR, '"steps"', 4, 1369, [*CLOCK, "final_answer"]),
    "kagent/helm": (HELM, "There are two Helm releases", 2, 3776, ["helm_list_releases"]),
    "kagent/helm_2": (HELM, "specify the namespace", 1, 1822, []),
    "kagent/helm_3": (HELM, "Got it", 2, 4047, ["helm_list_releases"]),
    "kagent/k8s": (HELM, "Helm CLI", 1, 2203, []),
    "kagent/tempo": (HELM, "There are two Helm releases", 2, 4648, ["helm_list_releases"]),
    "agent-prism/quo_tav_agent": ("latest AI trends", "In 2024, several", 3, None, ["tavily_search", "tavily_extract"]),
    "agent-prism/rag_earnings_agent": ("what was meta's revenue", "$40.1 billion", 1, 629, []),
    "agent-prism/smol_deep_research_agent": ("solving a task", "final answer", 6, 17952, []),
}


@pytest.mark.parametrize("name", FILES)
def test_reads_sensibly(name):
    manifest = json.loads((DATA / "manifest.json").read_text())
    listed = next(entry for entry in manifest if entry["files"][0].startswith(f"{name}."))
    spans = traces_in((DATA / name).parent)[listed["trace_id"]]
    trace = read_trace(spans)
    question, answer, calls, tokens, tools = FILES[name]
    assert question in trace.input and answer in text_of(trace.output) and isinstance(trace.output, str)
    assert (trace.llm_calls, trace.input_tokens, [call.name for call in trace.tool_calls]) == (calls, tokens, tools)
    assert all(isinstance(call.arguments, dict) for call in trace.tool_calls)
    assert (len(trace.spans), trace.error_spans) == (listed["unique_span_ids"], listed["error_spans"])
    assert (trace.cost_usd is None) == (tokens is None)
    brief = read_trace(as_a_list_page_fetches(spans, trace))
    assert (brief.input, brief.output) == (trace.input, trace.output)
