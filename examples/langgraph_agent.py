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

if __name__ == "__main__":
    question = {"messages": [("user", "Please cancel order A-1042.")]}
    thread = {"configurable": {"thread_id": "conversation-1"}}  # the thread becomes the session
    for chunk, source in agent.stream(question, thread, stream_mode="messages"):
        if source["langgraph_node"] == "model":
            print(chunk.text, end="")
