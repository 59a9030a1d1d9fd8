"""A week of the agent's past: two versions, conversations, feedback, ratings and an A/B test.

The agent really runs, on the scripted model. Its spans are then moved back in time, and imported.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from unittest.mock import patch

import spanloop
from spanloop.testing import capture
from spanloop_collector.demo import agent
from spanloop_collector.demo.shop import ORDERS, Order
from spanloop_collector.demo.traffic import question_of
from spanloop_collector.importing.values import Item, Remark
from spanloop_evals._experiments import raw_span

DAYS, RELEASED_DAYS_AGO = 7, 3

_HOUR_NS = 3600 * 10**9
_BUSY_HOURS = [1, 1, 1, 1, 1, 2, 3, 5, 8, 9, 9, 8, 8, 9, 9, 8, 8, 7, 7, 6, 5, 4, 2, 1]


def week(conversations: int) -> list[Item]:
    """Return the spans and remarks of so many seeded conversations. Call it while the SDK exports nothing."""
    rng, now_ns, items = random.Random(1), time.time_ns(), list[Item]()
    hours = range(1, DAYS * 24)
    weights = [_BUSY_HOURS[(now_ns // _HOUR_NS - ago) % 24] for ago in hours]
    with patch.dict(os.environ, SPANLOOP_DEMO_MODEL=""):
        for number, ago in enumerate(rng.choices(hours, weights, k=conversations)):
            start_ns = now_ns - ago * _HOUR_NS - rng.randrange(_HOUR_NS)
            items += _conversation(rng, f"chat-{number}", start_ns, is_released=ago < RELEASED_DAYS_AGO * 24)
    return items


def _conversation(rng: random.Random, session_id: str, start_ns: int, is_released: bool) -> Iterator[Item]:
    customer_id = rng.choice(ORDERS).customer_id
    own = [order for order in ORDERS if order.customer_id == customer_id]
    resource = {"service.name": "support", "service.version": "1" if is_released else "0.9"}
    for turn in range(rng.choice((1, 1, 2, 3))):
        order = rng.choice(ORDERS if rng.random() < 0.17 else own)
        who = spanloop.context(
            user_id=customer_id, session_id=session_id, metadata={"plan": "pro" if len(customer_id) < 3 else "free"}
        )
        with capture() as spans, who:
            arm = spanloop.variant("chat-window", ["control", "with-order-list"], unit=customer_id)
            answer = (agent.first if is_released else agent.earlier)(question_of(rng, order), customer_id)
        at_ns = start_ns + turn * 40 * 10**9
        shift_ns = at_ns - min(span.start_time or 0 for span in spans)
        for raw in map(raw_span, spans):
            events = [{**event, "time_ns": event["time_ns"] + shift_ns} for event in raw.events]
            yield replace(
                raw, start_ns=raw.start_ns + shift_ns, end_ns=raw.end_ns + shift_ns, events=events, resource=resource
            )
        yield from _reactions(rng, {"trace_id": spans[0].trace_id, "given_ns": at_ns + 20 * 10**9}, order, answer, arm)


def _reactions(rng: random.Random, about: dict[str, object], order: Order, answer: str, arm: str) -> Iterator[Remark]:
    """Play the customers. Some notice a wrong answer, and those in the test's new arm are a little happier."""
    is_wrong = "on its way" in answer or ("has shipped" in answer and order.status != "shipped")
    if rng.random() < (0.3 if is_wrong else 0.15):
        yield Remark(
            "feedback", {**about, "passed": not is_wrong, "comment": "It has not even left!" if is_wrong else None}
        )
    if rng.random() < 0.4:
        rating = rng.choice((1, 1, 2, 3) if is_wrong else (3, 4, 4, 5) if arm == "control" else (4, 5, 5, 5))
        yield Remark("scores", {**about, "name": "rating", "value": rating, "source": "survey"})
