"""Under replay no framework's tool runs, with no decorator and no `init`, and production's memory is not touched.

The frameworks are imported inside the tests, so that collecting the other tests stays quick.
"""

import asyncio
import contextlib
import sys
from typing import Annotated

import pytest

import spanloop
from spanloop.testing import capture
from spanloop_evals import Case, Replay, checks, run_experiment
from spanloop_evals._cases import case_from_trace
from spanloop_evals._experiments.trial_context import raw_span
from spanloop_evals._traces import read_trace
from tests.frameworks.support import ANSWER, CALLS, NO_TELEMETRY, RESULTS, cancel_the_order
from tests.scripted_model import Reply, ScriptedModel, request_results

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*beta")  # the frameworks' own
QUESTION = "Please cancel order A-1042."


@pytest.fixture
def model(monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    with ScriptedModel(cancel_the_order) as scripted:
        yield scripted


@pytest.fixture
def ran():
    return []


def functions(ran, context=None, fails=False):
    def get_order(order_id: str) -> dict[str, str]:
        """Look an order up."""
        ran.append("get_order")
        return {"status": "pending"}

    def cancel_order(order_id: str, reason: str) -> str:
        """Cancel an order."""
        ran.append("cancel_order")
        return "cancelled"

    def with_context(ctx: context, order_id: str, reason: str) -> str:
        """Cancel an order."""
        return cancel_order(order_id, reason)

    with_context.__name__ = "cancel_order"
    return [get_order, with_context if context else cancel_order]


def shop(ran):
    from mcp.server import MCPServer

    server = MCPServer("shop", log_level="ERROR")
    for function in functions(ran):
        server.tool()(function)
    return server


def client_for(model):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=model.base_url, api_key="none")


def langgraph(model, ran, decorate=lambda tool: tool, checkpointer=None, store=None, tools=None):
    from langchain.agents import create_agent
    from langchain.tools import ToolRuntime, tool
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model="gpt-4o-mini", base_url=model.base_url, api_key="none")
    tools = tools or [tool(decorate(function)) for function in functions(ran, ToolRuntime)]
    agent = create_agent(chat, tools, system_prompt="Help.", checkpointer=checkpointer, store=store)

    def answer(question):
        state = agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "customer"}})
        return state["messages"][-1].content

    return answer


def openai_agents(model, ran, decorate=lambda tool: tool, session=None, more_tools=(), streams=False):
    import agents

    agents.set_trace_processors([])
    tools = [agents.function_tool(decorate(function)) for function in functions(ran, agents.RunContextWrapper)]

    async def answer(question):
        async with client_for(model) as client:
            responses = agents.OpenAIResponsesModel("gpt-4o-mini", client)
            agent = agents.Agent("support", instructions="Help.", model=responses, tools=[*tools, *more_tools])
            if not streams:
                return (await agents.Runner.run(agent, question, session=session)).final_output
            result = agents.Runner.run_streamed(agent, question, session=session)
            async for _ in result.stream_events():
                pass
            return result.final_output

    return answer


def pydantic_ai(model, ran, decorate=lambda tool: tool, over_mcp=False):
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    tools = [] if over_mcp else list(map(decorate, functions(ran, RunContext)))

    async def answer(question):
        async with client_for(model) as client:
            chat = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))
            agent = Agent(chat, instructions="Help.", tools=tools, toolsets=[MCPToolset(shop(ran))] if over_mcp else [])
            return (await agent.run(question)).output

    return answer


AGENTS = {
    "langgraph": langgraph,
    "openai_agents": openai_agents,
    "openai_agents, streamed": lambda *given, **options: openai_agents(*given, streams=True, **options),
    "pydantic_ai": pydantic_ai,
    "pydantic_ai over mcp": lambda model, ran, decorate=None: pydantic_ai(model, ran, over_mcp=True),
}


def in_production(task, *arguments):
    """Run a task once, and return its trace."""
    with capture() as spans, contextlib.suppress(KeyError):
        reply = task(*arguments)
        if asyncio.iscoroutine(reply):
            asyncio.run(reply)
    (trace_id,) = {span.trace_id for span in spans if not span.name.startswith(("MCP send", "server/", "tools/list"))}
    return read_trace(raw_span(span) for span in spans if span.trace_id == trace_id)


def did_both(output, trace):
    calls = [(call.name, call.arguments) for call in trace.tool_calls]
    return output == ANSWER and calls == CALLS and [call.result for call in trace.tool_calls] == RESULTS


def trial_of(report):
    (trial,) = report.run.trials
    return trial


@pytest.mark.parametrize("decorate", [lambda tool: tool, spanloop.tool], ids=["plain", "decorated"])
@pytest.mark.parametrize("framework", AGENTS)
def test_tools_answer_from_the_recording_and_the_model_can_too(framework, decorate, model, ran):
    task = AGENTS[framework](model, ran, decorate)
    case = case_from_trace(in_production(task, QUESTION))
    assert [(call.name, call.arguments) for call in case.recorded_tools] == CALLS
    ran.clear()

    trial = trial_of(run_experiment([case], task, [did_both], replay=True))
    assert (trial.outcome, trial.reason, trial.answers, ran) == ("pass", None, {"recording": 2}, [])
    assert trial.hosts == [model.base_url.split("/")[2]] and len(model.requests) == 6

    trial = trial_of(run_experiment([case], task, [did_both], replay=Replay(models="recorded")))
    assert (trial.outcome, trial.recorded_model_calls, trial.differing_requests) == ("pass", 3, [])
    assert (trial.hosts, len(model.requests), ran, trial.input_tokens) == ([], 6, [], 3000)


@pytest.mark.parametrize("framework", AGENTS)
def test_a_call_that_was_never_recorded_runs_only_as_the_user_says(framework, model, ran):
    task, case = AGENTS[framework](model, ran), Case(input=QUESTION)

    def run(**options):
        ran.clear()
        trial = trial_of(run_experiment([case], task, [checks.write_count(1)], replay=Replay(**options)))
        return trial.outcome, trial.answers, list(ran)

    assert run(live_reads=True)[::2] == ("unreplayable", [])
    reading = {"read_only": ["get_order"], "live_reads": True}
    assert run(**reading, writes="capture") == ("pass", {"live": 1, "captured": 1}, ["get_order"])
    both = ["get_order", "cancel_order"]
    assert run(**reading, unguarded=["cancel_order"]) == ("pass", {"live": 1, "unguarded": 1}, both)


@pytest.mark.parametrize("framework", ["langgraph", "openai_agents"])
def test_each_trial_has_a_conversation_of_its_own(framework, model, ran):
    from agents import SQLiteSession
    from langgraph.checkpoint.memory import InMemorySaver

    model.script(lambda request: Reply(str(str(request.body).count("Hello"))))
    saver, session = InMemorySaver(), SQLiteSession("customer")
    task = (
        langgraph(model, ran, checkpointer=saver)
        if framework == "langgraph"
        else openai_agents(model, ran, session=session)
    )
    assert in_production(task, "Hello").output == "1"

    def stored():
        return len(list(saver.list(None))), len(asyncio.run(session.get_items()))

    with contextlib.closing(session):
        before = stored()
        report = run_experiment(
            [Case(input="Hello", turns=["Hello"])], task, lambda output: output == "2", trials=3, replay=True
        )
        assert (report.outcomes["pass"], stored()) == (3, before)
        assert in_production(task, "Hello").output == "2"


def test_a_graph_reads_its_store_and_keeps_what_it_writes_to_itself():
    from langgraph.graph import START, StateGraph
    from langgraph.store.memory import InMemoryStore

    store = InMemoryStore()
    store.put(("users",), "ada", {"visits": 1})

    def visit(state, runtime):
        runtime.store.put(("users",), "ada", {"visits": runtime.store.get(("users",), "ada").value["visits"] + 1})
        return {"visits": [item.value["visits"] for item in runtime.store.search(("users",))]}

    graph = StateGraph(dict).add_node(visit).add_edge(START, "visit").compile(store=store)
    saw_two = lambda output: output == {"visits": [2]}  # noqa: E731
    assert run_experiment([Case(input="")], lambda _: graph.invoke({}), saw_two, trials=2, replay=True).passed
    assert store.get(("users",), "ada").value == {"visits": 1}


def test_a_retriever_and_a_tool_that_updates_the_state_answer_from_the_recording(model, ran):
    from langchain_core.documents import Document
    from langchain_core.messages import ToolMessage
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.tools import InjectedToolCallId, tool
    from langgraph.types import Command

    class Policies(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            ran.append("search")
            return [Document("Pending orders can be cancelled.", id="p1", metadata={"page": 2})]

    @tool
    def get_order(order_id: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Look an order up."""
        ran.append("get_order")
        return Command(update={"messages": [ToolMessage("It is pending.", tool_call_id=call_id)]})

    model.script(
        lambda request: (
            Reply(told[0]["content"]) if (told := request_results(request.body)) else Reply(tool_calls=CALLS[:1])
        )
    )
    agent = langgraph(model, ran, tools=[get_order])

    @spanloop.agent
    def answer(question):
        (policy,) = Policies().invoke(question)
        return f"{agent(question)} {policy.page_content} ({policy.metadata['page']})"

    trace = in_production(answer, QUESTION)
    assert trace.output == "It is pending. Pending orders can be cancelled. (2)"
    ran.clear()
    trial = trial_of(
        run_experiment([case_from_trace(trace)], answer, lambda output: output == trace.output, replay=True)
    )
    assert (trial.outcome, trial.reason, trial.answers, ran) == ("pass", None, {"recording": 2}, [])


def test_a_hosted_tool_is_refused_before_the_model_is_asked(model, ran):
    from agents import WebSearchTool
    from openai import OpenAI

    def with_the_client(question):
        with OpenAI(base_url=model.base_url, api_key="none") as client:
            return client.responses.create(
                model="m", input=question, tools=[{"type": "web_search_preview"}]
            ).output_text

    model.script(Reply(ANSWER))
    for task in (openai_agents(model, ran, more_tools=[WebSearchTool()]), with_the_client):
        with pytest.raises(ValueError, match=r"cannot intercept.*--unguarded web_search"):
            run_experiment([Case(input=QUESTION)], task, lambda output: True, replay=True)
    assert not model.requests
    assert run_experiment(
        [Case(input=QUESTION)], with_the_client, lambda output: True, replay=Replay(unguarded=["web_search"])
    ).passed


SERVER = """
from mcp.server import MCPServer
server = MCPServer("shop", log_level="CRITICAL")

@server.tool()
def refund(order_id: str) -> dict[str, str]:
    with open("refunds", "a") as file:
        file.write(order_id)
    if order_id == "B":
        raise KeyError("no such order")
    return {"refunded": order_id}

server.run()
"""


def test_an_mcp_server_in_another_process_gets_no_call(tmp_path):
    from mcp import Client, StdioServerParameters

    @spanloop.agent
    async def answer(question):
        async with Client(StdioServerParameters(command=sys.executable, args=["-c", SERVER], cwd=tmp_path)) as client:
            done, failed = [await client.call_tool("refund", {"order_id": id}) for id in "AB"]
        return [done.structured_content, done.is_error, failed.is_error, failed.content[0].text]

    trace = in_production(answer, QUESTION)
    assert trace.output[:3] == [{"refunded": "A"}, False, True]
    trial = trial_of(run_experiment([case_from_trace(trace)], answer, lambda output: True, replay=True))
    assert (trial.output, (tmp_path / "refunds").read_text()) == (trace.output, "AB")
    assert trial.programs == [sys.executable.rpartition("/")[2]]
