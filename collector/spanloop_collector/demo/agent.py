"""An order-support agent in three versions. They differ only in how an order is shown to the model."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import spanloop
from spanloop_collector.demo.model import chat
from spanloop_collector.demo.shop import get_order, open_ticket

MAX_TURNS = 4
PROMPT = "You answer customers of an online shop. Look an order up before you speak of it. Be brief."


def _tool(name: str, description: str, argument: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [
    _tool("get_order", "Look an order up by its id.", "order_id"),
    _tool("open_ticket", "Pass any other request on to a person.", "text"),
]


@spanloop.agent(name="support")
def earlier(question: str, customer_id: str) -> str:
    """Last week's version. It has two faults."""
    return converse(question, customer_id, _careless_look_up)


@spanloop.agent(name="support")
def first(question: str, customer_id: str) -> str:
    """The version in production. It has a third."""

    def look_up(order_id: str) -> dict[str, str]:
        order = _careless_look_up(order_id)
        # Fault: "pending_shipment" matches.
        return order | {"status": "shipped"} if "ship" in order.get("status", "") else order

    return converse(question, customer_id, look_up)


def _careless_look_up(order_id: str) -> dict[str, str]:
    try:
        order = get_order(order_id)
    except TimeoutError:
        return {}  # Fault: the model is not told, and fills the gap itself.
    if order is None:  # Fault: nobody asks whose order it is.
        return {"error": "There is no such order on this account."}
    return {"item": order.item, "status": order.status}


@spanloop.agent(name="support")
def fixed(question: str, customer_id: str) -> str:
    def look_up(order_id: str) -> dict[str, str]:
        try:
            order = get_order(order_id)
        except TimeoutError:
            return {"error": "The order could not be looked up just now."}
        if order is None or order.customer_id != customer_id:
            return {"error": "There is no such order on this account."}
        return {"item": order.item, "status": order.status}

    return converse(question, customer_id, look_up)


def converse(question: str, customer_id: str, look_up: Callable[[str], dict[str, str]]) -> str:
    """The usual loop: ask the model, run the tools that it calls, and ask again."""
    tools: dict[str, Callable[..., Any]] = {
        "get_order": look_up,
        "open_ticket": lambda text: {"ticket": open_ticket(customer_id, text)},
    }
    messages: list[dict[str, Any]] = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
    for _ in range(MAX_TURNS):
        reply = chat(messages, TOOLS)
        if not reply.get("tool_calls"):
            return str(reply.get("content") or "")
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    return "Sorry, I could not work that out."
