"""An order-support agent with no framework, whose tools are on an MCP server. pip install 'spanloop[mcp]' mcp openai"""

import asyncio
import json

from mcp import Client
from mcp.server import MCPServer
from openai import AsyncOpenAI

import spanloop

spanloop.init(service="order-support")

ORDERS = {"A-1042": {"status": "pending"}}
shop = MCPServer("shop", log_level="WARNING")  # in this process, for brevity; Client also takes a URL


@shop.tool()
def get_order(order_id: str) -> dict[str, str]:
    """Look an order up."""
    return dict(ORDERS[order_id])


@shop.tool()
def cancel_order(order_id: str, reason: str) -> str:
    """Cancel an order that has not shipped."""
    ORDERS[order_id]["status"] = "cancelled"
    return "cancelled"


@spanloop.agent(name="order_support")  # with no framework, this is what holds the calls together in one trace
async def answer(question: str) -> str:
    messages = [
        {"role": "system", "content": "You help customers with their orders."},
        {"role": "user", "content": question},
    ]
    async with Client(shop) as client, AsyncOpenAI() as model:
        tools = [
            {"type": "function", "function": {"name": tool.name, "parameters": tool.input_schema}}
            for tool in (await client.list_tools()).tools
        ]
        while True:
            response = await model.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
            reply = response.choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply.to_dict())
            for call in reply.tool_calls:
                result = await client.call_tool(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})


if __name__ == "__main__":
    with spanloop.context(session_id="conversation-1"):
        print(asyncio.run(answer("Please cancel order A-1042.")))
