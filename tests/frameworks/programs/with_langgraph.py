import asyncio

from setups import finish, openinference, request, set_up, shop, tools

set_up(openinference("langchain:LangChainInstrumentor", "openai:OpenAIInstrumentor"))

from langchain_core._api import suppress_langchain_beta_warning  # noqa: E402
from langchain_core.documents import Document  # noqa: E402
from langchain_core.retrievers import BaseRetriever  # noqa: E402
from langchain_core.tools import tool  # noqa: E402
from langchain_openai import ChatOpenAI  # noqa: E402
from langgraph.graph import START, MessagesState, StateGraph  # noqa: E402
from langgraph.prebuilt import ToolNode, tools_condition  # noqa: E402


class Policies(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("Pending orders can be cancelled.", id="cancelling")]


def graph(tools, model_streams=False):
    model = ChatOpenAI(model="gpt-4o-mini", stream_usage=True).bind_tools(tools)

    def retrieve(state):
        return {"messages": [("system", Policies().invoke(state["messages"][-1].content)[0].page_content)]}

    def agent(state):
        if not model_streams:
            return {"messages": [model.invoke(state["messages"])]}
        first, *rest = model.stream(state["messages"])
        return {"messages": [sum(rest, first)]}

    built = StateGraph(MessagesState).add_sequence([retrieve, agent]).add_node("tools", ToolNode(tools))
    return (
        built.add_edge(START, "retrieve")
        .add_conditional_edges("agent", tools_condition)
        .add_edge("tools", "agent")
        .compile()
    )


def arguments(variant):
    return {"messages": [("user", variant)]}, {"configurable": {"thread_id": f"session of {variant}"}}


async def run_async(agent, name):
    with request():
        await agent.ainvoke(*arguments(f"{name}, async"))
    with request():
        async for _ in agent.astream(*arguments(f"{name}, async, streamed"), stream_mode="messages"):
            pass


async def run_with_mcp():
    with suppress_langchain_beta_warning():
        from langchain.mcp import MCPAdapter

    async with MCPAdapter(shop()) as adapter:
        await run_async(graph(await adapter.list_tools()), "mcp")


for name in ("plain", "decorated"):
    made = [tool(function) for function in tools(name == "decorated")]
    with request():
        graph(made).invoke(*arguments(name))
    with request():
        list(graph(made).stream(*arguments(f"{name}, streamed"), stream_mode="messages"))
    with request():
        graph(made, model_streams=True).invoke(*arguments(f"{name}, the node streams"))
    asyncio.run(run_async(graph(made), name))
asyncio.run(run_with_mcp())
finish()
