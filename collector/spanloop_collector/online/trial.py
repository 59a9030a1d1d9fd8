"""A rule tried on given traces, in this process, with nothing saved."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from spanloop._scope import origin
from spanloop_collector.online.subjects import Scene
from spanloop_evals._config import Rule, Where, identify
from spanloop_evals._evaluation import Evaluator, Result, evaluate
from spanloop_evals._traces import Span


def picks(where: Where, span: Span) -> bool:
    """Whether a span rule takes a span. The tag is the trace's, so it is not looked at."""
    return (
        where.kind in (None, span.kind)
        and where.name in (None, span.name, span.tool_name, span.agent_name)
        and where.service in (None, span.service)
        and where.version in (None, str(span.resource.get("service.version")))
    )


async def try_rule(rule: Rule, evaluator: Evaluator, scenes: Sequence[Scene]) -> list[Result]:
    lanes, timeout = asyncio.Semaphore(rule.concurrency), identify(rule, evaluator).timeout_seconds

    async def one(place: int, scene: Scene) -> Result:
        await asyncio.sleep(place * 60 / rule.max_per_minute if rule.max_per_minute else 0)
        async with lanes:
            return await evaluate(evaluator, scene.subject(rule.level, evaluator.parameters), timeout_seconds=timeout)

    with origin("judge"):
        return await asyncio.gather(*(one(place, scene) for place, scene in enumerate(scenes)))
