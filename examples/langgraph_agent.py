"""An order-support agent in LangGraph. pip install 'spanloop[langchain]' langchain langchain-openai"""

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

import spanloop

spanloop.init(service="order-support")

ORDERS = {"A-1042": {"status": "pending"}}


@tool
def get_order(order_id: str) -> dict[str, str]:
    """Look an order up."""
    return dict(ORDERS[order_id])


@tool
def cancel_order(order_id: str, reason: str) -> str:
    """Cancel an order that has not shipped."""
    ORDERS[order_id]["status"] = "cancelled"
    return "cancelled"


agent = create_agent(
    ChatOpenAI(model="gpt-4o-mini", stream_usage=True),  # without it, a stream may report no tokens
    [get_order, cancel_order],
    system_prompt="You help customers with their orders.",
    checkpointer=InMemorySaver(),
    name="order_support",
)


def answer(question: str, conversation_id: str = "conversation-1") -> str:
    thread = {"configurable": {"thread_id": conversation_id}}  # the thread becomes the session
    chunks = agent.stream({"messages": [("user", question)]}, thread, stream_mode="messages")
    return "".join(chunk.text for chunk, source in chunks if source["langgraph_node"] == "model")


if __name__ == "__main__":
    print(answer("Please cancel order A-1042."))
