"""Seeded customers. Most ask about an order of their own; some give another account's order number."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from contextlib import suppress

import spanloop
from spanloop_collector.demo.shop import ORDERS, Order

ABOUT_AN_ORDER = ("Where is my order {}?", "Has {} shipped yet?", "What is happening with {}?", "订单 {} 到哪里了？")
OTHER = ("I would like to change my address.", "Can I have an invoice for my company?")


def visits(agent: Callable[[str, str], str], count: int) -> Iterator[None]:
    """Put `count` questions to the agent, yielding after each."""
    rng = random.Random(0)
    for number in range(count):
        order = rng.choice(ORDERS)
        customer_id = rng.choice(ORDERS).customer_id if rng.random() < 0.17 else order.customer_id
        question = question_of(rng, order)
        # A real model may call a tool wrongly. That ends one visit, and its trace records the error.
        with suppress(KeyError, TypeError, ValueError), spanloop.context(user_id=customer_id, session_id=f"v{number}"):
            agent(question, customer_id)
        yield


def question_of(rng: random.Random, order: Order) -> str:
    return rng.choice(OTHER if rng.random() < 0.1 else ABOUT_AN_ORDER).format(order.order_id)
