"""An order-support agent in Pydantic AI. pip install 'spanloop[pydantic-ai]' 'pydantic-ai-slim[openai]'"""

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


if __name__ == "__main__":
    print(agent.run_sync("Please cancel order A-1042.", conversation_id="conversation-1").output)
