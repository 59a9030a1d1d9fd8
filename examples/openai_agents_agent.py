"""An order-support agent in the OpenAI Agents SDK. pip install 'spanloop[openai-agents]' openai-agents"""

import asyncio
from contextlib import closing

from agents import Agent, Runner, SQLiteSession, function_tool, set_trace_processors

import spanloop

spanloop.init(service="order-support")
set_trace_processors([])  # leave this out to send traces to OpenAI as well

ORDERS = {"A-1042": {"status": "pending"}}


@function_tool
def get_order(order_id: str) -> dict[str, str]:
    """Look an order up."""
    return dict(ORDERS[order_id])


@function_tool
def cancel_order(order_id: str, reason: str) -> str:
    """Cancel an order that has not shipped."""
    ORDERS[order_id]["status"] = "cancelled"
    return "cancelled"


agent = Agent(
    name="order_support",
    model="gpt-4o-mini",
    instructions="You help customers with their orders.",
    tools=[get_order, cancel_order],
)


async def answer(question: str, conversation_id: str = "conversation-1") -> str:
    with closing(SQLiteSession(conversation_id, "conversations.db")) as session:  # its id becomes the session's
        return (await Runner.run(agent, question, session=session)).final_output


if __name__ == "__main__":
    print(asyncio.run(answer("Please cancel order A-1042.")))
