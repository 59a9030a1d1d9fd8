"""An order-support agent in Pydantic AI. pip install 'spanloop[pydantic-ai]' 'pydantic-ai-slim[openai]'"""

import asyncio

from pydantic_ai import Agent

import spanloop

spanloop.init(service="order-support")

ORDERS = {"A-1042": {"status": "pending"}}

agent = Agent("openai-chat:gpt-4o-mini", name="order_support", instructions="You help customers with their orders.")


@agent.tool_plain
def get_order(order_id: str) -> dict[str, str]:
    """Look an order up."""
    return dict(ORDERS[order_id])


@agent.tool_plain
def cancel_order(order_id: str, reason: str) -> str:
    """Cancel an order that has not shipped."""
    ORDERS[order_id]["status"] = "cancelled"
    return "cancelled"


async def answer(question: str, conversation_id: str = "conversation-1") -> str:
    return (await agent.run(question, conversation_id=conversation_id)).output


if __name__ == "__main__":
    print(asyncio.run(answer("Please cancel order A-1042.")))
