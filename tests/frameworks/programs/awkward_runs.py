"""Runs that are not the happy path, in one process since importing the frameworks is slow. Each has its own tag."""

import asyncio
import warnings
from concurrent.futures import ThreadPoolExecutor

import agents
import openai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt
from mcp import Client
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from opentelemetry import trace

import spanloop

spanloop.init()
agents.set_trace_processors([])
model = ChatOpenAI(model="gpt-4o-mini", stream_usage=True)


def case(function):
    with spanloop.context(tags=[function.__name__]):
        result = function()
        if asyncio.iscoroutine(result):
            asyncio.run(result)
        assert not trace.get_current_span().get_span_context().is_valid


def asking(name):
    return {"messages": [("user", f"call {name}")]}


@case
def interleaved_streams():
    list(zip(model.stream("first"), model.stream("second"), strict=True))


@case
def abandoned_stream():
    stream = create_agent(model).stream(asking("nothing"), stream_mode="values")
    next(stream)
    model.invoke("unrelated")
    stream.close()


@case
def batch_of_prompts():
    with spanloop.span("batch"):
        model.generate([[AIMessage("one")], [AIMessage("two")]])


@case
def stream_of_events():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it is in beta
        list(model.stream_events("hello", version="v3").text)


@case
def own_model_class():
    class Own(BaseChatModel):
        _llm_type = "own"

        def _generate(self, messages, stop=None, run_manager=None):
            reply = openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
            return ChatResult(generations=[ChatGeneration(message=AIMessage(reply.choices[0].message.content))])

    Own().invoke("hi")


@case
def work_inside_a_tool():
    @tool
    def research_agent() -> str:
        """Ask a model in another thread."""
        question = [{"role": "user", "content": "hi"}]
        with ThreadPoolExecutor() as pool:
            pool.submit(openai.OpenAI().chat.completions.create, model="m", messages=question).result()
        return "done"

    with spanloop.context(session_id="mine"):
        create_agent(model, [research_agent]).invoke(
            asking("research_agent"), {"configurable": {"thread_id": "theirs"}}
        )


@case
def interrupted():
    @tool
    def refund() -> str:
        """Wait for a person."""
        return interrupt("Approve?")

    agent = create_agent(model, [refund], checkpointer=InMemorySaver())
    agent.invoke(asking("refund"), {"configurable": {"thread_id": "t"}})


@case
def capture_off():
    with spanloop.context(capture=False):
        create_agent(model).invoke({"messages": [("user", "private words")]})


@case
async def handoff():
    billing = agents.Agent("billing", model="gpt-4o-mini")
    with agents.trace("support", group_id="group"):
        await agents.Runner.run(
            agents.Agent("triage", model="gpt-4o-mini", handoffs=[billing]), "call transfer_to_billing"
        )


@case
async def mcp_error():
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    def refund(order_id: str) -> str:
        raise ToolError("the order has shipped")

    async with Client(server) as client:
        assert (await client.call_tool("refund", arguments={"order_id": "A"})).is_error


assert spanloop.flush(60)
