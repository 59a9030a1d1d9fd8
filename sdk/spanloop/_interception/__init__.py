"""Where replay intercepts each framework's tools and conversation memory, and how it reaches other processes.

Nothing here is patched until the first replay in a process, and each patch does nothing while no replay is on. It
needs neither `init` nor an instrumentor.
"""

from __future__ import annotations

import functools
import os
from contextlib import ExitStack

from .._replay import refusing
from . import langchain, langgraph, mcp, openai_agents, processes, pydantic_ai
from .patching import failures

__all__ = ["failures", "install", "refuse_for_good"]

_for_good = ExitStack()


@functools.cache
def install() -> None:
    """Patch each library now, or else when it is imported."""
    for module in (langchain, langgraph, mcp, openai_agents, pydantic_ai):
        module.intercept()
    processes.intercept(install)


def refuse_for_good() -> None:
    """Refuse tools for the life of a process that a replay has started."""
    install()
    _for_good.enter_context(refusing(os.environ))
